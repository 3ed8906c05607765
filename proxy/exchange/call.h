/* One call to a model, be it a request or a turn on a WebSocket: what it costs, and its record. */
#pragma once

#include "proxy/action/inspection.h"
#include "proxy/action/model_answer.h"
#include "proxy/audit/record.h"
#include "proxy/exchange/charge.h"
#include "tokenizer/scan/scan.h"

/* Start it as {0}. */
struct call_outcome {
    struct model_answer answer;
    enum {
        CALL_UNSENT,   /* the provider never had all of it */
        CALL_CUT,      /* or is still under way */
        CALL_ANSWERED, /* to the end */
        CALL_REJECTED,
    } end;
};

/* What to count while the call is in flight. */
struct charge_order call_order(const struct model_call *call);
/* What to count once it is over: its usage, or where that is not known an estimate. */
uint64_t call_cost(const struct model_call *call, const struct call_outcome *outcome);

/* A call's part of a record, and what that points to. */
struct call_draft {
    struct audit_call record;
    struct audit_step steps[MODEL_STEPS_MAX];
};

/* Masks the steps in place. The draft borrows from the outcome. */
void call_describe(const struct model_call *call, struct call_outcome *outcome,
                   const struct scan_rules *masks, bool with_arguments, struct call_draft *draft);
