#include "proxy/server/connection.h"

#include <stdlib.h>
#include <unistd.h>

#include "proxy/http/http1.h"
#include "proxy/http/http2.h"
#include "proxy/net/hello.h"

enum phase {
    PHASE_GREETING, /* a TLS listener's handshake */
    PHASE_DIVERTED, /* redirected here: who is it? */
    PHASE_PROXY,    /* HTTP, addressed to us */
    PHASE_SNIFFING, /* after CONNECT: TLS or plain HTTP? */
    PHASE_HANDSHAKE,
    PHASE_TUNNEL, /* HTTP, addressed to the tunnel's destination */
    PHASE_CLOSING,
    PHASE_CUTTING, /* closing with no goodbye, so that the client sees a failure */
    PHASE_CLOSED,
};

/* What a connection can be waiting for. Exchanges keep their own time. */
enum wait {
    WAIT_NONE,
    WAIT_LOGIN,
    WAIT_CLIENT,
    WAIT_HANDSHAKE,
    WAIT_DISCARD,
    WAIT_LINGER,
    WAIT_EXIT
};

static const int64_t patience_ms[] = {
    [WAIT_LOGIN] = 30 * 1000L,   [WAIT_CLIENT] = 15 * 60 * 1000L, [WAIT_HANDSHAKE] = 10 * 1000L,
    [WAIT_DISCARD] = 60 * 1000L, [WAIT_LINGER] = 30 * 1000L,      [WAIT_EXIT] = 200,
};

enum {
    GRACE_MS = 1000,
    /* HPACK lets a few bytes stand for many large heads, and each must be scanned. */
    STREAMS_PER_RUN = 8,
};

struct connection {
    struct conn_list *conn_list;
    struct task task;
    struct stream *stream;
    struct http1 *http1;
    struct http2 *http2;
    struct client client;
    enum phase phase;
    bool tunnel_was_used;

    struct task deadline;
    enum wait wait;
    uint64_t awaited_stamp; /* of the policy that the next request needs; 0 before that request */

    struct stranger stranger;
    TAILQ_ENTRY(connection) link;
};

/* Until it has an account, its time and its place are charged to its source address. */
static void note_identity(struct connection *connection)
{
    struct strangers *strangers = &connection->conn_list->strangers;
    const struct client *client = &connection->client;
    if (client->account)
        preauth_remove(strangers, &connection->stranger);
    else
        preauth_add(strangers, &connection->stranger, &client->peer.ip);
    connection->task.party =
        client->account ? account_party(client->account) : connection->stranger.party;
}

static void connection_free(struct connection *connection)
{
    struct conn_list *conn_list = connection->conn_list;
    TAILQ_REMOVE(&conn_list->connections, connection, link);
    preauth_remove(&conn_list->strangers, &connection->stranger);
    task_cancel(&connection->task);
    task_cancel(&connection->deadline);
    http1_free(&connection->http1);
    http2_free(&connection->http2);
    stream_free(&connection->stream);
    client_release(&connection->client);
    free(connection);
    if (conn_list->draining && conn_list_is_empty(conn_list))
        task_wake(conn_list->keeper);
}

static void on_deadline(struct task *task)
{
    struct connection *connection = CONTAINER_OF(task, struct connection, deadline);
    if (connection->phase == PHASE_HANDSHAKE)
        exchange_list_note_handshake(connection->conn_list->exchange_list, &connection->client,
                                     "timed out");
    connection_free(connection);
}

/* Returns the phase unchanged. The time runs from the first of several like calls. */
static enum phase wait_for(struct connection *connection, enum wait wait)
{
    if (wait == WAIT_CLIENT && !connection->client.account)
        wait = WAIT_LOGIN;
    if (wait == WAIT_NONE)
        task_cancel(&connection->deadline);
    else if (wait != connection->wait)
        task_wake_after(&connection->deadline, patience_ms[wait]);
    connection->wait = wait;
    return connection->phase;
}

