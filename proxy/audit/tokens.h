/* The tokens of calls to models, added up and put into words. */
#pragma once

#include "proxy/audit/json.h"
#include "proxy/audit/record.h"

/* Start it as {0}. */
struct token_sum {
    uint64_t calls;
    struct usage usage; /* as providers reported it */
    /* Of the calls whose report was missing or not final. What they did report is in `usage` too.
     */
    uint64_t estimated_calls, estimated_tokens;
};

void token_sum_add(struct token_sum *sum, const struct token_sum *more);
void token_sum_add_call(struct token_sum *sum, const struct audit_call *call);
/* Of a record from the reader. False, with nothing added, unless that is of a call to a model. */
bool token_sum_add_record(struct token_sum *sum, const cJSON *record);

/* As "1,204 in, 86 out, 18,432 cache read". */
void token_sum_describe(const struct token_sum *sum, struct buffer *out);
