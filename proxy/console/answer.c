#include "proxy/console/answer.h"

#include "proxy/console/assets.h"
#include "proxy/console/auth.h"
#include "proxy/exchange/reply.h"

#define TEXT "text/plain; charset=utf-8"

/* With no policy for trusted types, the page cannot turn a string into markup even by mistake. */
#define CONTENT_POLICY                                                                  \
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "         \
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; " \
    "require-trusted-types-for 'script'; trusted-types 'none'"

static const struct {
    unsigned status;
    const char *phrase;
} phrases[] = {
    {200, "OK"},        {400, "Bad Request"},         {401, "Unauthorized"},
    {403, "Forbidden"}, {404, "Not Found"},           {405, "Method Not Allowed"},
    {409, "Conflict"},  {503, "Service Unavailable"},
};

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
    reply.phrase = "Internal Server Error";
    for (size_t i = 0; i < COUNT_OF(phrases); i++) {
        if (phrases[i].status == reply.status)
            reply.phrase = phrases[i].phrase;
    }
    reply.ends_connection = !request;
    reply_send(client, request, &reply);
}

void answer_with_text(struct channel *client, const struct http_head *request, unsigned status,
                      const char *text)
{
    send_reply(client, request, (struct reply){status, .type = TEXT, .body = slice_of(text)},
               (struct field){0});
}

void answer_with_errand(struct channel *client, const struct http_head *request,
                        const struct errand *errand)
{
    const struct reply reply = {errand->status,
                                .type = errand->status == 200 ? errand->route->type : TEXT,
                                .body = buffer_view(&errand->answer)};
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
static void answer_with_asset(const struct reception *reception, struct channel *client,
                              const struct http_head *request)
{
    struct slice query = request->target;
    struct slice path = slice_cut(&query, '?');
    bool is_page = slice_equal(path, SLICE("/")) || slice_equal(path, SLICE("/index.html"));
    struct reply reply = find_asset(is_page ? SLICE("index.html") : slice_drop(path, 1));
    if (is_page && !gate_has_link(query, &reception->link) &&
        !gate_has_bearer(request, &reception->link))
        reply.status = 401;
    send_reply(client, request, reply, (struct field){0});
}

static bool check_method(struct channel *client, const struct http_head *request,
                         const char *method)
{
    bool is_head = slice_equal(request->method, SLICE("HEAD"));
    if (slice_equal(is_head ? SLICE("GET") : request->method, slice_of(method)))
        return true;
    const struct reply reply = {405, .type = TEXT, .body = SLICE("That method is not for here.\n")};
    send_reply(client, request, reply, (struct field){SLICE("Allow"), slice_of(method)});
    return false;
}

const struct errand_route *answer_request(const struct reception *reception, struct channel *client,
                                          const struct http_head *request)
{
    struct slice query = request->target;
    struct slice path = slice_cut(&query, '?');
    const struct errand_route *route = errand_route(path);
    const char *forgery = gate_find_forgery(request, reception->name);
    if (slice_equal(path, SLICE("/healthz")))
        answer_with_text(client, request, reception->is_draining ? 503 : 200,
                         reception->is_draining ? "stopping\n" : "ok\n");
    else if (forgery)
        answer_with_text(client, request, 403, forgery);
    else if (slice_starts_with(path, SLICE("/api/")) && !gate_has_bearer(request, &reception->link))
        answer_with_text(client, request, 401,
                         "This needs the token of 'coatcheck console url'.\n");
    else if (http_has_content(request))
        answer_with_text(client, request, 400, "The console takes no request with a body.\n");
    else if (!check_method(client, request, route ? route->method : "GET"))
        return NULL;
    else if (route)
        return route;
    else
        answer_with_asset(reception, client, request);
    return NULL;
}
