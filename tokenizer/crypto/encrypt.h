/*
 * Sealing at rest: AES-256-GCM under the master key, bound to the record that holds the result.
 *
 * Key rotation and restoring find sealed values by their own mark, in any record of any table. A
 * new kind of value needs no code there, if its text is stored as it is: as a whole record, or
 * between bytes that are not base64, as in a JSON string.
 */
#pragma once

#include "tokenizer/base/buffer.h"
#include "tokenizer/secret.h"

struct master_key;

/* Appends a new random key, in the form that master_key_parse reads: a line of 64 hex digits. */
MUST_CHECK bool master_key_generate(struct buffer *text);
/* Ignores a byte order mark and white space around the digits. NULL if `text` is no key. */
MUST_CHECK struct master_key *master_key_parse(struct slice text);
/*
 * `key` takes over `successor`, and from now on seals with it, and opens with either. Other threads
 * may be using `key`, but only one at a time may call this.
 */
void master_key_succeed(struct master_key *key, struct master_key **successor);
/* Wipes the key, and sets the pointer to NULL; fits SCOPED. */
void master_key_free(struct master_key **key);

/* Appends the sealed value as base64 text. `binding` names its place, as in "secret:NAME". */
MUST_CHECK bool seal_secret(const struct master_key *key, struct slice binding,
                            const struct secret *value, struct buffer *sealed);
/* NULL if the key or the binding is another, or the text was changed. */
MUST_CHECK struct secret *seal_open(const struct master_key *key, struct slice binding,
                                    struct slice sealed);

struct renewal {
    const struct master_key *from, *to;
    /* One a line: what a value of the first layout, which does not say, might be bound to. */
    struct slice first_bindings;
};

/* Appends `record`, with every value in it that `from` opens sealed anew under `to`. */
MUST_CHECK bool seal_renew_all(const struct renewal *renewal, struct slice record,
                               struct buffer *out);
