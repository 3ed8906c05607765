#include "proxy/exchange/locate.h"

static struct location_fault malformed(const char *message)
{
    return (struct location_fault){.reason = REASON_BAD_REQUEST, .message = message};
}

static struct location_fault mismatch(const char *message)
{
    return (struct location_fault){.reason = REASON_HOST_MISMATCH, .message = message};
}

static struct location_fault read_connect(const struct http_head *request,
                                          const struct tunnel *tunnel, struct location *location)
{
    struct destination named = {0};
    if (tunnel)
        return malformed("CONNECT cannot be used inside a tunnel");
    if (!authority_parse(request->target, &named.host, &named.port) || !named.port)
        return malformed("The target of CONNECT is not HOST:PORT");
    location->destination = named;
    location->target = SLICE("");
    return (struct location_fault){0};
}

static struct location_fault read_target(const struct http_head *request,
                                         const struct tunnel *tunnel, struct location *location)
{
    struct slice target = request->target;
    bool asterisk =
        slice_equal(target, SLICE("*")) && slice_equal(request->method, SLICE("OPTIONS"));
    if (asterisk || slice_starts_with(target, SLICE("/")))
        return tunnel ? (struct location_fault){0}
                      : malformed("This is a proxy: send CONNECT, or a whole URL as the target");

    struct destination named;
    struct slice rest;
    size_t fragment = slice_find_byte(target, '#');
    if (!url_parse(slice_take(target, fragment), &named, &location->authority, &rest))
        return malformed("The target is not an http or https URL with a valid host and no user");
    location->target = slice_drop(target, fragment - rest.length);
    if (tunnel && !destination_equal(&named, &location->destination))
        return mismatch("The target names another destination than the connection is for");
    location->destination = named;
    return (struct location_fault){0};
}

/* RFC 9112 section 3.2. Some clients leave out a port that is not the default. */
static struct location_fault check_host_field(const struct http_head *request,
                                              const struct destination *destination)
{
    size_t count = http_count(request, SLICE("Host"));
    if (!count && request->version == HTTP_1_0 && destination->host.name[0])
        return (struct location_fault){0};

    struct host host;
    uint16_t port = 0;
    if (count == 2 && request->version == HTTP_2)
        return mismatch("The Host header and :authority differ");
    if (count != 1 || !authority_parse(http_value(request, SLICE("Host")), &host, &port))
        return malformed("The request needs exactly one Host header, with a valid host");
    if (!host_equal(&host, &destination->host) || (port && port != destination->port))
        return mismatch("The Host header names another destination than the one asked for");
    return (struct location_fault){0};
}

/* If Host is missing or bad, check_host_field refuses the request. */
static void complete_from_host_field(const struct http_head *request,
                                     struct destination *destination)
{
    struct host host;
    uint16_t port = 0;
    if (!authority_parse(http_value(request, SLICE("Host")), &host, &port))
        port = 0;
    else if (!destination->host.name[0])
        destination->host = host;
    if (!destination->port)
        destination->port = port ? port : scheme_default_port(destination->scheme);
}

struct location locate(const struct http_head *request, const struct tunnel *tunnel)
{
    struct location location = {.target = request->target};
    if (tunnel)
        location.destination = tunnel->destination;
    if (tunnel && tunnel->redirected)
        complete_from_host_field(request, &location.destination);
    if (slice_equal(request->method, SLICE("CONNECT"))) {
        location.refusal = read_connect(request, tunnel, &location);
        return location;
    }

    location.refusal = read_target(request, tunnel, &location);
    if (!location.refusal.reason)
        location.refusal = check_host_field(request, &location.destination);
    if (!location.refusal.reason && tunnel && tunnel->sni_differs)
        location.refusal = mismatch("The TLS handshake names another host than the request is for");
    return location;
}

struct location locate_leniently(const struct http_head *request)
{
    const struct tunnel by_host = {.destination.scheme = SCHEME_HTTP, .redirected = true};
    return locate(request, slice_starts_with(request->target, SLICE("/")) ? &by_host : NULL);
}
