#include "proxy/cli/connect_line.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdio.h>

#include "proxy/base/file.h"

enum {
    PATIENCE_MS = 60 * 1000
};

static bool connect_to(struct line *line, const struct destination *proxy, struct error *error)
{
    char port[sizeof "65535"];
    (void)snprintf(port, sizeof port, "%u", proxy->port);
    struct addrinfo *found = NULL;
    int problem =
        getaddrinfo(proxy->host.name, port, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
    if (problem)
        return error_set(error, "cannot find the proxy %s: %s", proxy->host.name,
                         gai_strerror(problem));
    for (const struct addrinfo *at = found; at && line->fd < 0; at = at->ai_next) {
        line->fd = socket(at->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
        if (line->fd >= 0 && connect(line->fd, at->ai_addr, at->ai_addrlen) == 0)
            break;
        error_set_errno(error, "cannot reach the proxy %s, port %s", proxy->host.name, port);
        file_close(&line->fd);
        line->fd = -1;
    }
    freeaddrinfo(found);
    if (line->fd < 0)
        return false;
    error->text[0] = '\0';
    /* Keystrokes are not to wait for one another. */
    (void)setsockopt(line->fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    return true;
}

static enum io receive(const struct line *line, struct buffer *into)
{
    char *room = buffer_reserve(into, LINE_BLOCK);
    ssize_t size = room ? recv(line->fd, room, LINE_BLOCK, MSG_DONTWAIT) : -1;
    if (size < 0)
        return room && (errno == EAGAIN || errno == EINTR) ? IO_WAIT : IO_FAILED;
    buffer_commit(into, (size_t)size);
    return size ? IO_WAIT : IO_CLOSED;
}

static bool shake_hands(struct line *line, const struct destination *proxy, struct error *error)
{
    line->trust = trust_new(error);
    if (!line->trust)
        return false;
    line->tls = tls_new(trust_client(line->trust, proxy, false), &line->wire_in, &line->wire_out);
    if (!line->tls)
        return error_set(error, "out of memory");
    enum io state = tls_handshake(line->tls);
    while (state == IO_WAIT && line_await(line) && receive(line, &line->wire_in) == IO_WAIT)
        state = tls_handshake(line->tls);
    const char *problem = tls_problem(line->tls);
    return state == IO_OK || error_set(error, "no verified TLS connection to the proxy: %s",
                                       problem ? problem : "it did not answer");
}

bool line_open(struct line *line, const struct destination *proxy, struct error *error)
{
    line->wire_in = BUFFER_UP_TO(LINE_RECEIVE_MAX);
    line->wire_out = BUFFER_UP_TO(LINE_RECEIVE_MAX);
    return connect_to(line, proxy, error) &&
           (proxy->scheme == SCHEME_HTTP || shake_hands(line, proxy, error));
}

void line_close(struct line *line)
{
    tls_free(&line->tls);
    trust_free(&line->trust);
    buffer_release(&line->wire_in);
    buffer_release(&line->wire_out);
    file_close(&line->fd);
}

bool line_queue(struct line *line, struct slice bytes)
{
    if (line->tls)
        return tls_encrypt(line->tls, bytes);
    buffer_append(&line->wire_out, bytes);
    return !line->wire_out.failed;
}

void line_queue_end(struct line *line)
{
    if (line->tls)
        tls_say_goodbye(line->tls);
}

bool line_send(struct line *line)
{
    struct slice bytes = buffer_view(&line->wire_out);
    ssize_t size =
        bytes.length ? send(line->fd, bytes.data, bytes.length, MSG_DONTWAIT | MSG_NOSIGNAL) : 0;
    if (size > 0)
        buffer_drain(&line->wire_out, (size_t)size);
    return size >= 0 || errno == EAGAIN || errno == EINTR;
}

bool line_await(struct line *line)
{
    while (line_send(line)) {
        struct pollfd wanted = {line->fd, buffer_length(&line->wire_out) ? POLLOUT : POLLIN, 0};
        errno = ETIMEDOUT;
        if (poll(&wanted, 1, PATIENCE_MS) <= 0)
            return false;
        if (wanted.events == POLLIN)
            return true;
    }
    return false;
}

enum io line_receive(struct line *line, struct buffer *into)
{
    if (!line->tls)
        return receive(line, into);
    enum io socket_state = receive(line, &line->wire_in);
    enum io state = tls_decrypt(line->tls, into);
    return state == IO_WAIT && socket_state != IO_WAIT ? IO_FAILED : state;
}
