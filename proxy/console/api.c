#include "proxy/console/api.h"

#include <openssl/crypto.h>
#include <string.h>

#include "proxy/exchange/reply.h"
#include "tokenizer/base/http_message.h"

/* Who may ask the console what. */

/*
 * This stops DNS rebinding. An attacker can make a name of theirs resolve to us, and a browser then
 * lets their page read our answers. They cannot do so with an address or `localhost`.
 */
static bool is_our_host(struct slice authority, const struct host *name)
{
    struct host host;
    uint16_t port = 0;
    return authority_parse(authority, &host, &port) &&
           (host.is_ip || slice_equal(slice_of(host.name), SLICE("localhost")) ||
            (name && host_equal(&host, name)));
}

static bool is_origin_of(struct slice origin, struct slice authority)
{
    struct destination destination;
    struct slice named;
    struct slice rest;
    return url_parse(origin, &destination, &named, &rest) && !rest.length &&
           slice_equal_nocase(named, authority);
}

/* Why a browser must have been misled into this request, or NULL. `name` may be NULL. */
static const char *find_forgery(const struct http_head *request, const struct host *name)
{
    struct slice authority = http_value(request, SLICE("Host"));
    if (http_count(request, SLICE("Host")) != 1 || !is_our_host(authority, name))
        return "The console is reached by its address, as localhost, or by its --console-host.\n";
    size_t origins = http_count(request, SLICE("Origin"));
    if (origins > 1 || (origins && !is_origin_of(http_value(request, SLICE("Origin")), authority)))
        return "The console does not answer other sites.\n";
    return NULL;
}

static bool is_token(const struct console_api *api, struct slice text)
{
    unsigned char digest[SECRET_DIGEST_SIZE];
    return text.length == CONSOLE_TOKEN_SIZE - 1 && console_token_digest(text, digest) &&
           CRYPTO_memcmp(digest, api->token_digest, sizeof digest) == 0;
}

/*
 * Empty if there is none. The token is not kept in a cookie, which browsers would also send to
 * every other port of this host.
 */
static struct slice bearer_token(const struct http_head *request)
{
    struct slice token = http_value(request, SLICE("Authorization"));
    return slice_equal_nocase(slice_cut(&token, ' '), SLICE("Bearer")) ? token : SLICE("");
}

static bool has_query_token(const struct console_api *api, struct slice query)
{
    SCOPED(query_form_release) struct query_form form = {0};
    return query_form_parse(&form, query, ERROR_IGNORED) &&
           is_token(api, slice_of(query_form_value(&form, "token")));
}

static char *copy_text(struct slice text)
{
    return strndup(text.length ? text.data : "", text.length);
}

struct ipc_request *api_query_new(const struct http_head *request, const struct ip *peer)
{
    struct ipc_request *query = ipc_request_new(IPC_CONSOLE_QUERY);
    if (!query)
        return NULL;
    struct ipc_console *console = &query->console;
    struct slice target = request->target;
    console->path = copy_text(slice_cut(&target, '?'));
    console->query = copy_text(target);
    console->token = copy_text(bearer_token(request));
    console->peer = *peer;
    if (!console->path || !console->query || !console->token)
        ipc_request_free(&query);
    return query;
}

/* Choosing and sending a response. */

#define TEXT "text/plain; charset=utf-8"

/* With no policy for trusted types, the page cannot turn a string into markup even by mistake. */
#define CONTENT_POLICY                                                                  \
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "         \
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; " \
    "require-trusted-types-for 'script'; trusted-types 'none'"

static const struct {
    const char *ending, *type;
} types[] = {
    {".html", "text/html; charset=utf-8"},
    {".css", "text/css; charset=utf-8"},
    {".js", "text/javascript; charset=utf-8"},
    {".svg", "image/svg+xml"},
};

