/* One request to a token endpoint: recorded, dialled like any other, and read whole. */
#pragma once

#include "proxy/audit/writer.h"
#include "proxy/ipc/request.h"
#include "proxy/origin/pool.h"

/* All of it must outlive the call. */
struct token_call_setup {
    struct pool *pool;
    struct audit_writer *audit;
    const char *agent; /* whose request was the occasion */
    struct task *owner;
};

struct token_call;

/* For a renewal that is needed, and outlives the call. NULL, with the renewal's problem set. */
MUST_CHECK struct token_call *token_call_start(const struct token_call_setup *setup,
                                               struct ipc_renewal *renewal);
/* True once the renewal has its token or its problem, which takes a bounded time. */
MUST_CHECK bool token_call_advance(struct token_call *call);
/* Ends the record. */
void token_call_free(struct token_call **call);
