#include "proxy/net/stream.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "proxy/net/tls.h"

enum {
    RECEIVE_SIZE = 64 * 1024,
    /* Writers stop at the credit; the cap only catches one that does not. */
    OUTPUT_CREDIT = 64 * 1024,
    OUTPUT_MAX = 4 * 1024 * 1024,
    /* From this size on, a TLS record of its own costs less than a copy. */
    DIRECT_WRITE_MIN = 8 * 1024,
    KEEPALIVE_IDLE_SECONDS = 60,
};

struct stream {
    int fd;
    struct task *owner;
    struct tls *tls;
    const char *problem;
    bool is_cut; /* by a reset or a failure of ours, so that no end of the input is a proper one */

    /* With TLS inside TLS: the outer one, and the inner one's ciphertext, which it carries. */
    struct tls *outer;
    struct buffer inner_in, inner_out;

    struct event read_event;
    bool readable;    /* the socket has something that we have not asked for yet */
    bool read_paused; /* and so we have stopped listening for that */
    enum io input_end;
    struct buffer wire_in;
    struct buffer unread;

    struct event write_event;
    struct buffer plain_out; /* waiting for TLS */
    struct buffer wire_out;
    bool write_blocked;
    bool output_failed;
    bool owner_awaits_flush;
    bool finishing;
    bool resets; /* when it is closed, however its output ended */
};

static void note_problem(struct stream *stream, const char *problem)
{
    if (!stream->problem)
        stream->problem = problem;
}

static void on_readable(evutil_socket_t fd, short events, void *context)
{
    (void)fd;
    (void)events;
    struct stream *stream = context;
    /* Pausing only when the owner has let a turn pass saves two system calls on most messages. */
    if (stream->readable) {
        event_del(&stream->read_event);
        stream->read_paused = true;
        return;
    }
    stream->readable = true;
    task_wake(stream->owner);
}

static enum io receive(struct stream *stream, struct buffer *into)
{
    if (!stream->readable)
        return IO_WAIT;
    stream->readable = false;
    if (stream->read_paused && event_add(&stream->read_event, NULL) != 0)
        return IO_FAILED;
    stream->read_paused = false;

    char *room = buffer_reserve(into, RECEIVE_SIZE);
    ssize_t size = room ? recv(stream->fd, room, RECEIVE_SIZE, 0) : -1;
    if (size > 0) {
        buffer_commit(into, (size_t)size);
        return IO_OK;
    }
    if (size == 0)
        return stream->is_cut ? IO_FAILED : IO_CLOSED;
    if (room && (errno == EAGAIN || errno == EINTR))
        return IO_WAIT;
    note_problem(stream, strerrordesc_np(room ? errno : ENOMEM));
    stream->is_cut = true;
    stream->output_failed |= !room; /* As after a reset, nothing more reaches the peer. */
    return IO_FAILED;
}

/* What it means to `tls` that the layer below it has `ended`, if it has. */
static enum io end_below(struct stream *stream, const struct tls *tls, enum io ended)
{
    if (ended != IO_CLOSED || tls_may_end_here(tls))
        return ended;
    note_problem(stream, "closed without ending TLS");
    return IO_FAILED;
}

static enum io send_wire(struct stream *stream)
{
    struct slice wire = buffer_view(&stream->wire_out);
    ssize_t size = wire.length ? send(stream->fd, wire.data, wire.length, MSG_NOSIGNAL) : 0;
    if (size < 0 && errno != EAGAIN && errno != EINTR) {
        /*
         * The kernel reports a reset only once, and a read would now see a plain end. EPIPE means
         * that the peer had closed in good order before it reset.
         */
        stream->is_cut |= errno != EPIPE;
        note_problem(stream, strerrordesc_np(errno));
        return IO_FAILED;
    }
    buffer_drain(&stream->wire_out, size > 0 ? (size_t)size : 0);
    return buffer_length(&stream->wire_out) ? IO_WAIT : IO_OK;
}

