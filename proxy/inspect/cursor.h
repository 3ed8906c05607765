/* Reads a request's body where the guard has cleared it, before it is sent on. */
#pragma once

#include "proxy/inspect/decoding.h"
#include "proxy/inspect/relay.h"

/* Start it as {0}. */
struct body_cursor {
    struct decoding decoding;
    uint64_t total; /* of the bytes that it has read, as they will be sent */
    bool has_begun;
    bool keeps_length; /* the origin is told the length that the client declared */
    size_t read;       /* of the relay's `cleared` */
};

enum cursor_status {
    CURSOR_CAUGHT_UP,
    CURSOR_AT_END, /* it has read all that the origin will get */
    CURSOR_BUSY,   /* let others work, and read again */
    CURSOR_NO_MEMORY,
};

/* One server decodes a compressed body, and another reads its bytes as they are sent. */
typedef void cursor_reader(void *context, struct slice as_sent, struct slice decoded);

MUST_CHECK enum cursor_status cursor_read(struct body_cursor *cursor, struct relay *relay,
                                          const struct http_head *head, cursor_reader *read,
                                          void *context);

/* After the relay's `cleared` has been emptied. */
static inline void cursor_rewind(struct body_cursor *cursor)
{
    cursor->read = 0;
}

static inline void cursor_release(struct body_cursor *cursor)
{
    decoding_release(&cursor->decoding);
}
