/*
 * Keyed hashes of pieces of a value or a placeholder. The store files each record under them, so
 * that a command can find the few records which a text might give away, and open only those. A
 * shared fingerprint makes a record a candidate and proves nothing: the caller then checks it.
 *
 * Each function appends fingerprints of FINGERPRINT_SIZE bytes to `out`, none twice, and
 * sets `failed` there if it lacks memory. Without the key they tell nothing of what was hashed.
 */
#pragma once

#include "tokenizer/secret.h"

enum {
    FINGERPRINT_SIZE = 8,
    FINGERPRINT_KEY_SIZE = 16,
};

struct fingerprint_key {
    unsigned char bytes[FINGERPRINT_KEY_SIZE];
};

/*
 * What a record is filed under: about one for each six bytes of the value's private parts, and one
 * for each five bytes of the placeholder. Placeholders share their start, so some of their
 * fingerprints have thousands of records, but no query below asks for those by the start alone.
 */
void fingerprints_of_value(const struct fingerprint_key *key, const struct secret *value,
                           struct buffer *out);
void fingerprints_of_placeholder(const struct fingerprint_key *key, struct slice placeholder,
                                 struct buffer *out);

/*
 * Has one of fingerprints_of_value for each value that scan_text or scan_mask, with a matcher of
 * any scope, would find in `text`, or that placeholder_reveals would. That holds under
 * `ignores_case` too, except for base64 that has lost its case, which cannot be decoded.
 */
void fingerprints_for_text(const struct fingerprint_key *key, struct slice text,
                           struct buffer *out);
/*
 * Has one of fingerprints_of_placeholder for each placeholder that equals `value`, and if the value
 * is guardable, for each that reveals it.
 */
void fingerprints_for_value(const struct fingerprint_key *key, const struct secret *value,
                            struct buffer *out);
/* The same for each placeholder that holds this one, or that this one holds. */
void fingerprints_for_placeholder(const struct fingerprint_key *key, struct slice placeholder,
                                  struct buffer *out);
