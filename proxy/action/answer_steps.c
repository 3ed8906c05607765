#include "proxy/action/answer_steps.h"

#include <stdlib.h>

static bool is_listed(const struct answer_call *call)
{
    return call->source == KEY_LISTED_BLOCK || call->source == KEY_LISTED_CALL;
}

static bool has_no_index(const struct answer_call *call)
{
    return call->source == KEY_NAMELESS_CALL || (call->source == KEY_CALL && !call->has_index);
}

static struct slice name_of(const struct answer_call *call)
{
    return (struct slice){call->name, call->name_length};
}

static bool is_same_place(struct model_call_key a, struct model_call_key b)
{
    return a.choice == b.choice && a.index == b.index;
}

/* Some gateways give every call the same index, and others give every fragment a new id. */
static bool is_same_call(const struct model_step *step, const struct answer_call *call,
                         struct model_call_key key)
{
    if (!is_same_place(step->key, key))
        return false;
    if (call->has_name && step->has_name && !slice_equal(buffer_view(&step->name), name_of(call)))
        return false;
    if (!call->is_call || (call->source == KEY_CALL && !call->has_name))
        return true;
    if (key.id_hash && step->key.id_hash)
        return key.id_hash == step->key.id_hash;
    return !has_no_index(call);
}

/* The first `earlier` steps are those of earlier messages. */
static struct model_step *find_step(struct model_answer *answer, const struct answer_call *call,
                                    struct model_call_key key, size_t earlier)
{
    for (size_t i = answer->step_count; i-- > 0;) {
        if (is_same_call(&answer->steps[i], call, key))
            return &answer->steps[i];
    }
    /* A list that leaves items out has the others in new places. */
    for (size_t i = 0; is_listed(call) && key.id_hash && i < earlier; i++) {
        if (answer->steps[i].key.id_hash == key.id_hash)
            return &answer->steps[i];
    }
    return NULL;
}

static bool charge(struct model_answer *answer, size_t size)
{
    return budget_charge_up_to(answer->budget, &answer->charged, answer->charged + size);
}

/* After one is omitted so are all, since a repeat of that one could not be told from a new one. */
static struct model_step *add_step(struct model_answer *answer, struct model_call_key key)
{
    if (answer->steps_omitted || answer->step_count == MODEL_STEPS_MAX ||
        !charge(answer, sizeof(struct model_step) + ANSWER_NAME_MAX))
        return NULL;
    struct model_step *steps = realloc(answer->steps, (answer->step_count + 1) * sizeof *steps);
    if (!steps)
        return NULL;
    answer->steps = steps;
    steps[answer->step_count] = (struct model_step){
        .name = BUFFER_UP_TO(ANSWER_NAME_MAX),
        .arguments = BUFFER_UP_TO(MODEL_ARGUMENTS_KEPT),
        .key = key,
    };
    return &steps[answer->step_count++];
}

/* Calls begin in the order of their indexes, so the last one is enough to tell repeats by. */
static void omit(struct model_answer *answer, const struct answer_call *call,
                 struct model_call_key key)
{
    const struct model_call_key last = answer->last_omitted;
    bool is_repeat = answer->steps_omitted && !has_no_index(call) && key.choice == last.choice &&
                     (key.index < last.index ||
                      (key.index == last.index && (!key.id_hash || key.id_hash == last.id_hash)));
    if (is_repeat)
        return;
    answer->steps_omitted++;
    answer->last_omitted = key;
}

static void add_arguments(struct model_answer *answer, struct model_step *step,
                          const struct answer_call *call)
{
    const struct slice text = buffer_view(&call->arguments);
    if (!text.length && !call->is_cut)
        return;
    /* Whole arguments replace fragments, and fragments replace the `{}` that a block opens with. */
    if (!call->is_fragment || !step->has_fragments) {
        buffer_clear(&step->arguments);
        step->is_cut = false;
    }
    step->has_fragments = call->is_fragment;
    if (step->is_cut)
        return;
    step->is_charged = step->is_charged || charge(answer, MODEL_ARGUMENTS_KEPT);
    size_t room = step->is_charged ? MODEL_ARGUMENTS_KEPT - buffer_length(&step->arguments) : 0;
    buffer_append(&step->arguments, slice_take(text, room));
    step->is_cut = call->is_cut || text.length > room || step->arguments.failed;
    /* An early cut could leave half of a secret, which would not be masked. */
    if (step->is_cut && buffer_length(&step->arguments) < MODEL_ARGUMENTS_KEPT)
        buffer_clear(&step->arguments);
}

static void update_step(struct model_answer *answer, struct model_step *step,
                        const struct answer_call *call)
{
    if (!step->has_name && call->name_length) {
        buffer_clear(&step->name);
        buffer_append(&step->name, name_of(call));
        step->has_name = call->has_name;
    }
    add_arguments(answer, step, call);
}

void answer_steps_apply(struct model_answer *answer, const struct answer_message *message,
                        struct budget *budget)
{
    if (message->type == ANSWER_TEXT_DELTA)
        return;
    if (!answer->charged)
        answer->budget = budget;
    const size_t earlier = answer->step_count;
    size_t listed = 0;
    for (const struct answer_call *call = message->calls; call; call = call->next) {
        struct model_call_key key = call->key;
        if (call->source == KEY_EVENT_BLOCK || call->source == KEY_EVENT_DELTA)
            key.index = message->index;
        if (!call->is_call && answer->steps_omitted && is_same_place(key, answer->last_omitted))
            continue;
        listed += is_listed(call);
        struct model_step *step = find_step(answer, call, key, earlier);
        if (!step && call->is_call)
            step = add_step(answer, key);
        if (step)
            update_step(answer, step, call);
        else if (call->is_call && !is_listed(call))
            omit(answer, call, key);
    }
    /* A list has all the calls of the answer, and so also those that were omitted before. */
    if (!listed)
        answer->steps_omitted += message->calls_lost;
    else if (listed + message->calls_lost > answer->step_count + answer->steps_omitted)
        answer->steps_omitted = listed + message->calls_lost - answer->step_count;
}

void answer_steps_release(struct model_answer *answer)
{
    for (size_t i = 0; i < answer->step_count; i++) {
        buffer_release(&answer->steps[i].name);
        buffer_release(&answer->steps[i].arguments);
    }
    free(answer->steps);
    budget_return(answer->budget, answer->charged);
}
