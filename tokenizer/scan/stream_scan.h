/*
 * Scanning a stream of plain bytes. Each piece is scanned together with the end of those before
 * it, so no split hides a secret. What is held back depends on the stream alone. If the start of a
 * secret were held longer than other text, an agent could guess the secret a byte at a time.
 */
#pragma once

#include "tokenizer/scan/guard.h"

enum {
    STREAM_SCAN_PIECE_MAX = 32 * 1024,
    STREAM_SCAN_HOLD_MAX = 1024,
    /* Released bytes that are scanned again: the longest core, with every byte escaped, fits. */
    STREAM_SCAN_CONTEXT = 512,
};

struct stream_scan {
    const struct scan_rules *rules;
    bool masks;         /* or else a secret stops the stream */
    struct buffer tail; /* the context, then the held bytes, as they came */
    size_t held;
    uint64_t released;
    struct watch unfinished; /* copies of the shared values that the tail holds a block of */
};

struct stream_scan stream_scan_make(const struct scan_rules *rules, bool masks);
void stream_scan_release(struct stream_scan *stream);

/*
 * Appends what is released to `output`, unless that is NULL. A piece is at most
 * STREAM_SCAN_PIECE_MAX long, but the only piece of a stream may have any length. If a scan that
 * does not mask gives SCAN_SECRET, or if any gives SCAN_FAILED, it has appended nothing and takes
 * no more.
 */
MUST_CHECK enum scan_result stream_scan_feed(struct stream_scan *stream, struct slice piece,
                                             enum guard_edge edge, struct buffer *output);
