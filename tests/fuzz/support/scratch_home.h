/* A home under $TMPDIR, which run.py makes and removes. */
#pragma once

#include "proxy/policy/model/secret_record.h"
#include "proxy/store/home.h"

/* Made by the first call. */
struct home *scratch_home(void);
/* Closes and removes it. The next call then makes another. */
void scratch_home_discard(void);

/* Gives the record a uid that follows from its name, so that inputs can refer to it. */
void scratch_fix_uid(struct record *record);

/* Lists are separated by spaces. The placeholder is the bait "placeholder of NAME". */
struct scratch_secret {
    const char *name, *kind, *options, *hosts, *slots;
    const char *value; /* NULL: the bait of its name */
    const char *rate, *token_budget, *actions;
    int64_t uses;
};

/* Adds the secrets, and the agent "bot", which is granted them all. */
void scratch_add_secrets(struct store_txn *txn, const struct scratch_secret *secrets, size_t count);
void scratch_allow(struct store_txn *txn, const char *pattern, bool mask_leaks);
