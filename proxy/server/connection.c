#include "proxy/server/connection.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "proxy/http/http1.h"
#include "proxy/http/http2.h"
#include "proxy/net/tls.h"

enum {
    GRACE_MS = 1000,
    /* HPACK lets a few bytes stand for many large heads, and each must be scanned. */
    STREAMS_PER_RUN = 8,
};

/* The handshake with clients. */

/* The handshake's app data is its client, whose tunnel learns here what the SNI said. */
static int choose_certificate(SSL *ssl, void *peer)
{
    const struct client *client = SSL_get_app_data(ssl);
    struct tunnel *tunnel = client->tunnel;
    const char *sni = SSL_get_servername(ssl, TLSEXT_NAMETYPE_host_name);
    struct host host;
    bool is_named = host_parse(slice_of(sni), &host);

    if (tunnel && !tunnel->redirected) {
        /*
         * A client that names another host than its CONNECT did gets a certificate for that name,
         * so that it can read its refusal. Against RFC 6066, some clients name an IPv6 literal,
         * and without brackets, so the text is compared first.
         */
        const struct host *asked = &tunnel->destination.host;
        if (sni && !slice_equal(slice_of(sni), slice_of(asked->name)))
            tunnel->sni_differs = !is_named || !host_equal(&host, asked);
        if (!is_named)
            host = *asked;
    } else if (!is_named) {
        /* A client that came by an address names nothing (RFC 6066 section 3). */
        ip_format(&client->aim, host.name);
        if (tunnel)
            tunnel->sni_differs = sni != NULL;
    } else if (tunnel) {
        tunnel->destination.host = host;
    }
    return ca_leaves_use(tunnel ? ipc_leaves(peer) : ipc_listener_leaves(peer), host.name,
                         time(NULL), ssl);
}

static int choose_protocol(SSL *ssl, const unsigned char **chosen, unsigned char *chosen_size,
                           const unsigned char *offered, unsigned offered_size, void *context)
{
    (void)context;
    /*
     * With no protocol negotiated, a client speaks HTTP/1. That is all that a TLS listener offers.
     * HTTP/2 is charged to an agent's memory, so a redirected client that is not known gets none.
     */
    const struct client *client = SSL_get_app_data(ssl);
    if (!client->tunnel || (client->tunnel->redirected && !client->account))
        return SSL_TLSEXT_ERR_NOACK;
    static const unsigned char ours[] = "\x02h2\x08http/1.1\x08http/1.0";
    int result = SSL_select_next_proto((unsigned char **)chosen, chosen_size, ours, sizeof ours - 1,
                                       offered, offered_size);
    return result == OPENSSL_NPN_NEGOTIATED ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_ALERT_FATAL;
}

SSL_CTX *interceptor_new(struct ipc_peer *peer, struct error *error)
{
    SSL_CTX *context = tls_context_new(TLS_server_method());
    if (!context || !SSL_CTX_set_num_tickets(context, 0)) {
        SSL_CTX_free(context);
        error_set(error, "cannot set up TLS toward clients");
        return NULL;
    }
    /* No resumption: it would skip the check of the name, and tickets make boto3 hang on Expect. */
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_options(context, SSL_OP_NO_TICKET | SSL_OP_CIPHER_SERVER_PREFERENCE);
    SSL_CTX_set_cert_cb(context, choose_certificate, peer);
    SSL_CTX_set_alpn_select_cb(context, choose_protocol, NULL);
    return context;
}

/* A connection, phase by phase. */

enum conn_phase {
    PHASE_LISTENER_TLS, /* a TLS listener's handshake */
    PHASE_REDIRECTED,   /* on a transparent listener, and not yet identified */
    PHASE_PROXY,        /* HTTP, addressed to us */
    PHASE_SNIFFING,     /* after CONNECT: TLS or plain HTTP? */
    PHASE_HANDSHAKE,
    PHASE_TUNNEL, /* HTTP, addressed to the tunnel's destination */
    PHASE_CLOSING,
    PHASE_ABORTING, /* closing with no close_notify, so that the client sees a failure */
    PHASE_CLOSED,
};

/* What a connection can be waiting for. Exchanges keep their own time. */
enum conn_wait {
    WAIT_NONE,
    WAIT_LOGIN,
    WAIT_CLIENT,
    WAIT_HANDSHAKE,
    WAIT_DISCARD,
    WAIT_LINGER,
    WAIT_EXIT
};

