/* One request to a token endpoint: recorded, dialled like any other, and read whole. */
#pragma once

#include "proxy/audit/writer.h"
#include "proxy/origin/pool.h"
#include "proxy/policy/snapshot/snapshot.h"
#include "proxy/state/renewal_txn.h"

/* All of it must outlive the call. */
struct token_call_setup {
    struct pool *pool;
    struct audit_writer *audit;
    struct snapshot *policy;
    const char *agent; /* whose request was the occasion */
    struct task *owner;
};

struct token_call;

/* For a trade that is ready, and outlives the call. NULL, with the trade's problem set. */
MUST_CHECK struct token_call *token_call_start(const struct token_call_setup *setup,
                                               struct trade *trade);
/* True once the trade has its answer or its problem, which takes a bounded time. */
MUST_CHECK bool token_call_advance(struct token_call *call);
/* Ends the record. */
void token_call_free(struct token_call **call);
