/*
 * When root works on another user's home, it touches the files there as their owner. What it
 * creates then belongs to the owner, and a symbolic link that the owner planted leads nowhere that
 * the owner could not already reach.
 */
#pragma once

#include <sys/types.h>

#include "tokenizer/base/error.h"

struct owner {
    uid_t user;
    gid_t group;
};

/* What to go back to. */
struct owner_scope {
    bool switched;
    struct owner before;
};

MUST_CHECK bool owner_find(const char *path, struct owner *owner, struct error *error);

/* For this thread, and for access to files alone. It does nothing unless the process is root's. */
MUST_CHECK struct owner_scope owner_enter(struct owner owner);
/* Keeps errno; fits SCOPED. */
void owner_leave(struct owner_scope *scope);

/* Until the end of the block. */
#define ACT_AS_OWNER(owner) \
    SCOPED(owner_leave) __attribute__((unused)) struct owner_scope owner_scope = owner_enter(owner)

/* Whose files this thread makes. */
uid_t owner_acting_user(void);
