/*
 * Scanning a stream of plain bytes. Each piece is scanned together with the end of those before
 * it, so no split hides a secret. What is held back depends on the stream alone, never on a secret.
 */
#pragma once

#include "tokenizer/scan/guard.h"

enum {
    SIEVE_PIECE_MAX = 32 * 1024,
    SIEVE_HOLD_MAX = 1024,
    /* Released bytes that are scanned again: the longest core, with every byte escaped, fits. */
    SIEVE_CONTEXT = 512,
};

/* What follows a piece. */
enum sieve_edge {
    SIEVE_MORE,    /* another piece, at once: holding back delays nobody, so hold all that may be */
    SIEVE_FLOWING, /* unknown: hold back the trailing run of token characters */
    SIEVE_SILENCE, /* hold nothing back */
    SIEVE_END,     /* hold nothing back, and remember nothing */
};

struct sieve {
    const struct scan_rules *rules;
    bool masks;         /* or else a secret stops the stream */
    struct buffer tail; /* the context, then the held bytes, as they came */
    size_t held;
    bool tail_is_clean;
    uint64_t released;
};

enum sieve_edge sieve_edge_of(enum guard_edge edge);

struct sieve sieve_make(const struct scan_rules *rules, bool masks);
void sieve_release(struct sieve *sieve);

/*
 * Appends what is released to `output`, unless that is NULL. A piece is at most SIEVE_PIECE_MAX
 * long, but the only piece of a stream may have any length. If a sieve that does not mask gives
 * SCAN_SECRET, or if any gives SCAN_FAILED, it has appended nothing and takes no more.
 */
MUST_CHECK enum scan_result sieve_feed(struct sieve *sieve, struct slice piece,
                                       enum sieve_edge edge, struct buffer *output);