/* A change holds from the moment its command returns, so a request waits until it is loaded. */
static bool has_current_policy(struct connection *connection)
{
    struct conn_list *conn_list = connection->conn_list;
    if (!connection->awaited_stamp)
        connection->awaited_stamp = subscription_demand(conn_list->policy);
    if (conn_list->policy->stamp < connection->awaited_stamp) {
        conn_list->policy_is_awaited = true;
        return false;
    }
    connection->awaited_stamp = 0;
    return true;
}

/* A client retries when a connection that it had used is closed, but not when a new one is. */
static bool is_dismissed(const struct connection *connection)
{
    const struct conn_list *conn_list = connection->conn_list;
    return conn_list->draining && (conn_list->grace_is_over || connection->tunnel_was_used);
}

static enum phase await_request(struct connection *connection)
{
    struct conn_list *conn_list = connection->conn_list;
    struct channel *channel = http1_channel(connection->http1);
    /* A client that pipelines requests and reads no answers gets no further. */
    if (!channel_has_credit(channel))
        return wait_for(connection, WAIT_CLIENT);

    struct channel_event event = channel_peek(channel);
    if (event.kind == CHANNEL_NOTHING)
        return is_dismissed(connection) ? PHASE_CLOSING : wait_for(connection, WAIT_CLIENT);
    if (event.kind == CHANNEL_FAILED && event.fault == FAULT_UNANSWERED)
        return PHASE_CLOSING;
    if (!has_current_policy(connection))
        return wait_for(connection, WAIT_CLIENT);

    wait_for(connection, WAIT_NONE);
    connection->tunnel_was_used = connection->phase == PHASE_TUNNEL;
    if (!exchange_list_serve(conn_list->exchange_list, &connection->client, channel))
        return PHASE_CUTTING;
    return connection->phase;
}

static enum phase serve_http(struct connection *connection)
{
    if (is_dismissed(connection))
        http1_retire(connection->http1);
    switch (http1_settle(connection->http1)) {
    case HTTP1_LENT:
        return connection->phase;
    case HTTP1_SETTLING:
        return wait_for(connection, WAIT_DISCARD);
    case HTTP1_READY:
        return connection->phase == PHASE_PROXY && connection->client.tunnel
                   ? PHASE_SNIFFING
                   : await_request(connection);
    case HTTP1_SPENT:
        return PHASE_CLOSING;
    case HTTP1_BROKEN:
        break;
    }
    return PHASE_CUTTING;
}

static void serve_streams(struct connection *connection)
{
    for (size_t served = 0; served < STREAMS_PER_RUN; served++) {
        struct channel *channel = http2_next_request(connection->http2);
        if (!channel || !exchange_list_serve(connection->conn_list->exchange_list,
                                             &connection->client, channel))
            return;
    }
    task_wake(&connection->task);
}

static enum phase serve_http2(struct connection *connection)
{
    struct http2 *http2 = connection->http2;
    /* Requests that come while others wait for a policy may need a newer one still. */
    if (http2_receive(http2))
        connection->awaited_stamp = 0;
    if (is_dismissed(connection))
        http2_retire(http2);
    if (http2_next_request(http2) && has_current_policy(connection)) {
        wait_for(connection, WAIT_NONE);
        connection->tunnel_was_used = true;
        serve_streams(connection);
    }
    enum http2_state state = http2_send(http2);
    if (state == HTTP2_SPENT && !http2_next_request(http2))
        return PHASE_CLOSING;
    return wait_for(connection, state == HTTP2_LENT ? WAIT_NONE : WAIT_CLIENT);
}

static enum phase enter_tunnel(struct connection *connection, enum scheme scheme,
                               struct slice early)
{
    connection->client.tunnel->destination.scheme = scheme;
    /* With no TLS to negotiate it, HTTP/2 is known by its preface (RFC 9113 section 3.3). */
    if (connection->client.account && (stream_chose_http2(connection->stream) ||
                                       slice_starts_with(early, SLICE("PRI * HTTP/2")))) {
        connection->http2 = http2_new(
            &(struct http2_setup){HTTP_CLIENT, scheme, connection->stream, early, &connection->task,
                                  account_memory(connection->client.account)});
        return connection->http2 ? PHASE_TUNNEL : PHASE_CLOSED;
    }
    connection->http1 = http1_new(HTTP_CLIENT, connection->stream, early, &connection->task);
    return connection->http1 ? PHASE_TUNNEL : PHASE_CLOSED;
}

