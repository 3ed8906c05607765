/*
 * All policy at one moment, indexed, with the secrets' plaintext. It never changes, so threads may
 * share it. The next one is made by an edit (edit.h), and shares all that did not change.
 *
 * Whatever comes from a snapshot lives as long as a reference to the snapshot, or to the record
 * that it is a part of. Whoever waits for long, as a stream does, keeps records and lets the
 * snapshot go.
 */
#pragma once

#include "proxy/policy/snapshot/compiled.h"
#include "proxy/policy/snapshot/overlay.h"
#include "tokenizer/scan/scan.h"

struct snapshot;

struct snapshot *snapshot_retain(struct snapshot *snapshot);
/* Drops a reference and sets the pointer to NULL. Accepts NULL; fits SCOPED. */
void snapshot_release(struct snapshot **snapshot);
/* Whether anyone else holds a reference. */
bool snapshot_is_shared(const struct snapshot *snapshot);

/* The store_generation that it was loaded from. */
uint64_t snapshot_generation(const struct snapshot *snapshot);
/* May be NULL. */
const struct overlay *snapshot_overlay(const struct snapshot *snapshot);

/* Every value that is guarded: see guard_set.h. */
const struct matcher *snapshot_matcher(const struct snapshot *snapshot);
/* The private parts of those that are too short to guard, for masking records. NULL if none is. */
const struct matcher *snapshot_short_matcher(const struct snapshot *snapshot);
/*
 * For masking a text that goes into the log or to a person: all that is guarded, however short, and
 * credentials that nobody registered. The rules point into the snapshot.
 */
struct scan_rules guarded_in_records(const struct snapshot *snapshot);

/* By name. Each is NULL if there is none. */
const struct agent *snapshot_agent(const struct snapshot *snapshot, struct slice name);
const struct credential *snapshot_credential(const struct snapshot *snapshot, struct slice name);
const struct secret_record *snapshot_secret(const struct snapshot *snapshot, struct slice name);
/* Of a static secret only. */
const struct secret *snapshot_secret_value(const struct snapshot *snapshot, struct slice name);
/* The secret of that name if the agent holds it. */
const struct credential *snapshot_grant(const struct snapshot *snapshot, const struct agent *agent,
                                        const char *name);

/* In no order. */
void snapshot_each_secret(const struct snapshot *snapshot,
                          void (*visit)(void *context, const struct secret_record *secret),
                          void *context);
/* The rules that apply to the agent, oldest first. */
void snapshot_each_rule(const struct snapshot *snapshot, const struct agent *agent,
                        void (*visit)(void *context, const struct rule_record *rule),
                        void *context);

/*
 * Visits each rule and grant of the agent that covers the scheme, the host and the port. With port
 * 0, the host alone counts. Of the secrets that differ only in name, value, expiry and limits, the
 * longest-lived stands for all, so a thousand keys for one API cost a request no more than one
 * does.
 */
typedef void entry_visitor(void *context, const struct entry *entry);
void snapshot_visit_entries(const struct snapshot *snapshot, const struct agent *agent,
                            const struct destination *destination, entry_visitor *visit,
                            void *context);
/* The same for the secrets that were captured for the agent, of which one stands for its capture.
 */
void snapshot_visit_captured(const struct snapshot *snapshot, const struct agent *agent,
                             const struct destination *destination, entry_visitor *visit,
                             void *context);

/* Each of these returns the next after `after`, or with NULL the first; and NULL past the last. */
struct index_entry;
/* The agent's captures on a host: first its own, then its preset's, then those for all agents. */
const struct capture *snapshot_next_capture(const struct snapshot *snapshot,
                                            const struct agent *agent, const struct host *host,
                                            const struct index_entry **after);
/* The agent's secrets whose token endpoint is on a host. */
const struct credential *snapshot_next_minter(const struct snapshot *snapshot,
                                              const struct agent *agent, const struct host *host,
                                              const struct index_entry **after);
/* The notes of returned_by.h on a host. `*note` is the start of the one that was found. */
const struct secret_record *snapshot_next_return(const struct snapshot *snapshot, struct slice host,
                                                 const struct index_entry **after,
                                                 const char **note);

/* Finds the first placeholder in `rest`, and leaves `rest` just after it. NULL if there is none. */
const struct credential *snapshot_next_placeholder(const struct snapshot *snapshot,
                                                   struct slice *rest);
/* Whether some secret names this header as a slot. */
bool snapshot_has_header_slot(const struct snapshot *snapshot, struct slice name);

/* What a decision can skip if no record has it. */
enum snapshot_feature {
    FEATURE_TARGET_SLOT, /* a slot in the path or the query */
    FEATURE_UNASKED_INJECTION,
    FEATURE_BODY_RULE,   /* --require-json */
    FEATURE_ACTION_RULE, /* --action on a rule or a secret, or --tokens on a secret */
    FEATURE_RETURN,      /* a note of returned_by.h */
    FEATURE_COUNT,
};

bool snapshot_has(const struct snapshot *snapshot, enum snapshot_feature feature);

/* An address at some time. An agent that has expired by then has given its addresses up. */
struct source {
    const struct ip *ip;
    int64_t now_ms; /* 0 to find the expired ones too */
};

/* The keyless agent at that address, or NULL. */
const struct agent *snapshot_keyless_agent(const struct snapshot *snapshot, struct source source);
/*
 * An agent, other than `but`, whose --from holds the address; or NULL. A keyless one comes first,
 * and then the narrowest range. No issued or enrolled agent that has a key is among them.
 */
const struct agent *snapshot_agent_from(const struct snapshot *snapshot, struct source source,
                                        const struct agent *but);
/* Likewise an issued one whose --from names that very address. */
const struct agent *snapshot_issued_agent_at(const struct snapshot *snapshot, struct source source,
                                             const struct agent *but);
