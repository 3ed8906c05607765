/* Turns HTTP/2's field blocks (RFC 9113 section 8.2) into heads, and heads into them. */
#pragma once

#include <nghttp2/nghttp2.h>

#include "proxy/base/address.h"
#include "proxy/http/channel.h"

/*
 * A block as it arrives. nghttp2 has checked a client's fields, but counts nothing. An origin's are
 * unchecked, and are repaired here.
 */
struct h2_block {
    enum http_peer peer;
    struct buffer text; /* names and values, each ended by NUL */
    struct buffer cookies;
    size_t count;
    size_t size; /* of all that came, kept or not */
};

struct h2_block h2_block_make(enum http_peer peer);
void h2_block_add(struct h2_block *block, struct slice name, struct slice value);
/* Empties the block. NULL if it is past a limit, or without memory. The body is not described. */
MUST_CHECK struct http_head *h2_block_finish(struct h2_block *block);
void h2_block_release(struct h2_block *block);

/* Sets `body` and `length`. `last` says that the head's frame ended the stream. */
void h2_describe_body(struct http_head *head, bool last, bool answers_head);

/* A block to be sent. It points into itself and into the head that it was made from. */
struct h2_list {
    nghttp2_nv *items;
    size_t count;
    char status[8];
    char length[24];
};

/* For a request, a response or trailers. Only a request uses `scheme`. False without memory. */
MUST_CHECK bool h2_list_make(struct h2_list *list, const struct http_head *head,
                             enum scheme scheme);
void h2_list_release(struct h2_list *list);
