/* The inside of a snapshot, and the look-ups that decisions are made with. For this folder only. */
#pragma once

#include <stdatomic.h>

#include "proxy/policy/kind/kind.h"
#include "proxy/policy/model/cidr.h"
#include "proxy/policy/snapshot/index.h"
#include "proxy/policy/snapshot/snapshot.h"
#include "tokenizer/swap/slot.h"

/* A rule, or one destination of a secret. */
struct entry {
    struct pattern pattern;
    const struct rule_record *rule; /* exactly one of these two is set */
    const struct credential *credential;
    bool is_companion; /* of the secret, which does not go there */
    bool is_implied;   /* see rule_record_implied */
};

/* A secret, ready for use. */
struct credential {
    const struct secret_record *record;
    struct kind_key key;
    struct old_keys old;
    struct slice placeholder;
    struct entry *entries; /* one for each of the record's hosts, then of its companions */
    size_t entry_count;
    const struct slot *slots;
    size_t slot_count;
    struct slot *named_slots; /* what `slots` points to, unless those are the defaults */
    struct minting_list minting;
    /* Of a captured one. */
    const struct credential *next_captured;
    bool stands_for_capture;
};

struct agent {
    const struct agent_record *record;
    struct secret *key;
    char key_name[sizeof AGENT_KEY_PREFIX + RECORD_NAME_LENGTH_MAX]; /* in findings */
    struct cidr *sources;              /* one for each of the record's */
    const struct credential *captured; /* the first of a list */

    const char *login_holder; /* see overlay.h; NULL for most */
};

struct capture {
    const struct capture_record *record;
    struct pattern pattern;
};

struct keyless_range {
    struct cidr range;
    const struct agent *agent;
};

struct snapshot {
    atomic_size_t references;
    uint64_t generation;
    const struct overlay *overlay; /* may be NULL */

    struct secret_records secret_records;
    struct agent_records agent_records;
    struct rule_records rule_records;
    struct capture_records capture_records;
    /* Parallel to the records. */
    struct credential *credentials;
    struct agent *agents;
    struct capture *captures;
    struct entry *rules; /* for each record its own, then those that it implies */
    size_t rule_count;

    struct matcher *matcher, *short_matcher; /* see guarded.h */
    struct tokens *tokens;                   /* see tokens.h */
    size_t token_count;
    struct index agents_by_name;
    struct index credentials_by_name; /* in an agent's scope, those that it is granted */
    struct index credentials_by_tail; /* the placeholder's last PLACEHOLDER_LENGTH_MIN bytes */
    struct index entries_by_host;     /* in an agent's scope, or in none if for all */
    struct index header_slots;        /* the names that any secret has as a slot */
    struct index captures_by_host;
    struct index returns_by_host; /* see returns.h */
    bool has_target_slots;
    bool has_unasked_joins;
    bool has_requirements;
    struct keyless_range *keyless; /* in rising order, and apart */
    size_t keyless_count;
};

/* Builds the indexes of a snapshot whose credentials, agents and rules are ready. */
MUST_CHECK bool tables_build(struct snapshot *snapshot, struct error *error);
void tables_release(struct snapshot *snapshot);

/*
 * Visits each rule and grant of the agent that covers the scheme, the host and the port. With port
 * 0, the host alone counts.
 */
typedef void entry_visitor(void *context, const struct entry *entry);
void tables_visit_entries(const struct snapshot *snapshot, const struct agent *agent,
                          const struct destination *destination, entry_visitor *visit,
                          void *context);

/* The secret of that name if the agent is granted it, else NULL. */
const struct credential *tables_grant(const struct snapshot *snapshot, const struct agent *agent,
                                      const char *name);

/* Finds the first placeholder in `rest`, and leaves `rest` just after it. NULL if there is none. */
const struct credential *tables_next_placeholder(const struct snapshot *snapshot,
                                                 struct slice *rest);

/* The keyless agent at that address, or NULL. */
const struct agent *tables_keyless_agent(const struct snapshot *snapshot, const struct ip *ip);

/* NULL stands for a client whose listener vouches for it. */
bool agent_may_come_from(const struct agent *agent, const struct ip *ip);
