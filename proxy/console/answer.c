#include "proxy/console/answer.h"

#include <openssl/crypto.h>
#include <openssl/x509v3.h>
#include <string.h>

#include "proxy/base/query_form.h"
#include "proxy/exchange/reply.h"
#include "proxy/state/console_link.h"
#include "tokenizer/base/http_message.h"

/* Who may ask the console what. */

/*
 * This stops DNS rebinding. An attacker can make a name of theirs resolve to us, and a browser then
 * lets their page read our answers. They cannot do so with an address or `localhost`.
 */
static bool is_our_host(struct slice authority, const struct console_site *site)
{
    struct host host;
    uint16_t port = 0;
    return authority_parse(authority, &host, &port) &&
           (host.is_ip || slice_equal(slice_of(host.name), SLICE("localhost")) ||
            text_list_has(&site->hosts, host.name) ||
            (site->certificate && X509_check_host(site->certificate, host.name, 0, 0, NULL) == 1));
}

static bool is_origin_of(struct slice origin, struct slice authority)
{
    struct destination destination;
    struct slice named;
    struct slice rest;
    return url_parse(origin, &destination, &named, &rest) && !rest.length &&
           slice_equal_nocase(named, authority);
}

/* Why a browser must have been misled into this request, or NULL. */
static const char *find_forgery(const struct http_head *request, const struct console_site *site)
{
    struct slice authority = http_value(request, SLICE("Host"));
    if (http_count(request, SLICE("Host")) != 1 || !is_our_host(authority, site))
        return "The console is reached by its address, as localhost, or by a --console-host.";
    size_t origins = http_count(request, SLICE("Origin"));
    if (origins > 1 || (origins && !is_origin_of(http_value(request, SLICE("Origin")), authority)))
        return "The console does not answer other sites.";
    return NULL;
}

static bool is_token(const struct console_site *site, struct slice text)
{
    unsigned char digest[SECRET_DIGEST_SIZE];
    return text.length == CONSOLE_TOKEN_SIZE - 1 && console_token_digest(text, digest) &&
           CRYPTO_memcmp(digest, site->token_digest, sizeof digest) == 0;
}

/*
 * Empty unless there is just one. The token is not kept in a cookie, which browsers would also send
 * to every other port of this host.
 */
static struct slice bearer_token(const struct http_head *request)
{
    struct slice token = http_value(request, SLICE("Authorization"));
    return http_count(request, SLICE("Authorization")) == 1 &&
                   slice_equal_nocase(slice_cut(&token, ' '), SLICE("Bearer"))
               ? slice_trim(token)
               : SLICE("");
}

uint64_t console_token_tag(const struct http_head *request)
{
    struct slice token = bearer_token(request);
    unsigned char digest[SECRET_DIGEST_SIZE];
    uint64_t tag = 0;
    if (token.length && console_token_digest(token, digest))
        memcpy(&tag, digest, sizeof tag);
    return tag;
}

static bool has_query_token(const struct console_site *site, struct slice query)
{
    SCOPED(query_form_release) struct query_form form = {0};
    return query_form_parse(&form, query, ERROR_IGNORED) &&
           is_token(site, slice_of(query_form_value(&form, "token")));
}

static char *copy_text(struct slice text)
{
    return strndup(text.length ? text.data : "", text.length);
}

/* Repeated fields are one list: RFC 9110 section 5.3. False without memory. */
static bool copy_field(char **copy, const struct http_head *request, struct slice name)
{
    SCOPED(buffer_release) struct buffer list = BUFFER_UP_TO(HTTP_HEAD_MAX);
    http_join(request, name, &list);
    return !list.failed && (!http_count(request, name) || (*copy = copy_text(buffer_view(&list))));
}