/* While the peer renegotiates, `plain` stays as it is, unless the peer can never finish that. */
static bool encrypt_all(const struct stream *stream, struct tls *tls, struct buffer *plain)
{
    if (plain->failed || !tls)
        return !plain->failed;
    if (buffer_length(plain) && tls_is_busy(tls))
        return stream->input_end == IO_OK;
    if (buffer_length(plain) && !tls_encrypt(tls, buffer_view(plain)))
        return false;
    buffer_release(plain);
    return true;
}

static bool awaits_tls(const struct stream *stream)
{
    return buffer_length(&stream->plain_out) || buffer_length(&stream->inner_out);
}

static bool encrypt_output(struct stream *stream)
{
    if (!encrypt_all(stream, stream->tls, &stream->plain_out))
        return false;
    if (stream->finishing && stream->tls && !buffer_length(&stream->plain_out))
        tls_shutdown(stream->tls);
    if (!encrypt_all(stream, stream->outer, &stream->inner_out))
        return false;
    if (stream->finishing && stream->outer && !awaits_tls(stream))
        tls_shutdown(stream->outer);
    return !stream->wire_out.failed;
}

static enum io send_output(struct stream *stream)
{
    if (encrypt_output(stream))
        return send_wire(stream);
    /* The peer waits for bytes that will never come, so a reader must not wait for its answer. */
    stream->is_cut = true;
    shutdown(stream->fd, SHUT_RD);
    return IO_FAILED;
}

static void on_writable(evutil_socket_t fd, short events, void *context)
{
    (void)events;
    struct stream *stream = context;
    enum io result = stream->output_failed ? IO_FAILED : send_output(stream);
    stream->write_blocked = result == IO_WAIT && event_add(&stream->write_event, NULL) == 0;
    if (stream->write_blocked)
        return;

    (stream->tls ? buffer_release_public : buffer_release)(&stream->wire_out);
    if (result == IO_OK && awaits_tls(stream))
        return;
    buffer_release(&stream->plain_out);
    buffer_release(&stream->inner_out);
    stream->output_failed = result != IO_OK;
    if (stream->finishing && !stream->output_failed)
        shutdown(fd, SHUT_WR);
    if (stream->owner_awaits_flush || stream->output_failed)
        task_wake(stream->owner);
    stream->owner_awaits_flush = false;
}

static void flush_soon(struct stream *stream)
{
    if (!stream->write_blocked)
        event_active(&stream->write_event, EV_WRITE, 0);
}

static void set_option(int fd, int level, int name, int value)
{
    (void)setsockopt(fd, level, name, &value, sizeof value);
}

static void set_reset_on_close(int fd, bool resets)
{
    const struct linger linger = {.l_onoff = resets, .l_linger = 0};
    (void)setsockopt(fd, SOL_SOCKET, SO_LINGER, &linger, sizeof linger);
}

struct stream *stream_new(int fd, struct task *owner)
{
    struct stream *stream = malloc(sizeof *stream);
    if (!stream) {
        close(fd);
        return NULL;
    }
    *stream = (struct stream){
        .fd = fd,
        .owner = owner,
        .wire_in = BUFFER_UP_TO(STREAM_READ_MAX),
        .unread = BUFFER_UP_TO(STREAM_READ_MAX),
        .inner_in = BUFFER_UP_TO(STREAM_READ_MAX),
        .inner_out = BUFFER_UP_TO(OUTPUT_MAX),
        .plain_out = BUFFER_UP_TO(OUTPUT_MAX),
        .wire_out = BUFFER_UP_TO(OUTPUT_MAX),
    };
    /*
     * If this process dies, the kernel closes the socket, and a body with no length would seem to
     * have ended. So a reset is the default, and only stream_free can make it an orderly close.
     */
    set_reset_on_close(fd, true);
    set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
    /* A model may think for longer than a NAT remembers a silent connection. */
    set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
    set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, KEEPALIVE_IDLE_SECONDS);

    struct event_base *base = loop_base(owner->loop);
    event_assign(&stream->read_event, base, fd, EV_READ | EV_PERSIST, on_readable, stream);
    event_assign(&stream->write_event, base, fd, EV_WRITE, on_writable, stream);
    if (event_add(&stream->read_event, NULL) != 0)
        stream_free(&stream);
    return stream;
}

