/*
 * What a restore would lose: whatever the home holds and the backup lacks or has otherwise. What
 * counts of a record is what a policy file has, its pause, its placeholder and its credentials.
 * The rest is the proxy's own bookkeeping, such as an access token, and is no loss.
 */
#pragma once

#include "proxy/store/backup.h"
#include "tokenizer/base/text_list.h"

/* Each item is a phrase for the operator. Start it as {0}. */
struct comparison {
    struct text_list lost;
    struct text_list revived; /* what only the backup has */
};

void comparison_release(struct comparison *comparison);

/*
 * Replaces the store's records as backup_load does, and adds the difference to `comparison`. A
 * record that differs only in its bookkeeping stays as it is. Abort `txn` to change nothing.
 */
MUST_CHECK bool backup_load_and_compare(struct store_txn *txn, const struct backup *loaded,
                                        struct comparison *comparison, struct error *error);
