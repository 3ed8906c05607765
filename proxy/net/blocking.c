#include "proxy/net/blocking.h"

#include <errno.h>
#include <limits.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdio.h>
#include <sys/param.h>

#include "proxy/base/file.h"

enum {
    /* There is room for the longest head of a response, and a few pieces beside it. */
    BUFFER_MAX = 16 * BLOCKING_PIECE_MAX,
    CONNECT_MS = 60 * 1000,
    /* An address that drops packets must leave time for the next. */
    CONNECT_WITH_MORE_LEFT_MS = 3 * 1000,
};

struct blocking blocking_unconnected(int64_t silence_ms)
{
    struct blocking connection = {.fd = -1, .silence_ms = silence_ms, .input = IO_WAIT};
    for (size_t i = 0; i <= BLOCKING_LAYERS_MAX; i++)
        connection.in[i] = connection.out[i] = BUFFER_UP_TO(BUFFER_MAX);
    return connection;
}

void blocking_release(struct blocking *connection)
{
    while (connection->depth)
        tls_free(&connection->layers[--connection->depth]);
    for (size_t i = 0; i <= BLOCKING_LAYERS_MAX; i++) {
        buffer_release(&connection->in[i]);
        buffer_release(&connection->out[i]);
    }
    file_close(&connection->fd);
}

/* Sets errno if it fails. A timeout of 0 is none. */
static bool await_events(struct pollfd *wanted, int64_t timeout_ms)
{
    int ready = 0;
    do
        ready = poll(wanted, 1, timeout_ms ? (int)MIN(timeout_ms, INT_MAX) : -1);
    while (ready < 0 && errno == EINTR);
    if (!ready)
        errno = ETIMEDOUT;
    return ready > 0;
}

/* Sets errno if it fails. */
static bool connect_within(int fd, const struct addrinfo *address, int64_t timeout_ms)
{
    if (connect(fd, address->ai_addr, address->ai_addrlen) == 0)
        return true;
    int problem = 0;
    if (errno != EINPROGRESS || !await_events(&(struct pollfd){fd, POLLOUT, 0}, timeout_ms) ||
        getsockopt(fd, SOL_SOCKET, SO_ERROR, &problem, &(socklen_t){sizeof problem}) != 0)
        return false;
    errno = problem;
    return !problem;
}

