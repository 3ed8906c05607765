/*
 * Which values the leak guard looks for. It is one list for all agents: every secret with its old
 * values, the tokens that were minted or captured, and the agents' keys.
 */
#pragma once

#include "proxy/policy/snapshot/snapshot.h"
#include "tokenizer/scan/scan.h"

/*
 * For masking a text that goes into the log or to a person: all of the list, however short, and
 * credentials that nobody registered. The rules point into the snapshot.
 */
struct scan_rules guarded_in_records(const struct snapshot *snapshot);

/* These are for snapshot.c, once the keys and the tokens are open. */
MUST_CHECK bool guarded_build(struct snapshot *snapshot, struct error *error);
void guarded_release(struct snapshot *snapshot);