static enum phase sniff(struct connection *connection)
{
    SCOPED(buffer_release) struct buffer early = BUFFER_UP_TO(HTTP_HEAD_MAX + STREAM_READ_MAX);
    if (connection->http1)
        buffer_append(&early, http1_surplus(connection->http1));
    http1_free(&connection->http1);
    enum io state = buffer_length(&early) ? IO_OK : stream_read(connection->stream, &early);
    if (state == IO_WAIT && !is_dismissed(connection))
        return wait_for(connection, WAIT_CLIENT);
    if (state != IO_OK || early.failed)
        return PHASE_CLOSING;

    struct slice bytes = buffer_view(&early);
    if (!hello_starts(bytes))
        return enter_tunnel(connection, SCHEME_HTTP, bytes);
    struct interceptor *interceptor = connection->conn_list->interceptor;
    struct client *client = &connection->client;
    SSL *ssl = client->tunnel->redirected ? interceptor_divert(interceptor, client)
                                          : interceptor_accept(interceptor, client->tunnel);
    return stream_start_tls(connection->stream, ssl, bytes) ? PHASE_HANDSHAKE : PHASE_CLOSED;
}

static enum phase recognise(struct connection *connection)
{
    if (!has_current_policy(connection))
        return wait_for(connection, WAIT_CLIENT);
    exchange_list_recognise(connection->conn_list->exchange_list, &connection->client);
    return PHASE_SNIFFING;
}

static enum phase enter_proxy(struct connection *connection)
{
    connection->http1 = http1_new(HTTP_CLIENT, connection->stream, SLICE(""), &connection->task);
    return connection->http1 ? PHASE_PROXY : PHASE_CLOSED;
}

static enum phase shake_hands(struct connection *connection)
{
    bool greeting = connection->phase == PHASE_GREETING;
    if (greeting && !has_current_policy(connection)) /* and with it the current CA */
        return wait_for(connection, WAIT_HANDSHAKE);
    enum io state = stream_handshake(connection->stream);
    if (state == IO_WAIT)
        return wait_for(connection, WAIT_HANDSHAKE);
    if (state == IO_OK)
        return greeting ? enter_proxy(connection)
                        : enter_tunnel(connection, SCHEME_HTTPS, SLICE(""));
    exchange_list_note_handshake(connection->conn_list->exchange_list, &connection->client,
                                 stream_problem(connection->stream));
    return PHASE_CLOSED;
}

/* Closing on unread input sends a reset, which can overtake our last answer (RFC 9112 9.6). */
static enum phase linger(struct connection *connection)
{
    SCOPED(buffer_release) struct buffer unwanted = BUFFER_UP_TO(STREAM_READ_MAX);
    enum io state = stream_read(connection->stream, &unwanted);
    if (!stream_is_flushed(connection->stream))
        return wait_for(connection, WAIT_CLIENT);
    if (connection->phase == PHASE_CUTTING || state == IO_CLOSED || state == IO_FAILED)
        return PHASE_CLOSED;
    return wait_for(connection, connection->conn_list->draining ? WAIT_EXIT : WAIT_LINGER);
}

static enum phase next_phase(struct connection *connection)
{
    switch (connection->phase) {
    case PHASE_PROXY:
    case PHASE_TUNNEL:
        return connection->http2 ? serve_http2(connection) : serve_http(connection);
    case PHASE_DIVERTED:
        return recognise(connection);
    case PHASE_SNIFFING:
        return sniff(connection);
    case PHASE_GREETING:
    case PHASE_HANDSHAKE:
        return shake_hands(connection);
    case PHASE_CLOSING:
    case PHASE_CUTTING:
        return linger(connection);
    case PHASE_CLOSED:
        break;
    }
    return PHASE_CLOSED;
}

