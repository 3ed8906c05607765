/*
 * Replacing a home's policy and CA with a backup's, also where the home is gone.
 *
 * What a restore would lose is whatever the home holds and the backup lacks or has otherwise. What
 * counts of a record is what a policy file has, its pause, its placeholder and its credentials. The
 * rest is the proxy's own bookkeeping, such as an access token, and is no loss.
 */
#pragma once

#include "proxy/admin/admin.h"
#include "proxy/store/backup.h"

/* Fill in the first three, which are borrowed, and release it in any case. */
struct restoration {
    const struct backup *backup;
    const char *home;
    bool is_forced; /* it goes ahead whatever it loses */

    bool is_refused; /* for what it would lose */
    /* Each item is a phrase for the operator. */
    struct text_list lost;
    struct text_list revived; /* what only the backup has */
    struct text_list warnings;
};

void restoration_release(struct restoration *restoration);

MUST_CHECK bool admin_restore(const struct actor *actor, struct restoration *restoration,
                              struct error *error);
