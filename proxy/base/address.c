#include "proxy/base/address.h"

#include <arpa/inet.h>
#include <endian.h>
#include <stdio.h>
#include <string.h>

#include "tokenizer/base/ascii.h"

enum {
    LABEL_LENGTH_MAX = 63,
    V4_OFFSET = 12,
    V4_SIZE = 4
};

static const struct ip v4_prefix = {.bytes = {[10] = 0xff, [11] = 0xff}};

bool ip_parse(struct slice text, struct ip *ip)
{
    char string[IP_TEXT_SIZE];
    if (!slice_to_string(text, string, sizeof string))
        return false;
    *ip = v4_prefix;
    return inet_pton(AF_INET, string, ip->bytes + V4_OFFSET) == 1 ||
           inet_pton(AF_INET6, string, ip->bytes) == 1;
}

void ip_format(const struct ip *ip, char text[static IP_TEXT_SIZE])
{
    if (ip_is_v4(ip))
        inet_ntop(AF_INET, ip->bytes + V4_OFFSET, text, IP_TEXT_SIZE);
    else
        inet_ntop(AF_INET6, ip->bytes, text, IP_TEXT_SIZE);
}

bool ip_is_v4(const struct ip *ip)
{
    return memcmp(ip->bytes, v4_prefix.bytes, V4_OFFSET) == 0;
}

bool ip_is_unspecified(const struct ip *ip)
{
    return ip_equal(ip, &v4_prefix) || ip_equal(ip, &(struct ip){0});
}

bool ip_is_loopback(const struct ip *ip)
{
    return ip_is_v4(ip) ? ip->bytes[12] == IN_LOOPBACKNET
                        : memcmp(ip->bytes, &in6addr_loopback, sizeof ip->bytes) == 0;
}

uint64_t ip_source(const struct ip *ip)
{
    uint64_t half;
    memcpy(&half, ip->bytes + (ip_is_v4(ip) ? sizeof half : 0), sizeof half);
    return be64toh(half) | UINT64_C(1) << 63;
}

bool ip_equal(const struct ip *a, const struct ip *b)
{
    return memcmp(a->bytes, b->bytes, sizeof a->bytes) == 0;
}

static void format_with_port(const char *name, uint16_t port, char text[static AUTHORITY_TEXT_SIZE])
{
    (void)snprintf(text, AUTHORITY_TEXT_SIZE, strchr(name, ':') ? "[%s]:%u" : "%s:%u", name, port);
}

bool endpoint_parse(struct slice text, struct endpoint *endpoint)
{
    const char *colon = text.length ? memrchr(text.data, ':', text.length) : NULL;
    if (!colon)
        return false;
    size_t at = (size_t)(colon - text.data);
    struct host host;
    uint64_t port = 0;
    if (!host_parse(slice_take(text, at), &host) ||
        !slice_to_number(slice_drop(text, at + 1), UINT16_MAX, &port))
        return false;
    endpoint->port = (uint16_t)port;
    return ip_parse(slice_of(host.name), &endpoint->ip);
}

void endpoint_format(const struct endpoint *endpoint, char text[static AUTHORITY_TEXT_SIZE])
{
    char ip[IP_TEXT_SIZE];
    ip_format(&endpoint->ip, ip);
    format_with_port(ip, endpoint->port, text);
}

bool endpoint_from_socket(const struct sockaddr *address, struct endpoint *endpoint)
{
    if (address->sa_family == AF_INET) {
        const struct sockaddr_in *v4 = (const struct sockaddr_in *)address;
        *endpoint = (struct endpoint){.ip = v4_prefix, .port = ntohs(v4->sin_port)};
        memcpy(endpoint->ip.bytes + V4_OFFSET, &v4->sin_addr, V4_SIZE);
        return true;
    }
    if (address->sa_family != AF_INET6)
        return false;
    const struct sockaddr_in6 *v6 = (const struct sockaddr_in6 *)address;
    endpoint->port = ntohs(v6->sin6_port);
    memcpy(endpoint->ip.bytes, &v6->sin6_addr, sizeof endpoint->ip.bytes);
    return true;
}

socklen_t endpoint_to_socket(const struct endpoint *endpoint, struct sockaddr_storage *address)
{
    if (ip_is_v4(&endpoint->ip)) {
        struct sockaddr_in v4 = {.sin_family = AF_INET, .sin_port = htons(endpoint->port)};
        memcpy(&v4.sin_addr, endpoint->ip.bytes + V4_OFFSET, V4_SIZE);
        memcpy(address, &v4, sizeof v4);
        return sizeof v4;
    }
    struct sockaddr_in6 v6 = {.sin6_family = AF_INET6, .sin6_port = htons(endpoint->port)};
    memcpy(&v6.sin6_addr, endpoint->ip.bytes, sizeof v6.sin6_addr);
    memcpy(address, &v6, sizeof v6);
    return sizeof v6;
}

