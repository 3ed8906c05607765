/* Finds where an HTTP/1 body ends (RFC 9112 section 6.3), and takes its chunks apart. */
#pragma once

#include "proxy/http/channel.h"
#include "tokenizer/unpack/coding.h"

enum http1_body_state {
    HTTP1_BODY_OVER,
    HTTP1_BODY_DATA,
    HTTP1_BODY_CHUNK_SIZE,
    HTTP1_BODY_CHUNK_END,
    HTTP1_BODY_TRAILERS, /* they come next, and are the caller's to read */
};

struct http1_body {
    enum http_peer peer;
    enum http1_body_state state;
    uint64_t remaining;            /* of the body or the chunk */
    const struct decoder *decoder; /* of a transfer coding that is still on the data, or NULL */
    bool is_chunked, ends_at_close;
    bool is_sloppy; /* the origin may have meant it to end elsewhere */
};

/* Describes the body in `head` too. Both functions return a problem, or NULL. */
const char *http1_body_start(struct http1_body *body, enum http_peer peer, struct http_head *head,
                             bool answers_head);
/*
 * Reads what it can off the front of `input`. It closes the gaps between chunks in place, so that
 * one read makes one piece of `data`.
 */
const char *http1_body_read(struct http1_body *body, struct slice *input, struct slice *data);
