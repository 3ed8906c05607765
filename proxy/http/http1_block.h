/*
 * Reads an HTTP/1 head, or trailers. A client's lines must be exactly as RFC 9112 has them, since
 * servers disagree on anything else. An origin's are read as curl or a browser would, and repaired.
 *
 * No library does this for us. llhttp takes only the methods on its list, and the version in Debian
 * 12 is at once too lenient for requests (bare LF, folded lines) and too strict for responses.
 */
#pragma once

#include "proxy/http/channel.h"

enum http1_block_kind {
    HTTP1_HEAD,
    HTTP1_TRAILERS,
};

/* Starts as zeroes, but for `peer` and `kind`. */
struct http1_block {
    enum http_peer peer;
    enum http1_block_kind kind;

    size_t searched; /* for the end of the current line */
    size_t length;   /* of the whole lines so far */
    size_t field_count;
    bool is_sloppy; /* an origin's line would not have passed as a client's */
};

/*
 * `input` starts where the block does, and is longer on each call. Gives CHANNEL_NOTHING,
 * CHANNEL_FAILED, or CHANNEL_HEAD once `length` covers the blank line. The caller frees that head,
 * whose body is not described. Its names are tokens, and its text holds no control but a tab.
 */
struct channel_event http1_block_read(struct http1_block *block, struct slice input);
