#include "proxy/http/fetch.h"

#include "proxy/http/http1.h"
#include "proxy/http/http1_reader.h"

enum {
    /* A patient caller waits for the answer, and not for a handshake that will never end. */
    SETUP_SILENCE_MS = 60 * 1000,
};

/* One request and its response. */
struct fetch_exchange {
    const char *title; /* of the peer, in errors */
    struct slice unsent;
    unsigned status; /* 0 until the final head */
    struct buffer *answer;
};

/* No error quotes a field, which may hold a token. */
static bool queue_head(struct blocking *connection, const struct http_head *head,
                       struct error *error)
{
    if (http_has_control(head->target) || slice_contains(head->target, SLICE(" ")))
        return error_set(error, "the request's target holds a space or a control character");
    for (size_t i = 0; i < head->field_count; i++) {
        if (http_has_control(head->fields[i].value))
            return error_set(error, "the request's %.*s holds a control character",
                             SLICE_ARGS(head->fields[i].name));
    }
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(HTTP_HEAD_MAX);
    struct http1_writer writer = {.last = !slice_equal(head->method, SLICE("CONNECT"))};
    http1_write_head(&writer, head, &text);
    if (text.failed)
        return error_set(error, "the request's head is longer than 64 KiB");
    return blocking_queue(connection, buffer_view(&text)) ||
           error_set(error, "cannot send the request: %s", blocking_problem(connection));
}

/* Sends the body piece by piece while it waits. False, with the error set, for CHANNEL_FAILED. */
static bool next_event(struct blocking *connection, struct http1_reader *reader,
                       struct fetch_exchange *exchange, struct channel_event *event,
                       struct error *error)
{
    while ((*event = http1_reader_peek(reader)).kind == CHANNEL_NOTHING) {
        if (exchange->unsent.length && !blocking_flush(connection)) {
            struct slice piece = slice_take(exchange->unsent, BLOCKING_PIECE_MAX);
            /* If it cannot be sent, the peer's answer or its close will say why. */
            bool is_queued = !connection->send_failed && blocking_queue(connection, piece);
            exchange->unsent = is_queued ? slice_drop(exchange->unsent, piece.length) : SLICE("");
        }
        if (!blocking_wait(connection))
            http1_reader_input_ended(reader, connection->input, blocking_problem(connection));
    }
    if (event->kind != CHANNEL_FAILED)
        return true;
    const char *failure = event->fault == FAULT_UNANSWERED ? "no answer came"
                          : event->fault == FAULT_GONE     ? "only part of an answer came"
                                                           : "no valid answer came";
    return error_set(error, "%s from %s: %s", failure, exchange->title, event->problem);
}

static bool read_status(struct blocking *connection, struct http1_reader *reader,
                        struct fetch_exchange *exchange, struct error *error)
{
    struct channel_event event;
    while (!exchange->status) {
        if (!next_event(connection, reader, exchange, &event, error))
            return false;
        if (!http_is_interim(event.head))
            exchange->status = event.head->status;
        http1_reader_take(reader, 0);
    }
    /* A server that refuses early wants no more of the body (RFC 9112 section 9.5). */
    if (exchange->status >= 300)
        exchange->unsent.length = 0;
    return true;
}

static bool read_body(const struct fetch *fetch, struct blocking *connection,
                      struct http1_reader *reader, struct fetch_exchange *exchange,
                      struct error *error)
{
    struct channel_event event;
    while (next_event(connection, reader, exchange, &event, error)) {
        if (event.kind == CHANNEL_END)
            return true;
        if (fetch->take && exchange->status == 200) {
            if (!fetch->take(fetch->context, event.data, error))
                return false;
        } else {
            buffer_append(exchange->answer, event.data);
            if (exchange->answer->failed)
                return error_set(error, "the answer of %s is longer than %zu bytes",
                                 exchange->title, exchange->answer->limit);
        }
        http1_reader_take(reader, event.data.length);
    }
    return false;
}

static bool open_tunnel(const struct fetch *fetch, struct blocking *connection, struct error *error)
{
    const struct destination *route = fetch->route ? fetch->route : &fetch->server;
    char authority[AUTHORITY_TEXT_SIZE];
    if (fetch->dial)
        endpoint_format(fetch->dial, authority);
    else
        authority_format(&route->host, route->port, authority);
    struct field fields[] = {{SLICE("Host"), slice_of(authority)},
                             {SLICE("Proxy-Authorization"), fetch->parent_credentials}};
    const struct http_head head = {.method = SLICE("CONNECT"),
                                   .target = slice_of(authority),
                                   .fields = fields,
                                   .field_count = fetch->parent_credentials.length ? 2 : 1};

    /* A 2xx to CONNECT has no body, whatever its fields say (RFC 9110 section 9.3.6). */
    SCOPED(http1_reader_free)
    struct http1_reader *reader =
        http1_reader_new(HTTP1_EXPECT_RESPONSE_TO_HEAD, blocking_received(connection));
    if (!reader)
        return error_no_memory(error);
    struct fetch_exchange exchange = {.title = "the parent proxy"};
    return queue_head(connection, &head, error) &&
           read_status(connection, reader, &exchange, error) &&
           (exchange.status / 100 == 2 ||
            error_set(error, "the parent proxy refused a tunnel to %s (%u)", authority,
                      exchange.status));
}