static const int64_t timeout_ms[] = {
    [WAIT_LOGIN] = 30 * 1000L,   [WAIT_CLIENT] = 15 * 60 * 1000L, [WAIT_HANDSHAKE] = 10 * 1000L,
    [WAIT_DISCARD] = 60 * 1000L, [WAIT_LINGER] = 30 * 1000L,      [WAIT_EXIT] = 200,
};

struct connection {
    struct conn_list *conn_list;
    struct task task;
    struct stream *stream;
    struct http1 *http1;
    struct http2 *http2;
    struct client client;
    enum conn_phase phase;
    bool tunnel_was_used;

    struct task deadline;
    enum conn_wait wait;
    uint64_t awaited_stamp; /* of the policy that the next request needs; 0 before that request */

    uint64_t source; /* the party to which it is charged until it is identified */
    bool is_preauth;
    TAILQ_ENTRY(connection) link, preauth_link;
};

static void set_preauth(struct connection *connection, bool is_preauth)
{
    struct conn_list *list = connection->conn_list;
    if (connection->is_preauth == is_preauth)
        return;
    connection->is_preauth = is_preauth;
    size_t *of_source = &list->preauth_by_source[connection->source % PREAUTH_SOURCES];
    if (is_preauth) {
        TAILQ_INSERT_TAIL(&list->preauth, connection, preauth_link);
        list->preauth_count++;
        ++*of_source;
    } else {
        TAILQ_REMOVE(&list->preauth, connection, preauth_link);
        list->preauth_count--;
        --*of_source;
    }
}

/* The oldest from the source that has the most, so that a flood evicts only its own connections. */
static struct connection *preauth_to_evict(const struct conn_list *list)
{
    size_t most = 0;
    for (size_t i = 0; i < PREAUTH_SOURCES; i++)
        most = MAX(most, list->preauth_by_source[i]);
    struct connection *connection = TAILQ_FIRST(&list->preauth);
    while (list->preauth_by_source[connection->source % PREAUTH_SOURCES] < most)
        connection = TAILQ_NEXT(connection, preauth_link);
    return connection;
}

/* Until it has an account, its time and its place are charged to its source address. */
static void note_identity(struct connection *connection)
{
    struct account *account = connection->client.account;
    set_preauth(connection, !account && !connection->client.is_enrolling);
    connection->task.party = account ? account_party(account) : connection->source;
}

