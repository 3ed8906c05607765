#include "proxy/console/outflow.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    PIECE_MAX = 64 * 1024
};

struct outflow {
    struct task *owner;
    struct slice rest;

    int pipe; /* -1 for none */
    struct event event;
    bool is_readable;
};

static void on_readable(evutil_socket_t fd, short events, void *context)
{
    (void)fd;
    (void)events;
    struct outflow *outflow = context;
    outflow->is_readable = true;
    task_wake(outflow->owner);
}

struct outflow *outflow_of_bytes(struct slice bytes, struct task *owner)
{
    struct outflow *outflow = malloc(sizeof *outflow);
    if (outflow)
        *outflow = (struct outflow){owner, bytes, .pipe = -1};
    return outflow;
}

struct outflow *outflow_of_pipe(int pipe, struct task *owner)
{
    struct outflow *outflow = outflow_of_bytes(SLICE(""), owner);
    if (outflow) {
        outflow->pipe = pipe;
        event_assign(&outflow->event, loop_base(owner->loop), pipe, EV_READ, on_readable, outflow);
    }
    return outflow;
}

void outflow_free(struct outflow **outflow)
{
    if (*outflow && (*outflow)->pipe >= 0)
        event_del(&(*outflow)->event);
    free(*outflow);
    *outflow = NULL;
}

static enum io send_bytes(struct outflow *outflow, struct channel *client)
{
    while (outflow->rest.length && channel_has_credit(client)) {
        channel_send_data(client, slice_take(outflow->rest, PIECE_MAX));
        outflow->rest = slice_drop(outflow->rest, PIECE_MAX);
    }
    return outflow->rest.length ? IO_WAIT : IO_CLOSED;
}

/* This process cannot make the pipe non-blocking, so it reads once each time that it is ready. */
static enum io send_from_pipe(struct outflow *outflow, struct channel *client)
{
    if (!channel_has_credit(client))
        return IO_WAIT;
    if (outflow->is_readable) {
        outflow->is_readable = false;
        char piece[PIECE_MAX];
        ssize_t size = read(outflow->pipe, piece, sizeof piece);
        if (size == 0)
            return IO_CLOSED;
        if (size < 0 && errno != EAGAIN && errno != EINTR)
            return IO_FAILED;
        if (size > 0) {
            channel_send_data(client, (struct slice){piece, (size_t)size});
            explicit_bzero(piece, (size_t)size);
        }
    }
    return event_add(&outflow->event, NULL) == 0 ? IO_WAIT : IO_FAILED;
}

enum io outflow_send(struct outflow *outflow, struct channel *client, size_t *sent)
{
    if (channel_is_gone(client))
        return IO_FAILED;
    size_t before = outflow->rest.length;
    enum io result = (outflow->pipe < 0 ? send_bytes : send_from_pipe)(outflow, client);
    *sent = before - outflow->rest.length;
    if (result == IO_CLOSED)
        channel_send_end(client, NULL);
    return result;
}