static bool secure(const struct fetch *fetch, struct blocking *connection,
                   const struct blocking_peer *peer, struct trust **trust, struct error *error)
{
    if (peer->destination->scheme == SCHEME_HTTP)
        return true;
    if (!fetch->trust && !*trust) {
        *trust = fetch->trusts_system ? trust_new(error) : trust_new_empty(error);
        if (!*trust || (fetch->roots.length && !trust_add(*trust, fetch->roots, error)))
            return false;
    }
    return blocking_start_tls(connection, peer, fetch->trust ? fetch->trust : *trust, error);
}

static bool reach(const struct fetch *fetch, const struct blocking_peer *server,
                  struct blocking *connection, struct trust **trust, struct error *error)
{
    const struct blocking_peer parent = {.title = "the parent proxy", .destination = fetch->parent};
    struct blocking_peer routed = *server;
    routed.destination = fetch->route ? fetch->route : server->destination;
    bool is_reached = fetch->parent ? blocking_connect(connection, &parent, error) &&
                                          secure(fetch, connection, &parent, trust, error) &&
                                          open_tunnel(fetch, connection, error)
                                    : blocking_connect(connection, &routed, error);
    return is_reached && secure(fetch, connection, server, trust, error);
}

static bool queue_request(const struct fetch *fetch, struct blocking *connection,
                          struct error *error)
{
    const struct destination *server = &fetch->server;
    char authority[AUTHORITY_TEXT_SIZE];
    bool is_usual = server->port == scheme_default_port(server->scheme);
    authority_format(&server->host, is_usual ? 0 : server->port, authority);
    struct slice host = slice_of(authority);
    if (!slice_starts_with(fetch->target, SLICE("/")) &&
        !url_parse(fetch->target, &(struct destination){0}, &host, &(struct slice){0}))
        return error_set(error, "the request's target is neither a path nor a URL");

    SCOPED(http_head_free) struct http_head *head = http_head_new(SLICE(""), fetch->field_count);
    bool is_made = head && http_add(head, SLICE("Host"), host);
    for (size_t i = 0; is_made && i < fetch->field_count; i++)
        is_made = http_add(head, fetch->fields[i].name, fetch->fields[i].value);
    if (!is_made)
        return error_no_memory(error);
    head->method = slice_of(fetch->method);
    head->target = fetch->target;
    head->length = fetch->body.length;
    if (head->length || http_method_takes_content(head->method))
        head->body = HTTP_BODY_SIZED;
    return queue_head(connection, head, error);
}

bool fetch_run(const struct fetch *fetch, unsigned *status, struct buffer *answer,
               struct error *error)
{
    *status = 0;
    const struct blocking_peer server = {.title = fetch->title ? fetch->title : "the server",
                                         .destination = &fetch->server,
                                         .dial = fetch->dial,
                                         .admit = fetch->admit,
                                         .context = fetch->context};
    SCOPED(trust_free) struct trust *trust = NULL;
    SCOPED(blocking_release)
    struct blocking connection =
        blocking_unconnected(fetch->silence_ms ? fetch->silence_ms : SETUP_SILENCE_MS);
    if (!reach(fetch, &server, &connection, &trust, error) ||
        !queue_request(fetch, &connection, error))
        return false;
    connection.silence_ms = fetch->silence_ms;

    bool is_head = slice_equal(slice_of(fetch->method), SLICE("HEAD"));
    SCOPED(http1_reader_free)
    struct http1_reader *reader =
        http1_reader_new(is_head ? HTTP1_EXPECT_RESPONSE_TO_HEAD : HTTP1_EXPECT_RESPONSE,
                         blocking_received(&connection));
    if (!reader)
        return error_no_memory(error);
    struct fetch_exchange exchange = {
        .title = server.title, .unsent = fetch->body, .answer = answer};
    bool is_whole = read_status(&connection, reader, &exchange, error) &&
                    read_body(fetch, &connection, reader, &exchange, error);
    *status = exchange.status;
    return is_whole;
}

/* The address is judged, since a name can lead anywhere. */
bool fetch_admit_loopback(void *context, const struct endpoint *address, struct error *error)
{
    (void)context;
    return ip_is_loopback(&address->ip) ||
           error_set(error, "a token goes over http:// only to loopback; use https://");
}
