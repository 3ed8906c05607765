/* A name that a client looked up: who asked, whether it matters, and its audit record. */
#pragma once

#include "proxy/audit/writer.h"
#include "proxy/policy/snapshot/snapshot.h"
#include "tokenizer/scan/scan.h"

struct lookup {
    struct endpoint peer;
    const char *listener_agent; /* as in `struct client` */
    const char *name;           /* in the case that it was sent in; any bytes; at most 253 */
    const char *type;
};

/*
 * Whether the client is an agent. Nothing else shows in the result, so that an answer cannot
 * confirm a guess at a secret. Records an unknown client, a name that is not allowed, and a secret.
 */
bool lookup_judge(const struct lookup *lookup, const struct snapshot *snapshot,
                  struct audit_writer *audit);

/* Makes a name fit for a record. */
void lookup_mask_host(const struct scan_rules *rules, struct host *host);
