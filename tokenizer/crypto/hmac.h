/* Digests and HMAC (RFC 2104) of whole values. Each function appends the raw bytes to `out`. */
#pragma once

#include "tokenizer/base/buffer.h"

enum hash {
    HASH_SHA1,
    HASH_SHA256,
    HASH_SHA384,
    HASH_SHA512,
};

enum {
    HASH_SIZE_MAX = 64
};

/* `sha256` and its like. */
MUST_CHECK bool hash_parse(struct slice name, enum hash *hash);

/* Like any append, these set `out->failed` if they fail. */
void hash_append(struct buffer *out, enum hash hash, struct slice message);
void hmac_append(struct buffer *out, enum hash hash, struct slice key, struct slice message);
