/*
 * The token authentication of container registries. A registry's 401 names a *realm*, which gives
 * tokens for the secret. The secret's record notes each as `REGISTRY REALM`: an origin and a URL
 * with no query. A note opens nothing, since the secret still goes only to its destinations.
 */
#pragma once

#include "proxy/policy/snapshot/snapshot.h"
#include "tokenizer/base/buffer.h"

enum {
    REALMS_PER_SECRET_MAX = 64,
    REALM_NOTE_MAX = 1024,
};

struct decision;
struct policy_request;

/* A request that carries a secret to a realm; else all zero. */
struct realm_call {
    const struct credential *credential;
    struct slice named; /* the realm; empty if no 401 has named one, and the answer must tell */
};

/* Appends the note that a 401 to this request gives rise to. False if it is no registry's. */
MUST_CHECK bool realms_read_challenge(const struct policy_request *request, struct slice challenges,
                                      bool claims_registry, struct buffer *note);
/* Adds `NAME NOTE` for each of the agent's secrets for that destination that lacks the note. */
void realms_list_new_notes(const struct snapshot *snapshot, const struct agent *agent,
                           const struct destination *registry, const char *note,
                           struct text_list *lines);

/* Appends the placeholder for a token that the call brought. */
MUST_CHECK bool realms_wrap(struct realm_call call, const struct agent *agent,
                            const struct destination *destination, const struct secret *token,
                            struct buffer *out);
/*
 * Where an allowed request has such a placeholder, makes the decision swap in its token, or refuse
 * the request. The decision borrows `*token`, which the caller frees.
 */
void realms_unwrap(const struct snapshot *snapshot, const struct agent *agent,
                   const struct policy_request *request, struct decision *decision,
                   struct secret **token);