static void run(struct task *task)
{
    struct connection *connection = CONTAINER_OF(task, struct connection, task);
    for (enum phase next; (next = next_phase(connection)) != connection->phase;) {
        connection->phase = next;
        if (next >= PHASE_CLOSING)
            http1_free(&connection->http1);
        if (next == PHASE_CLOSING)
            stream_finish(connection->stream);
    }
    note_identity(connection);
    if (connection->phase == PHASE_CLOSED)
        connection_free(connection);
}

static void end_grace(struct task *task);

void conn_list_init(struct conn_list *conn_list)
{
    TAILQ_INIT(&conn_list->connections);
    preauth_init(&conn_list->strangers);
    task_init(&conn_list->grace, conn_list->keeper->loop, end_grace);
}

static bool begin(struct connection *connection, const struct arrival *arrival)
{
    if (arrival->plan->kind == LISTENER_TRANSPARENT) {
        connection->phase = PHASE_DIVERTED;
        return client_open_redirected(&connection->client, arrival->aim.port);
    }
    bool tls = arrival->plan->kind == LISTENER_TLS;
    connection->phase = tls ? PHASE_GREETING : enter_proxy(connection);
    if (!tls)
        return connection->phase == PHASE_PROXY;
    SSL *ssl = interceptor_greet(connection->conn_list->interceptor, &connection->client.aim);
    return stream_start_tls(connection->stream, ssl, SLICE(""));
}

void conn_list_admit(struct conn_list *conn_list, const struct arrival *arrival)
{
    /* A stranger never has an exchange under way: any request of its was refused on the spot. */
    if (conn_list->strangers.count >= conn_list->strangers_max)
        connection_free(
            CONTAINER_OF(preauth_pick(&conn_list->strangers), struct connection, stranger));

    struct connection *connection = malloc(sizeof *connection);
    if (!connection) {
        close(arrival->fd);
        return;
    }
    *connection = (struct connection){
        .conn_list = conn_list,
        .client = {.peer = arrival->peer,
                   .aim = arrival->aim.ip,
                   .vouched_agent = arrival->plan->agent},
    };
    task_init(&connection->task, conn_list->keeper->loop, run);
    task_init(&connection->deadline, conn_list->keeper->loop, on_deadline);
    TAILQ_INSERT_TAIL(&conn_list->connections, connection, link);
    note_identity(connection);
    connection->stream = stream_new(arrival->fd, &connection->task);
    if (connection->stream && begin(connection, arrival))
        task_wake(&connection->task);
    else
        connection_free(connection);
}

static void for_each(struct conn_list *conn_list, void (*visit)(struct connection *connection))
{
    for (struct connection *item = TAILQ_FIRST(&conn_list->connections), *next; item; item = next) {
        next = TAILQ_NEXT(item, link);
        visit(item);
    }
}

static void wake(struct connection *connection)
{
    task_wake(&connection->task);
}

static void wake_if_awaiting(struct connection *connection)
{
    if (connection->awaited_stamp)
        wake(connection);
}

void conn_list_policy_changed(struct conn_list *conn_list)
{
    if (conn_list->policy_is_awaited)
        for_each(conn_list, wake_if_awaiting);
    conn_list->policy_is_awaited = false;
}

static void end_grace(struct task *task)
{
    struct conn_list *conn_list = CONTAINER_OF(task, struct conn_list, grace);
    conn_list->grace_is_over = true;
    for_each(conn_list, wake);
}

void conn_list_drain(struct conn_list *conn_list)
{
    conn_list->draining = true;
    task_wake_after(&conn_list->grace, GRACE_MS);
    for_each(conn_list, wake);
}

bool conn_list_is_empty(const struct conn_list *conn_list)
{
    return TAILQ_EMPTY(&conn_list->connections);
}

void conn_list_clear(struct conn_list *conn_list)
{
    for_each(conn_list, connection_free);
    task_cancel(&conn_list->grace);
}