void stream_free(struct stream **stream)
{
    struct stream *self = *stream;
    if (!self)
        return;
    if (!self->resets && !self->output_failed && stream_is_flushed(self))
        set_reset_on_close(self->fd, false);
    event_del(&self->read_event);
    event_del(&self->write_event);
    close(self->fd);
    tls_free(&self->tls);
    tls_free(&self->outer);
    buffer_release(&self->inner_in);
    buffer_release(&self->inner_out);
    buffer_release(&self->unread);
    buffer_release(&self->wire_in);
    buffer_release(&self->plain_out);
    buffer_release(&self->wire_out);
    free(self);
    *stream = NULL;
}

void stream_reset_on_close(struct stream *stream)
{
    stream->resets = true;
}

void stream_cut(struct stream *stream, const char *problem)
{
    note_problem(stream, problem);
    stream->is_cut = stream->output_failed = true;
    stream->input_end = IO_FAILED;
    event_del(&stream->read_event);
    task_wake(stream->owner);
}

void stream_set_owner(struct stream *stream, struct task *owner)
{
    stream->owner = owner;
}

bool stream_start_tls(struct stream *stream, SSL *ssl, struct slice early)
{
    /* What was written so far belongs outside the new layer. */
    if (stream->outer || !encrypt_output(stream)) {
        SSL_free(ssl);
        return false;
    }
    stream->outer = stream->tls;
    struct buffer *in = stream->outer ? &stream->inner_in : &stream->wire_in;
    buffer_append(in, early);
    stream->tls = tls_new(ssl, in, stream->outer ? &stream->inner_out : &stream->wire_out);
    return stream->tls && !in->failed;
}

/* A TLS step may have made records to send, unblocked our own output, and used up its input. */
static void tidy_after_tls(struct stream *stream)
{
    note_problem(stream, tls_problem(stream->tls));
    if (buffer_length(&stream->wire_out) || awaits_tls(stream))
        flush_soon(stream);
    if (!buffer_length(&stream->wire_in))
        buffer_release_public(&stream->wire_in);
    if (!buffer_length(&stream->inner_in))
        buffer_release(&stream->inner_in);
}

/* Through the TLS that lies next to the socket. */
static enum io decrypt_wire(struct stream *stream, struct tls *tls, struct buffer *into)
{
    /* The handshake may have left ciphertext, which comes before any news from the socket. */
    enum io result = buffer_length(&stream->wire_in) ? IO_OK : receive(stream, &stream->wire_in);
    return result == IO_OK ? tls_decrypt(tls, into) : end_below(stream, tls, result);
}

/* Fills `inner_in`. */
static enum io receive_inner(struct stream *stream)
{
    enum io result = decrypt_wire(stream, stream->outer, &stream->inner_in);
    note_problem(stream, tls_problem(stream->outer));
    return result;
}

enum io stream_handshake(struct stream *stream)
{
    enum io received = stream->outer ? receive_inner(stream) : receive(stream, &stream->wire_in);
    enum io result = tls_handshake(stream->tls);
    tidy_after_tls(stream);
    if (result == IO_FAILED && encrypt_output(stream))
        (void)send_wire(stream); /* the alert, which tells the peer why */
    /* With no ticket to send, we would delay the ACK that a client under Nagle's rule awaits. */
    if (result == IO_OK && !buffer_length(&stream->wire_in) && !buffer_length(&stream->wire_out))
        set_option(stream->fd, IPPROTO_TCP, TCP_QUICKACK, 1);
    if (stream->readable && result == IO_WAIT)
        task_wake(stream->owner);
    if (result == IO_WAIT && received == IO_CLOSED)
        note_problem(stream, "closed during the handshake");
    bool broken = received == IO_CLOSED || received == IO_FAILED || stream->output_failed;
    return result == IO_CLOSED || (result == IO_WAIT && broken) ? IO_FAILED : result;
}

