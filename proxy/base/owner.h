/*
 * Root working on another user's home. It touches that home's files as their owner, so that what it
 * creates is the owner's, and a link that the owner planted leads nowhere new.
 */
#pragma once

#include <sys/types.h>

#include "tokenizer/base/error.h"

struct owner {
    uid_t user;
    gid_t group;
};

/* What to go back to. */
struct guise {
    bool worn;
    struct owner before;
};

MUST_CHECK bool owner_find(const char *path, struct owner *owner, struct error *error);

/* For this thread, and for access to files alone. It does nothing unless the process is root's. */
MUST_CHECK struct guise owner_enter(struct owner owner);
/* Keeps errno; fits SCOPED. */
void owner_leave(struct guise *guise);

/* Until the end of the block. */
#define ACT_AS_OWNER(owner) \
    SCOPED(owner_leave) __attribute__((unused)) struct guise guise = owner_enter(owner)

/* Whose files this thread makes. */
uid_t owner_acting_user(void);