/* `extra` has no name if there is none. */
static void send_reply(struct channel *client, const struct http_head *request, struct reply reply,
                       struct field extra)
{
    const struct field fields[] = {
        {SLICE("Content-Security-Policy"), SLICE(CONTENT_POLICY)},
        {SLICE("X-Content-Type-Options"), SLICE("nosniff")},
        {SLICE("Referrer-Policy"), SLICE("no-referrer")},
        {SLICE("Cross-Origin-Resource-Policy"), SLICE("same-origin")},
        {SLICE("Cross-Origin-Opener-Policy"), SLICE("same-origin")},
        reply.status == 401 ? (struct field){SLICE("WWW-Authenticate"), SLICE("Bearer")} : extra,
    };
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        reply.fields[i] = fields[i];
    if (!reply.phrase)
        reply.phrase = http_status_phrase(reply.status);
    reply.ends_connection = !request;
    reply_send(client, request, &reply);
}

void api_send_text(struct channel *client, const struct http_head *request, unsigned status,
                   const char *text)
{
    send_reply(client, request, (struct reply){status, .type = TEXT, .body = slice_of(text)},
               (struct field){0});
}

void api_send_result(struct channel *client, const struct http_head *request,
                     const struct console_route *route, const struct ipc_request *query)
{
    if (!query->succeeded) {
        api_send_text(client, request, 503, "The console cannot reach keyd.\n");
        return;
    }
    unsigned status = query->console.status;
    const struct reply reply = {status, .type = status == 200 ? route->type : TEXT,
                                .body = buffer_view(&query->console.answer)};
    send_reply(client, request, reply, (struct field){0});
}

static struct reply find_asset(struct slice name)
{
    const struct console_asset *asset = console_assets;
    while (asset->name && !slice_equal(name, slice_of(asset->name)))
        asset++;
    for (size_t i = 0; asset->name && i < COUNT_OF(types); i++) {
        if (slice_ends_with(name, slice_of(types[i].ending)))
            return (struct reply){200, .type = types[i].type, .body = slice_of(asset->text)};
    }
    return (struct reply){404, .type = TEXT, .body = SLICE("There is no such page.\n")};
}

/* The files hold no data. The page comes with a 401 too, as its tab may remember the token. */
static void send_asset(const struct console_api *api, struct channel *client,
                       const struct http_head *request)
{
    struct slice query = request->target;
    struct slice path = slice_cut(&query, '?');
    bool is_page = slice_equal(path, SLICE("/")) || slice_equal(path, SLICE("/index.html"));
    struct reply reply = find_asset(is_page ? SLICE("index.html") : slice_drop(path, 1));
    if (is_page && !has_query_token(api, query) && !is_token(api, bearer_token(request)))
        reply.status = 401;
    send_reply(client, request, reply, (struct field){0});
}

static bool check_method(struct channel *client, const struct http_head *request,
                         const char *method)
{
    bool is_head = slice_equal(request->method, SLICE("HEAD"));
    if (slice_equal(is_head ? SLICE("GET") : request->method, slice_of(method)))
        return true;
    const struct reply reply = {405, "Method Not Allowed", .type = TEXT,
                                .body = SLICE("That method is not for here.\n")};
    send_reply(client, request, reply, (struct field){SLICE("Allow"), slice_of(method)});
    return false;
}

const struct console_route *api_answer(const struct console_api *api, struct channel *client,
                                       const struct http_head *request)
{
    struct slice query = request->target;
    struct slice path = slice_cut(&query, '?');
    const struct console_route *route = console_route_find(path);
    const char *forgery = find_forgery(request, api->name);
    bool needs_token =
        route ? route->access == ROUTE_NEEDS_TOKEN : slice_starts_with(path, SLICE("/api/"));
    if (slice_equal(path, SLICE("/healthz")))
        api_send_text(client, request, api->is_draining ? 503 : 200,
                      api->is_draining ? "stopping\n" : "ok\n");
    else if (forgery)
        api_send_text(client, request, 403, forgery);
    else if (needs_token && !is_token(api, bearer_token(request)))
        api_send_text(client, request, 401, "This needs the token of 'coatcheck console url'.\n");
    else if (http_has_content(request))
        api_send_text(client, request, 400, "The console takes no request with a body.\n");
    else if (!check_method(client, request, route ? route->method : "GET"))
        return NULL;
    else if (route)
        return route;
    else
        send_asset(api, client, request);
    return NULL;
}
