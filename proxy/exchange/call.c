#include "proxy/exchange/call.h"

#include <sys/param.h>

#include "proxy/exchange/internal.h"

enum {
    /* Of a call that states no maximum, and of an answer that ends with no word of its usage. */
    OUTPUT_USUAL = 2048,
    /*
     * The most that a cut call is taken to have written unseen. Coding agents state maxima that
     * they never reach, and their users interrupt them often.
     */
    OUTPUT_UNSEEN_MAX = 16384,
};

static uint64_t output_max_of(const struct model_call *call)
{
    return call->output_max ? call->output_max : OUTPUT_USUAL;
}

struct charge_order call_order(const struct model_call *call)
{
    if (!call->is_call)
        return (struct charge_order){0};
    return (struct charge_order){
        .counts_tokens = true,
        .tokens_held = MIN(call->input + output_max_of(call), USAGE_TOKENS_MAX),
        .tokens_kept =
            MIN(call->input + MIN(output_max_of(call), OUTPUT_UNSEEN_MAX), USAGE_TOKENS_MAX),
    };
}

uint64_t call_cost(const struct model_call *call, const struct call_outcome *outcome)
{
    const struct model_answer *answer = &outcome->answer;
    if (answer->usage_is_final)
        return usage_counted(&answer->usage);
    if (!answer->has_usage && (outcome->end == CALL_UNSENT || outcome->end == CALL_REJECTED))
        return 0;
    /* Some providers open a stream with counts of zero. */
    uint64_t input = answer->usage.input + answer->usage.cache_write;
    input = input || answer->usage.cache_read ? input : call->input;
    uint64_t unseen =
        MIN(output_max_of(call), outcome->end == CALL_CUT ? OUTPUT_UNSEEN_MAX : OUTPUT_USUAL);
    uint64_t seen = MAX(answer->usage.output, answer->output_seen);
    return MIN(input + MAX(seen, unseen), USAGE_TOKENS_MAX);
}

/* A text that cannot be masked is left out. */
static struct slice masked(const struct scan_rules *masks, struct buffer *text)
{
    return mask_for_record(masks, text) && buffer_length(text) ? buffer_view(text) : SLICE("");
}

void call_describe(const struct model_call *call, struct call_outcome *outcome,
                   const struct scan_rules *masks, bool with_arguments, struct call_draft *draft)
{
    struct model_answer *answer = &outcome->answer;
    for (size_t i = 0; i < answer->step_count; i++) {
        struct model_step *step = &answer->steps[i];
        draft->steps[i] = (struct audit_step){masked(masks, &step->name), .is_cut = step->is_cut};
        if (with_arguments)
            draft->steps[i].arguments = masked(masks, &step->arguments);
    }
    draft->record = (struct audit_call){
        .usage = answer->has_usage ? &answer->usage : NULL,
        .estimated_tokens = answer->usage_is_final ? 0 : call_cost(call, outcome),
        .steps = draft->steps,
        .step_count = answer->step_count,
        .steps_omitted = answer->steps_omitted,
    };
}
