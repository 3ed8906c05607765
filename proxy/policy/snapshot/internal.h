/* The inside of a snapshot, which edit.c fills and snapshot.c reads. */
#pragma once

#include "proxy/policy/snapshot/guard_set.h"
#include "proxy/policy/snapshot/index.h"
#include "proxy/policy/snapshot/snapshot.h"

/* The scopes of keyless agents, and of issuers' agents, in BY_SOURCE. */
#define SCOPE_KEYLESS SLICE("keyless")
#define SCOPE_ISSUED SLICE("issued")

/* The first have a record type's id, and keep each record of that type alive under its name. */
enum snapshot_index {
    GRANTS_BY_AGENT = RECORD_SNAPSHOT_TYPES, /* struct grant_table, which it keeps alive */
    /* A rule or a capture is in the scope of its agent, or in none if it is for all. */
    RULES_BY_AGENT,   /* struct rule, with an empty key */
    RULES_BY_HOST,    /* struct entry: under its host, its wildcard's parent, or for `*` nothing */
    CAPTURES_BY_HOST, /* struct capture */
    /* These are of struct credential. */
    SECRETS_BY_HOLDER, /* those that were captured, with those of one capture side by side */
    SECRETS_BY_TAIL,   /* the placeholder's last PLACEHOLDER_LENGTH_MIN bytes */
    SECRETS_BY_HEADER_SLOT,
    SECRETS_BY_TOKEN_HOST,
    SECRETS_BY_RETURN, /* the key is the start of the note */
    AGENTS_BY_SOURCE,  /* struct agent, under the bytes of each struct cidr */
    INDEX_COUNT,
};

/*
 * Where one agent's secrets go. It names the secrets and does not point to them, so that it need
 * not be made again when one gets a new value or token, however many agents hold that one.
 */
struct grant_table {
    atomic_size_t references;
    const struct agent *agent; /* which it keeps alive, for the names */
    size_t count;
    struct granted_host {
        uint32_t hash;   /* of the key that RULES_BY_HOST would use; they are sorted by it */
        uint32_t secret; /* in the agent's `secrets` */
        uint32_t entry;  /* of that secret */
    } hosts[];
};

struct snapshot {
    atomic_size_t references;
    uint64_t generation;
    const struct overlay *overlay;
    /* The overlay's agent as it is stored, or NULL. The indexes have it as the overlay alters it.
     */
    const struct compiled *overlaid;
    struct guard_set *guarded;
    struct index indexes[INDEX_COUNT];
    /* How many records have each feature, and how many ranges of --from have each length. */
    size_t features[FEATURE_COUNT];
    uint32_t range_lengths[CIDR_BITS + 1];
};
