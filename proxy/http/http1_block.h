/*
 * Finds the end of a head or of trailers, and checks their lines before llhttp sees them: llhttp 8
 * takes bare LFs, folded lines and empty names, and no version limits anything.
 */
#pragma once

#include "proxy/http/channel.h"

enum http1_block_kind {
    HTTP1_REQUEST,
    HTTP1_RESPONSE,
    HTTP1_TRAILERS,
};

/* Starts as zeroes. */
struct http1_block {
    size_t searched; /* for the end of the current line */
    size_t length;   /* of the whole lines so far */
    size_t field_count;
};

/*
 * `input` starts where the block does, and is longer on each call. Gives CHANNEL_NOTHING,
 * CHANNEL_FAILED, or CHANNEL_HEAD with no head once `length` covers the blank line.
 */
struct channel_event http1_block_measure(struct http1_block *block, enum http1_block_kind kind,
                                         struct slice input);
