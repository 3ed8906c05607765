/* Sealing at rest: AES-256-GCM under the master key, bound to the record that holds the result. */
#pragma once

#include "tokenizer/base/buffer.h"
#include "tokenizer/secret.h"

struct master_key;

/* Appends a new random key, in the form that master_key_parse reads: a line of 64 hex digits. */
MUST_CHECK bool master_key_generate(struct buffer *text);
/* Ignores a byte order mark and white space around the digits. NULL if `text` is no key. */
MUST_CHECK struct master_key *master_key_parse(struct slice text);
/* Wipes the key, and sets the pointer to NULL; fits SCOPED. */
void master_key_free(struct master_key **key);

/* Appends the sealed value as base64 text. `binding` names its place, as in "secret:NAME". */
MUST_CHECK bool seal_secret(const struct master_key *key, struct slice binding,
                            const struct secret *value, struct buffer *sealed);
/* NULL if the key or the binding is another, or the text was changed. */
MUST_CHECK struct secret *seal_open(const struct master_key *key, struct slice binding,
                                    struct slice sealed);
