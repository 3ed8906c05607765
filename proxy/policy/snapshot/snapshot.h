/*
 * All policy at one moment, indexed, with the secrets' plaintext. It never changes, so threads may
 * share it. Whatever comes from a snapshot lives as long as a reference to it is held.
 */
#pragma once

#include "proxy/policy/model/agent_record.h"
#include "proxy/policy/model/capture_record.h"
#include "proxy/policy/model/rule_record.h"
#include "proxy/policy/model/secret_record.h"
#include "proxy/policy/snapshot/overlay.h"
#include "proxy/store/home.h"
#include "tokenizer/scan/matcher.h"

struct snapshot;
struct agent;

/* With one reference. This thread must hold no transaction. Any damaged record fails the load. */
MUST_CHECK struct snapshot *snapshot_load(const struct home *home, struct error *error);
/* The same with an overlay, which may be NULL and must outlive the snapshot. */
MUST_CHECK struct snapshot *snapshot_load_with(const struct home *home,
                                               const struct overlay *overlay, struct error *error);
/* The same, of what a transaction sees, though it be never committed. */
MUST_CHECK struct snapshot *snapshot_preview(struct store_txn *txn, const struct master_key *key,
                                             struct error *error);
struct snapshot *snapshot_retain(struct snapshot *snapshot);
/* Drops a reference and sets the pointer to NULL. Accepts NULL; fits SCOPED. */
void snapshot_release(struct snapshot **snapshot);
/* Whether anyone else holds a reference. */
bool snapshot_is_shared(const struct snapshot *snapshot);

/* The store_generation that it was loaded from. */
uint64_t snapshot_generation(const struct snapshot *snapshot);
/* Every value that is guarded: see guarded.h. */
const struct matcher *snapshot_matcher(const struct snapshot *snapshot);
/* The private parts of those that are too short to guard, for masking records. NULL if none is. */
const struct matcher *snapshot_short_matcher(const struct snapshot *snapshot);

/* NULL if there is none. */
const struct agent *snapshot_agent(const struct snapshot *snapshot, struct slice name);
const struct secret_record *snapshot_secret(const struct snapshot *snapshot, struct slice name);
/* Of a static secret only. */
const struct secret *snapshot_secret_value(const struct snapshot *snapshot, struct slice name);

/* In order of name. */
const struct secret_records *snapshot_secrets(const struct snapshot *snapshot);
/* All rules, oldest first. Those whose `agent` is NULL or an agent's name apply to that agent. */
const struct rule_records *snapshot_rules(const struct snapshot *snapshot);

/* Each name in the record's `secrets` is one that snapshot_secret finds. */
const struct agent_record *agent_record_of(const struct agent *agent);
const char *agent_name(const struct agent *agent);
const struct secret *agent_key(const struct agent *agent);
/* The name under which the logins of its preset are stored, or NULL. */
const char *agent_login_holder(const struct agent *agent);
