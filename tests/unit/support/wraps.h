/* Puts bytes into containers, choosing at random among the ways in which producers write each. */
#pragma once

#include "tokenizer/base/buffer.h"

enum wrap {
    WRAP_GZIP,
    WRAP_ZSTD,
    WRAP_ZIP,
    WRAP_TAR,
    WRAP_GIT,
    WRAP_BASE64, /* inside JSON; `content` must be a container */
    WRAP_MULTIPART,
};

/* Replaces `content` by a container that holds it. */
void wraps_apply(enum wrap wrap, struct buffer *content);

/* Appends one stream; `window` is zlib's, and so selects the wrapper. */
void wraps_deflate(struct buffer *out, struct slice bytes, int window, int level);
void wraps_zstd(struct buffer *out, struct slice bytes);