struct ipc_request *console_query_new(const struct http_head *request, const struct ip *peer)
{
    struct ipc_request *query = ipc_request_new(IPC_CONSOLE_QUERY);
    if (!query)
        return NULL;
    struct ipc_console *console = &query->console;
    struct slice target = request->target;
    console->method = copy_text(request->method);
    console->path = copy_text(slice_cut(&target, '?'));
    console->query = copy_text(target);
    console->token = copy_text(bearer_token(request));
    console->peer = *peer;
    console->repeats_idempotency_key = http_count(request, SLICE("Idempotency-Key")) > 1;
    console->declared_length = request->body == HTTP_BODY_SIZED ? request->length : 0;
    if (!console->method || !console->path || !console->query || !console->token ||
        !copy_field(&console->if_match, request, SLICE("If-Match")) ||
        !copy_field(&console->if_none_match, request, SLICE("If-None-Match")) ||
        !copy_field(&console->idempotency_key, request, SLICE("Idempotency-Key")))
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

/* `more` may be NULL. */
static struct reply complete_reply(const struct http_head *request, struct reply reply,
                                   const struct text_list *more)
{
    static const struct field usual[] = {
        {SLICE("Content-Security-Policy"), SLICE(CONTENT_POLICY)},
        {SLICE("X-Content-Type-Options"), SLICE("nosniff")},
        {SLICE("Referrer-Policy"), SLICE("no-referrer")},
        {SLICE("Cross-Origin-Resource-Policy"), SLICE("same-origin")},
        {SLICE("Cross-Origin-Opener-Policy"), SLICE("same-origin")},
    };
    _Static_assert(COUNT_OF(usual) + 1 + CONSOLE_FIELDS_MAX <= REPLY_FIELDS_MAX, "room for all");
    size_t count = COUNT_OF(usual);
    memcpy(reply.fields, usual, sizeof usual);
    if (reply.status == 401)
        reply.fields[count++] = (struct field){SLICE("WWW-Authenticate"), SLICE("Bearer")};
    if (reply.status == 429 || reply.status == 503)
        reply.fields[count++] = (struct field){SLICE("Retry-After"), SLICE("1")};
    for (size_t i = 0; more && i < more->count; i++) {
        struct slice value = slice_of(more->items[i]);
        struct slice name = slice_cut(&value, ':');
        reply.fields[count++] = (struct field){name, slice_trim(value)};
    }
    reply.phrase = http_status_phrase(reply.status);
    reply.ends_connection = !request;
    return reply;
}

static void send_reply(struct channel *client, const struct http_head *request, struct reply reply)
{
    reply = complete_reply(request, reply, NULL);
    reply_send(client, request, &reply);
}

void console_send_problem(struct channel *client, const struct http_head *request,
                          enum problem problem, const char *detail)
{
    SCOPED(buffer_release) struct buffer body = BUFFER_UP_TO(2 * ERROR_TEXT_MAX);
    problem_write(&body, problem, detail);
    const struct reply reply = {problem_status(problem), .type = PROBLEM_TYPE,
                                .body = buffer_view(&body)};
    send_reply(client, request, reply);
}

bool console_begin_result(struct channel *client, const struct http_head *request,
                          const struct ipc_request *query)
{
    const struct ipc_console *result = &query->console;
    struct reply reply = {result->status, .body = buffer_view(&result->answer),
                          .is_streamed = query->fds.count > 0};
    reply = complete_reply(request, reply, &result->fields);
    return reply_begin(client, request, &reply);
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
static void send_asset(const struct console_site *site, struct channel *client,
                       const struct http_head *request)
{
    struct slice query = request->target;
    struct slice path = slice_cut(&query, '?');
    bool is_page = slice_equal(path, SLICE("/")) || slice_equal(path, SLICE("/index.html"));
    struct reply reply = find_asset(is_page ? SLICE("index.html") : slice_drop(path, 1));
    if (is_page && !has_query_token(site, query) && !is_token(site, bearer_token(request)))
        reply.status = 401;
    send_reply(client, request, reply);
}

static void send_health(const struct console_site *site, struct channel *client,
                        const struct http_head *request)
{
    enum health health = health_judge(site->health);
    SCOPED(buffer_release) struct buffer line = BUFFER_UP_TO(ERROR_TEXT_MAX);
    buffer_printf(&line, "%s\n", health_text(health));
    const struct reply reply = {health == HEALTH_OK ? 200 : 503, .type = TEXT,
                                .body = buffer_view(&line)};
    send_reply(client, request, reply);
}

bool console_answer(const struct console_site *site, struct channel *client,
                    const struct http_head *request)
{
    struct slice query = request->target;
    struct slice path = slice_cut(&query, '?');
    const char *forgery = find_forgery(request, site);
    bool only_reads =
        slice_equal(request->method, SLICE("GET")) || slice_equal(request->method, SLICE("HEAD"));
    if (slice_equal(path, SLICE("/healthz")))
        send_health(site, client, request);
    else if (forgery)
        console_send_problem(client, request, PROBLEM_FORBIDDEN, forgery);
    else if (only_reads && !slice_starts_with(path, SLICE("/v1/")) &&
             !slice_equal(path, SLICE("/metrics")))
        send_asset(site, client, request);
    else
        return false;
    return true;
}