/* Underscores are not in the RFCs' host names, but they are in real ones. */
static bool is_label(struct slice label)
{
    for (size_t i = 0; i < label.length; i++) {
        if (!ascii_is_alnum(label.data[i]) && label.data[i] != '-' && label.data[i] != '_')
            return false;
    }
    return label.length > 0 && label.length <= LABEL_LENGTH_MAX;
}

/* inet_aton, and so getaddrinfo, reads `127.1` and `0x7f000001` as addresses. */
static bool is_number(struct slice label)
{
    bool hex = slice_starts_with_nocase(label, SLICE("0x"));
    for (size_t i = hex ? 2 : 0; i < label.length; i++) {
        if (hex ? ascii_hex_value(label.data[i]) < 0 : !ascii_is_digit(label.data[i]))
            return false;
    }
    return true;
}

static bool parse_literal(struct slice text, struct host *host)
{
    struct ip ip;
    if (!ip_parse(text, &ip))
        return false;
    ip_format(&ip, host->name);
    host->is_ip = true;
    return true;
}

bool host_parse(struct slice text, struct host *host)
{
    if (slice_starts_with(text, SLICE("[")) && slice_ends_with(text, SLICE("]")))
        return slice_contains(text, SLICE(":")) &&
               parse_literal(slice_take(slice_drop(text, 1), text.length - 2), host);

    if (slice_ends_with(text, SLICE(".")))
        text.length--;
    if (text.length > HOST_NAME_LENGTH_MAX || slice_ends_with(text, SLICE(".")))
        return false;
    struct slice rest = text;
    struct slice label;
    do {
        label = slice_cut(&rest, '.');
        if (!is_label(label))
            return false;
    } while (rest.length);
    if (is_number(label))
        return parse_literal(text, host);

    for (size_t i = 0; i < text.length; i++)
        host->name[i] = ascii_lower(text.data[i]);
    host->name[text.length] = '\0';
    host->is_ip = false;
    return true;
}

bool host_is_localhost(const struct host *host)
{
    struct slice name = slice_of(host->name);
    return slice_equal(name, SLICE("localhost")) || slice_ends_with(name, SLICE(".localhost"));
}

bool host_equal(const struct host *a, const struct host *b)
{
    return strcmp(a->name, b->name) == 0;
}

bool authority_split(struct slice text, struct slice *host, uint16_t *port)
{
    bool bracketed = slice_starts_with(text, SLICE("["));
    *host =
        slice_take(text, bracketed ? slice_find_byte(text, ']') + 1 : slice_find_byte(text, ':'));
    *port = 0;
    struct slice rest = slice_drop(text, host->length);
    if (!rest.length)
        return true;
    uint64_t number = 0;
    if (rest.data[0] != ':' || !slice_to_number(slice_drop(rest, 1), UINT16_MAX, &number))
        return false;
    *port = (uint16_t)number;
    return number != 0;
}

bool authority_parse(struct slice text, struct host *host, uint16_t *port)
{
    struct slice name;
    return authority_split(text, &name, port) && host_parse(name, host);
}

void authority_format(const struct host *host, uint16_t port, char text[static AUTHORITY_TEXT_SIZE])
{
    format_with_port(host->name, port, text);
    if (!port)
        text[strlen(text) - strlen(":0")] = '\0';
}

const char *scheme_name(enum scheme scheme)
{
    return scheme == SCHEME_HTTPS ? "https" : "http";
}

uint16_t scheme_default_port(enum scheme scheme)
{
    return scheme == SCHEME_HTTPS ? 443 : 80;
}

bool scheme_parse(struct slice text, enum scheme *scheme)
{
    *scheme = slice_equal_nocase(text, SLICE("http")) ? SCHEME_HTTP : SCHEME_HTTPS;
    return slice_equal_nocase(text, slice_of(scheme_name(*scheme)));
}

bool destination_equal(const struct destination *a, const struct destination *b)
{
    return a->scheme == b->scheme && a->port == b->port && host_equal(&a->host, &b->host);
}

bool url_parse(struct slice url, struct destination *destination, struct slice *authority,
               struct slice *target)
{
    struct slice rest = url;
    if (!scheme_parse(slice_cut(&rest, ':'), &destination->scheme) ||
        !slice_starts_with(rest, SLICE("//")) || slice_contains(url, SLICE("#")))
        return false;
    rest = slice_drop(rest, strlen("//"));

    *authority =
        slice_take(slice_take(rest, slice_find_byte(rest, '/')), slice_find_byte(rest, '?'));
    *target = slice_drop(rest, authority->length);
    if (!authority_parse(*authority, &destination->host, &destination->port))
        return false;
    if (!destination->port)
        destination->port = scheme_default_port(destination->scheme);
    return true;
}
