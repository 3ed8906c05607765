/* The heads of all chains at one moment, signed, to be kept away from the log. */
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