static void connection_free(struct connection *connection)
{
    struct conn_list *conn_list = connection->conn_list;
    TAILQ_REMOVE(&conn_list->connections, connection, link);
    conn_list->count--;
    set_preauth(connection, false);
    task_cancel(&connection->task);
    task_cancel(&connection->deadline);
    http1_free(&connection->http1);
    http2_free(&connection->http2);
    stream_free(&connection->stream);
    client_release(&connection->client);
    free(connection);
    if (conn_list->draining && conn_list_is_empty(conn_list))
        task_wake(conn_list->owner);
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
static enum conn_phase wait_for(struct connection *connection, enum conn_wait wait)
{
    if (wait == WAIT_CLIENT && !connection->client.account)
        wait = WAIT_LOGIN;
    if (wait == WAIT_NONE)
        task_cancel(&connection->deadline);
    else if (wait != connection->wait)
        task_wake_after(&connection->deadline, timeout_ms[wait]);
    connection->wait = wait;
    return connection->phase;
}

/* A change holds from the moment its command returns, so a request waits until it is loaded. */
static bool has_current_policy(struct connection *connection)
{
    bool is_current =
        subscription_is_current(connection->conn_list->policy, &connection->awaited_stamp);
    connection->conn_list->policy_is_awaited |= !is_current;
    return is_current;
}

/* A client retries when a connection that it had used is closed, but not when a new one is. */
static bool should_close(const struct connection *connection)
{
    const struct conn_list *conn_list = connection->conn_list;
    return conn_list->draining && (conn_list->grace_is_over || connection->tunnel_was_used);
}

static enum conn_phase await_request(struct connection *connection)
{
    struct conn_list *conn_list = connection->conn_list;
    struct channel *channel = http1_channel(connection->http1, NULL);
    /* A client that pipelines requests and reads no answers gets no further. */
    if (!channel_has_credit(channel))
        return wait_for(connection, WAIT_CLIENT);

    struct channel_event event = channel_peek(channel);
    if (event.kind == CHANNEL_NOTHING)
        return should_close(connection) ? PHASE_CLOSING : wait_for(connection, WAIT_CLIENT);
    if (event.kind == CHANNEL_FAILED && event.fault == FAULT_UNANSWERED)
        return PHASE_CLOSING;
    if (!has_current_policy(connection))
        return wait_for(connection, WAIT_CLIENT);

    wait_for(connection, WAIT_NONE);
    connection->tunnel_was_used = connection->phase == PHASE_TUNNEL;
    if (!exchange_list_serve(conn_list->exchange_list, &connection->client, channel))
        return PHASE_ABORTING;
    return connection->phase;
}

static enum conn_phase serve_http(struct connection *connection)
{
    if (should_close(connection))
        http1_retire(connection->http1);
    switch (http1_poll(connection->http1)) {
    case HTTP1_LENT:
        return connection->phase;
    case HTTP1_DISCARDING:
        return wait_for(connection, WAIT_DISCARD);
    case HTTP1_READY:
        return connection->phase == PHASE_PROXY && connection->client.tunnel
                   ? PHASE_SNIFFING
                   : await_request(connection);
    case HTTP1_FINISHED:
        return PHASE_CLOSING;
    case HTTP1_BROKEN:
        break;
    }
    return PHASE_ABORTING;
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

static enum conn_phase serve_http2(struct connection *connection)
{
    struct http2 *http2 = connection->http2;
    /* Requests that come while others wait for a policy may need a newer one still. */
    if (http2_receive(http2))
        connection->awaited_stamp = 0;
    if (should_close(connection))
        http2_retire(http2);
    if (http2_next_request(http2) && has_current_policy(connection)) {
        wait_for(connection, WAIT_NONE);
        connection->tunnel_was_used = true;
        serve_streams(connection);
    }
    enum http2_state state = http2_send(http2);
    if (state == HTTP2_FINISHED && !http2_next_request(http2))
        return PHASE_CLOSING;
    return wait_for(connection, state == HTTP2_LENT ? WAIT_NONE : WAIT_CLIENT);
}

static enum conn_phase enter_tunnel(struct connection *connection, enum scheme scheme,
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

static bool start_tls(struct connection *connection, struct slice early)
{
    SSL *ssl = tls_server_new(connection->conn_list->interceptor, &connection->client);
    return stream_start_tls(connection->stream, ssl, early);
}

static enum conn_phase sniff(struct connection *connection)
{
    SCOPED(buffer_release) struct buffer early = BUFFER_UP_TO(HTTP_HEAD_MAX + STREAM_READ_MAX);
    if (connection->http1)
        buffer_append(&early, http1_unread(connection->http1));
    http1_free(&connection->http1);
    enum io state = buffer_length(&early) ? IO_OK : stream_read(connection->stream, &early);
    if (state == IO_WAIT && !should_close(connection))
        return wait_for(connection, WAIT_CLIENT);
    if (state != IO_OK || early.failed)
        return PHASE_CLOSING;

    struct slice bytes = buffer_view(&early);
    if (!hello_starts(bytes))
        return enter_tunnel(connection, SCHEME_HTTP, bytes);
    return start_tls(connection, bytes) ? PHASE_HANDSHAKE : PHASE_CLOSED;
}

static enum conn_phase enter_proxy(struct connection *connection)
{
    connection->http1 = http1_new(HTTP_CLIENT, connection->stream, SLICE(""), &connection->task);
    return connection->http1 ? PHASE_PROXY : PHASE_CLOSED;
}

static enum conn_phase handshake(struct connection *connection)
{
    bool is_listener = connection->phase == PHASE_LISTENER_TLS;
    /* A listener's handshake waits for the current policy, which brings the current CA. */
    if (is_listener && !has_current_policy(connection))
        return wait_for(connection, WAIT_HANDSHAKE);
    enum io state = stream_handshake(connection->stream);
    if (state == IO_WAIT)
        return wait_for(connection, WAIT_HANDSHAKE);
    if (state == IO_OK)
        return is_listener ? enter_proxy(connection)
                           : enter_tunnel(connection, SCHEME_HTTPS, SLICE(""));
    exchange_list_note_handshake(connection->conn_list->exchange_list, &connection->client,
                                 stream_problem(connection->stream));
    return PHASE_CLOSED;
}

/* Closing on unread input sends a reset, which can overtake our last answer (RFC 9112 9.6). */
static enum conn_phase linger(struct connection *connection)
{
    SCOPED(buffer_release) struct buffer unwanted = BUFFER_UP_TO(STREAM_READ_MAX);
    enum io state = stream_read(connection->stream, &unwanted);
    if (!stream_is_flushed(connection->stream))
        return wait_for(connection, WAIT_CLIENT);
    if (connection->phase == PHASE_ABORTING || state == IO_CLOSED || state == IO_FAILED)
        return PHASE_CLOSED;
    return wait_for(connection, connection->conn_list->draining ? WAIT_EXIT : WAIT_LINGER);
}

static enum conn_phase next_phase(struct connection *connection)
{
    switch (connection->phase) {
    case PHASE_PROXY:
    case PHASE_TUNNEL:
        return connection->http2 ? serve_http2(connection) : serve_http(connection);
    case PHASE_REDIRECTED:
        if (!has_current_policy(connection))
            return wait_for(connection, WAIT_CLIENT);
        exchange_list_recognise(connection->conn_list->exchange_list, &connection->client);
        return PHASE_SNIFFING;
    case PHASE_SNIFFING:
        return sniff(connection);
    case PHASE_LISTENER_TLS:
    case PHASE_HANDSHAKE:
        return handshake(connection);
    case PHASE_CLOSING:
    case PHASE_ABORTING:
        return linger(connection);
    case PHASE_CLOSED:
        break;
    }
    return PHASE_CLOSED;
}

static void run(struct task *task)
{
    struct connection *connection = CONTAINER_OF(task, struct connection, task);
    for (enum conn_phase next; (next = next_phase(connection)) != connection->phase;) {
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

static bool begin(struct connection *connection, const struct accepted_socket *accepted)
{
    if (accepted->plan->kind == LISTENER_TRANSPARENT) {
        connection->phase = PHASE_REDIRECTED;
        return client_open_redirected(&connection->client, accepted->destination.port);
    }
    if (accepted->plan->kind == LISTENER_TLS) {
        connection->phase = PHASE_LISTENER_TLS;
        return start_tls(connection, SLICE(""));
    }
    connection->phase = enter_proxy(connection);
    return connection->phase == PHASE_PROXY;
}

void conn_list_add(struct conn_list *conn_list, const struct accepted_socket *accepted)
{
    /*
     * An unidentified connection can be freed at any time: each of its requests was refused at
     * once, so it has no exchange under way. One that is enrolling is not on this list, and counts
     * against the limits of enrol_limits.h instead.
     */
    if (conn_list->preauth_count >= conn_list->preauth_max)
        connection_free(preauth_to_evict(conn_list));

    struct connection *connection = malloc(sizeof *connection);
    if (!connection) {
        close(accepted->fd);
        return;
    }
    *connection = (struct connection){
        .conn_list = conn_list,
        .source = ip_source(&accepted->peer.ip),
        .client = {.peer = accepted->peer,
                   .aim = accepted->destination.ip,
                   .listener_agent = accepted->plan->agent,
                   .is_on_tls_listener = accepted->plan->kind == LISTENER_TLS},
    };
    task_init(&connection->task, conn_list->owner->loop, run);
    task_init(&connection->deadline, conn_list->owner->loop, on_deadline);
    TAILQ_INSERT_TAIL(&conn_list->connections, connection, link);
    conn_list->count++;
    note_identity(connection);
    connection->stream = stream_new(accepted->fd, &connection->task);
    if (connection->stream && begin(connection, accepted))
        task_wake(&connection->task);
    else
        connection_free(connection);
}

static void wake_all(struct conn_list *conn_list, bool only_awaiting_policy)
{
    struct connection *connection;
    TAILQ_FOREACH (connection, &conn_list->connections, link) {
        if (!only_awaiting_policy || connection->awaited_stamp)
            task_wake(&connection->task);
    }
}

void conn_list_policy_changed(struct conn_list *conn_list)
{
    if (conn_list->policy_is_awaited)
        wake_all(conn_list, true);
    conn_list->policy_is_awaited = false;
}

static void end_grace(struct task *task)
{
    struct conn_list *conn_list = CONTAINER_OF(task, struct conn_list, grace);
    conn_list->grace_is_over = true;
    wake_all(conn_list, false);
}

void conn_list_init(struct conn_list *conn_list)
{
    TAILQ_INIT(&conn_list->connections);
    TAILQ_INIT(&conn_list->preauth);
    task_init(&conn_list->grace, conn_list->owner->loop, end_grace);
}

void conn_list_drain(struct conn_list *conn_list)
{
    conn_list->draining = true;
    task_wake_after(&conn_list->grace, GRACE_MS);
    wake_all(conn_list, false);
}

bool conn_list_is_empty(const struct conn_list *conn_list)
{
    return TAILQ_EMPTY(&conn_list->connections);
}

void conn_list_clear(struct conn_list *conn_list)
{
    for (struct connection *item = TAILQ_FIRST(&conn_list->connections), *next; item; item = next) {
        next = TAILQ_NEXT(item, link);
        connection_free(item);
    }
    task_cancel(&conn_list->grace);
}
