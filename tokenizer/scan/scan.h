/* Scanning a text that is whole and short: a host name, a target, a field, a log's path. */
#pragma once

#include "tokenizer/scan/finding.h"
#include "tokenizer/scan/watch.h"

/* What becomes of credentials that nobody registered: see detect.h. */
enum credential_policy {
    CREDENTIALS_IGNORED,
    CREDENTIALS_REPORTED,
    CREDENTIALS_REFUSED,
};

/*
 * Told what took a secret's place: at least `length` times `fill`, or with no length the entry's
 * placeholder. It may be told more than once, and borrows the entry for the call. `report` may be
 * NULL.
 */
struct mask_sink {
    void (*report)(void *context, const struct matcher_entry *entry, char fill, size_t length);
    void *context;
};

/* What to look for, and whom to tell. */
struct scan_rules {
    const struct matcher *shared;
    const struct matcher *own; /* may be NULL */
    const struct watch *watch; /* may be NULL */
    /*
     * May be NULL. These values are short enough to guess, so they are reported to the operator and
     * nothing more: a refusal or a mask would tell the agent that a guess was right.
     */
    const struct matcher *short_values;
    /* The same for a stream: where that matcher is kept, as `watch->shared` is. */
    const struct matcher *const *present_short_values;
    const struct watch *unfinished; /* for stream_scan.c: the values that it has begun to mask */
    struct finding_sink sink;
    struct mask_sink masks;
    enum credential_policy credentials;
    bool guards_issued, guards_substitutes; /* see enum value_source */
    bool ignores_case; /* values are also found in another case, at twice the cost */
    bool ignores_old;  /* a value that a rotation has replaced is not looked for */
    bool is_unpacked;  /* the text comes out of a container */
    bool only_reports; /* a stream only reports its secrets, and goes on as if it were clean */
};

enum scan_result {
    SCAN_CLEAN, /* perhaps with placeholders */
    SCAN_SECRET,
    SCAN_FAILED, /* no memory: nothing is known about the text */
};

MUST_CHECK enum scan_result scan_text(const struct scan_rules *rules, struct slice text);

/* The same for the bytes of a secret, which code outside tokenizer/ may not read. */
MUST_CHECK enum scan_result scan_secret(const struct scan_rules *rules,
                                        const struct secret *secret);

/* The quick part of scan_text: false if the text is clean. It reports only what may pass. */
MUST_CHECK bool scan_suspects(const struct scan_rules *rules, struct slice text);

/* Also masks each secret in place. No mask holds a control byte that the text did not. */
MUST_CHECK enum scan_result scan_mask(const struct scan_rules *rules, char *text, size_t length);

/*
 * For a host name, which arrives here in lower case whatever case it was sent in. A credential that
 * the rules refuse counts as a secret.
 */
MUST_CHECK enum scan_result scan_host(const struct scan_rules *rules, struct slice host);
