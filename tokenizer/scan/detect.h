/*
 * Credentials that nobody registered, known by their shape alone: private key blocks and vendors'
 * tokens. Nothing is remembered from one text to the next.
 */
#pragma once

#include "tokenizer/scan/scan.h"

enum {
    /* A credential is judged by at most this many bytes, so windows must overlap by as many. */
    DETECT_REACH = 480
};

/* A text, or a window on a stream. What an open side may have cut is left to another window. */
struct detect_window {
    struct slice text;
    bool open_start, open_end;
    bool is_lowered; /* a host name, which has lost its case */
};

/*
 * Reports each kind of credential in the window, unless it is a registered secret or a placeholder.
 * True if there is one and the rules refuse it.
 */
MUST_CHECK bool detect_refuses(const struct scan_rules *rules, struct detect_window window);

/* Overwrites what follows the prefix of each token, placeholders aside. */
void detect_mask(const struct scan_rules *rules, char *text, size_t length);