static bool try_address(struct blocking *connection, const struct blocking_peer *peer,
                        const struct addrinfo *address, struct error *error)
{
    struct endpoint endpoint;
    if (!endpoint_from_socket(address->ai_addr, &endpoint))
        return error_set(error, "%s has an address of an unknown kind", peer->title);
    if (peer->admit && !peer->admit(peer->context, &endpoint, error))
        return false;

    int64_t timeout_ms = address->ai_next ? CONNECT_WITH_MORE_LEFT_MS : CONNECT_MS;
    if (connection->silence_ms)
        timeout_ms = MIN(timeout_ms, connection->silence_ms);
    connection->fd = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (connection->fd < 0 || !connect_within(connection->fd, address, timeout_ms)) {
        error_set_errno(error, "cannot reach %s %s, port %u", peer->title,
                        peer->destination->host.name, endpoint.port);
        file_close(&connection->fd);
        return false;
    }
    /* Small writes, such as keystrokes, are not to wait for one another. */
    (void)setsockopt(connection->fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    return true;
}

bool blocking_connect(struct blocking *connection, const struct blocking_peer *peer,
                      struct error *error)
{
    if (peer->dial) {
        struct sockaddr_storage storage;
        struct addrinfo only = {.ai_addrlen = endpoint_to_socket(peer->dial, &storage)};
        only.ai_family = storage.ss_family;
        only.ai_addr = (struct sockaddr *)&storage;
        return try_address(connection, peer, &only, error);
    }
    const char *name = peer->destination->host.name;
    char port[sizeof "65535"];
    (void)snprintf(port, sizeof port, "%u", peer->destination->port);
    struct addrinfo *found = NULL;
    int problem = getaddrinfo(name, port, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
    if (problem)
        return error_set(error, "cannot find %s %s: %s", peer->title, name, gai_strerror(problem));

    struct error last = {0};
    const struct addrinfo *address = found;
    while (address && !try_address(connection, peer, address, &last))
        address = address->ai_next;
    freeaddrinfo(found);
    return connection->fd >= 0 || error_set(error, "%s", last.text);
}

struct buffer *blocking_received(struct blocking *connection)
{
    return &connection->in[connection->depth];
}

static enum io read_socket(struct blocking *connection)
{
    char *room = buffer_reserve(&connection->in[0], BLOCKING_PIECE_MAX);
    ssize_t size = room ? recv(connection->fd, room, BLOCKING_PIECE_MAX, 0) : -1;
    if (size < 0)
        return room && (errno == EAGAIN || errno == EINTR) ? IO_WAIT : IO_FAILED;
    buffer_commit(&connection->in[0], (size_t)size);
    return size ? IO_WAIT : IO_CLOSED;
}

/* Under TLS only close_notify is a good end, since anyone on the way can close a socket. */
static enum io decrypt(struct blocking *connection, size_t layer, enum io below)
{
    enum io state = tls_decrypt(connection->layers[layer], &connection->in[layer + 1]);
    return state == IO_WAIT && below != IO_WAIT ? IO_FAILED : state;
}

/* Leaves the layers from `depth` on alone. */
static void receive_up_to(struct blocking *connection, size_t depth)
{
    connection->input = read_socket(connection);
    for (size_t i = 0; i < depth; i++)
        connection->input = decrypt(connection, i, connection->input);
}

void blocking_receive(struct blocking *connection)
{
    receive_up_to(connection, connection->depth);
}

static bool encrypt_queued(struct blocking *connection)
{
    for (size_t i = connection->depth; i > 0; i--) {
        struct buffer *plain = &connection->out[i];
        if (plain->failed ||
            (buffer_length(plain) && !tls_encrypt(connection->layers[i - 1], buffer_view(plain))))
            return false;
        buffer_clear(plain);
    }
    return !connection->out[0].failed;
}

bool blocking_queue(struct blocking *connection, struct slice bytes)
{
    buffer_append(&connection->out[connection->depth], bytes);
    return encrypt_queued(connection);
}

void blocking_queue_end(struct blocking *connection)
{
    if (connection->depth)
        tls_shutdown(connection->layers[connection->depth - 1]);
}

bool blocking_flush(struct blocking *connection)
{
    struct buffer *wire = &connection->out[0];
    connection->send_failed |= !encrypt_queued(connection);
    if (!connection->send_failed && buffer_length(wire)) {
        ssize_t size = send(connection->fd, buffer_bytes(wire), buffer_length(wire), MSG_NOSIGNAL);
        if (size >= 0)
            buffer_drain(wire, (size_t)size);
        else
            connection->send_failed = errno != EAGAIN && errno != EINTR;
    }
    if (connection->send_failed)
        buffer_clear(wire);
    return buffer_length(wire) > 0;
}

/* It listens while it sends, since a peer may answer early and read no more. */
static bool wait_up_to(struct blocking *connection, size_t depth)
{
    if (connection->input != IO_WAIT)
        return false;
    bool has_unsent = buffer_length(&connection->out[0]) > 0 ||
                      (connection->depth && buffer_length(&connection->out[connection->depth - 1]));
    struct pollfd wanted = {connection->fd, has_unsent ? POLLIN | POLLOUT : POLLIN, 0};
    if (!await_events(&wanted, connection->silence_ms)) {
        connection->timed_out = errno == ETIMEDOUT;
        connection->input = IO_FAILED;
    }
    if (wanted.revents & ~POLLOUT)
        receive_up_to(connection, depth);
    (void)blocking_flush(connection);
    return true;
}

bool blocking_wait(struct blocking *connection)
{
    return wait_up_to(connection, connection->depth);
}

const char *blocking_problem(const struct blocking *connection)
{
    for (size_t i = 0; i < connection->depth; i++) {
        if (tls_problem(connection->layers[i]))
            return tls_problem(connection->layers[i]);
    }
    return connection->timed_out ? "it was silent for too long" : "it closed the connection";
}

bool blocking_start_tls(struct blocking *connection, const struct blocking_peer *peer,
                        struct trust *trust, struct error *error)
{
    size_t layer = connection->depth;
    struct tls *tls = layer < BLOCKING_LAYERS_MAX
                          ? tls_new(trust_client(trust, peer->destination, false),
                                    &connection->in[layer], &connection->out[layer])
                          : NULL;
    if (!tls)
        return error_no_memory(error);
    connection->layers[connection->depth++] = tls;

    enum io state = tls_handshake(tls);
    while (state == IO_WAIT && wait_up_to(connection, layer))
        state = tls_handshake(tls);
    (void)blocking_flush(connection);
    if (state != IO_OK)
        return error_set(error, "no verified TLS connection to %s: %s", peer->title,
                         blocking_problem(connection));
    /* Data may have come together with the handshake's end. */
    connection->input = decrypt(connection, layer, connection->input);
    return true;
}
