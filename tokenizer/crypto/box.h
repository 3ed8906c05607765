/* libsodium's sealed boxes, in base64. The seal key makes one; only the open key reads it. */
#pragma once

#include "tokenizer/base/buffer.h"

enum {
    BOX_KEY_SIZE = 32
};

struct seal_key {
    unsigned char bytes[BOX_KEY_SIZE];
};

struct open_key;

/* Both keys are written as 64 hex digits. The first two give NULL or false for any other text. */
MUST_CHECK struct open_key *open_key_parse(struct slice hex);
MUST_CHECK bool seal_key_parse(struct slice hex, struct seal_key *key);
MUST_CHECK bool open_key_generate(struct buffer *hex);
/* As open_key_parse reads it, for the process that is to use it. */
void open_key_append(struct buffer *hex, const struct open_key *key);
const struct seal_key *open_key_seal_key(const struct open_key *key);
/* Wipes it and sets the pointer to NULL; fits SCOPED. */
void open_key_free(struct open_key **key);

/* Each appends to `out`. */
MUST_CHECK bool box_seal(struct buffer *out, const struct seal_key *key, struct slice content);
/* Returns NULL, or in static words what is wrong with the box. */
MUST_CHECK const char *box_open(struct buffer *out, const struct open_key *key, struct slice box);