bool stream_chose_http2(const struct stream *stream)
{
    return stream->tls && tls_chose_http2(stream->tls);
}

bool stream_alpn_was_refused(const struct stream *stream)
{
    return stream->tls && tls_alpn_was_refused(stream->tls);
}

bool stream_is_renegotiating(const struct stream *stream)
{
    return (stream->tls && tls_is_busy(stream->tls)) ||
           (stream->outer && tls_is_busy(stream->outer));
}

static enum io receive_tls(struct stream *stream, struct buffer *into)
{
    enum io received = stream->outer ? receive_inner(stream) : IO_WAIT;
    enum io result =
        stream->outer ? tls_decrypt(stream->tls, into) : decrypt_wire(stream, stream->tls, into);
    if (stream->outer && result == IO_WAIT)
        result = end_below(stream, stream->tls, received);
    tidy_after_tls(stream);
    if (stream->readable && result == IO_WAIT)
        task_wake(stream->owner);
    return result;
}

enum io stream_read(struct stream *stream, struct buffer *into)
{
    if (buffer_length(&stream->unread)) {
        buffer_append(into, buffer_view(&stream->unread));
        buffer_release(&stream->unread);
        task_wake(stream->owner); /* for any news from the socket */
        return into->failed ? IO_FAILED : IO_OK;
    }
    if (stream->input_end != IO_OK)
        return stream->input_end;
    size_t before = buffer_length(into);
    enum io result = stream->tls ? receive_tls(stream, into) : receive(stream, into);
    if (result == IO_CLOSED || result == IO_FAILED) {
        stream->input_end = result;
        event_del(&stream->read_event);
        task_wake(stream->owner); /* in case data hides the news from this call */
    }
    return buffer_length(into) > before ? IO_OK : result;
}

bool stream_unread(struct stream *stream, struct slice bytes)
{
    buffer_append(&stream->unread, bytes);
    return !stream->unread.failed;
}

struct buffer *stream_output(struct stream *stream)
{
    flush_soon(stream);
    return stream->tls ? &stream->plain_out : &stream->wire_out;
}

void stream_write(struct stream *stream, struct slice bytes)
{
    struct buffer *output = stream_output(stream);
    if (!stream->tls || bytes.length < DIRECT_WRITE_MIN || tls_is_busy(stream->tls)) {
        buffer_append(output, bytes);
        return;
    }
    buffer_expect(&stream->wire_out, bytes.length + DIRECT_WRITE_MIN);
    if (!encrypt_all(stream, stream->tls, output) || !tls_encrypt(stream->tls, bytes))
        output->failed = true;
}

static bool unsent_is_below(struct stream *stream, size_t size)
{
    size_t unsent = buffer_length(&stream->plain_out) + buffer_length(&stream->inner_out) +
                    buffer_length(&stream->wire_out);
    stream->owner_awaits_flush |= unsent >= size;
    return unsent < size;
}

bool stream_has_credit(struct stream *stream)
{
    return unsent_is_below(stream, OUTPUT_CREDIT);
}

bool stream_is_flushed(struct stream *stream)
{
    return unsent_is_below(stream, 1);
}

bool stream_output_failed(const struct stream *stream)
{
    return stream->output_failed;
}

void stream_finish(struct stream *stream)
{
    stream->finishing = true;
    (void)encrypt_output(stream); /* so that close_notify counts as unsent; a failure recurs */
    flush_soon(stream);
}

const char *stream_problem(const struct stream *stream)
{
    return stream->problem ? stream->problem : "closed";
}
