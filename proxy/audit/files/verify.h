/*
 * Checks every chain against its hashes, its signatures, the store and any checkpoints. Writers may
 * be at work. Whoever has the whole home can cut or rewrite the log and sign it again, so only a
 * checkpoint that is kept elsewhere shows that: it holds the heads of all chains at one moment.
 */
#pragma once

#include "proxy/audit/files/catalog.h"

enum {
    AUDIT_CHECKPOINTS_SIZE_MAX = 16 << 20
};

struct audit_checkpoints {
    char key[AUDIT_KEY_DIGITS + 1];
    struct audit_catalog heads; /* in order of chain, then of `head.seq` */
};

/* Appends one line of JSON. */
MUST_CHECK bool audit_checkpoint_make(const struct home *home, struct buffer *out,
                                      struct error *error);
/* One or more, all signed by the key that they name. Start from zeros, and always release. */
MUST_CHECK bool audit_checkpoints_parse(struct audit_checkpoints *checkpoints, struct slice text,
                                        struct error *error);
void audit_checkpoints_release(struct audit_checkpoints *checkpoints);

struct audit_remark {
    bool is_problem; /* else a note, on what cannot be known or does no harm */
    const char *file;
    uint64_t line; /* from 1, or 0 for the file as a whole */
    const char *text;
    struct slice id; /* as that line has it, or empty */
};

/* The remark is borrowed for the call. */
typedef void audit_remark_sink(void *context, const struct audit_remark *remark);

struct audit_totals {
    uint64_t chains, files, lines;
    uint64_t unsigned_lines; /* at the ends of chains */
    uint64_t problems;
};

struct audit_inspection {
    /* Without a home, the folder is checked with the public key alone. */
    const struct home *home;
    const char *folder;
    const char *public_key; /* in hex; may be NULL with a home or checkpoints */

    const struct audit_checkpoints *checkpoints; /* may be NULL */
    audit_remark_sink *sink;
    void *context;
    struct audit_progress progress;
};

/* False only if the check could not be made. The log is intact if it found no problems. */
MUST_CHECK bool audit_inspect(const struct audit_inspection *inspection,
                              struct audit_totals *totals, struct error *error);
/* The same for a home, with nothing else. */
MUST_CHECK bool audit_verify(const struct home *home, audit_remark_sink *sink, void *context,
                             struct audit_totals *totals, struct error *error);
