#include "tokenizer/scan/gate.h"

enum {
    PASS_MAX = GUARD_WHOLE_MAX,
};

_Static_assert(GATE_STEP_WORK + PASS_MAX + SIEVE_HOLD_MAX <= GUARD_OUTPUT_MAX,
               "a step's output is bounded");

bool gate_should_open(const struct guard_options *options)
{
    return options->mode != GUARD_MASK_INBOUND || options->answers_secret || options->may_be_packed;
}

void gate_init(struct gate *gate, const struct guard_options *options, bool masks,
               bool opens_containers)
{
    gate->options = options;
    gate->rules = options->rules;
    gate->sieve = sieve_make(&gate->rules, masks);
    gate->opens_containers = opens_containers;
    nest_init(&gate->nest, options);
    gate->waiting = held_make(options->budget, NEST_WAITING_MAX + PASS_MAX + SIEVE_HOLD_MAX);
    gate->problem = NULL;
}

void gate_release(struct gate *gate)
{
    sieve_release(&gate->sieve);
    nest_release(&gate->nest);
    held_release(&gate->waiting);
}

enum guard_status gate_feed(struct gate *gate, struct slice piece, enum sieve_edge edge,
                            uint64_t received, struct buffer *output)
{
    size_t waiting = buffer_length(&gate->waiting.bytes);
    if (waiting > NEST_WAITING_MAX) {
        gate->problem = "too much of a container decodes to nothing";
        return GUARD_UNSCANNABLE;
    }
    if (gate->opens_containers && !nest_feed(&gate->nest, piece, edge, received))
        return GUARD_OVERLOADED;

    /* An archive may hold an old value as it is, and a mask there would break its checksums. */
    if (gate->options->answers_secret)
        gate->rules.ignores_old = gate->options->rules.ignores_old || gate->nest.is_archive;

    uint64_t fed = gate->sieve.released + gate->sieve.held + piece.length;
    bool must_wait =
        output && gate->opens_containers && (waiting || nest_cleared(&gate->nest) < fed);
    enum scan_result result =
        sieve_feed(&gate->sieve, piece, edge, must_wait ? &gate->waiting.bytes : output);
    if (result == SCAN_FAILED || (must_wait && !held_charge(&gate->waiting)))
        return GUARD_OVERLOADED;
    return result == SCAN_SECRET && !gate->sieve.masks ? GUARD_LEAK : GUARD_BUSY;
}

uint64_t gate_cleared(const struct gate *gate)
{
    uint64_t cleared = nest_cleared(&gate->nest);
    return gate->opens_containers && cleared < gate->sieve.released ? cleared
                                                                    : gate->sieve.released;
}

bool gate_holds_back(const struct gate *gate)
{
    const struct sieve *sieve = &gate->sieve;
    return sieve->held &&
           (!gate->opens_containers || nest_cleared(&gate->nest) == sieve->released + sieve->held);
}

static size_t passable(const struct gate *gate)
{
    uint64_t uncleared = gate->sieve.released - gate_cleared(gate);
    size_t waiting = buffer_length(&gate->waiting.bytes);
    return waiting > uncleared ? waiting - (size_t)uncleared : 0;
}

bool gate_is_busy(const struct gate *gate)
{
    return nest_is_busy(&gate->nest) || passable(gate);
}

enum guard_status gate_turn(struct gate *gate, struct buffer *output, size_t *work)
{
    if (nest_is_busy(&gate->nest)) {
        enum guard_status status = nest_turn(&gate->nest, work);
        gate->problem = gate->nest.problem;
        return status;
    }
    struct slice bytes =
        slice_take(slice_take(buffer_view(&gate->waiting.bytes), passable(gate)), PASS_MAX);
    buffer_append(output, bytes);
    buffer_drain(&gate->waiting.bytes, bytes.length);
    *work += bytes.length;
    if (!buffer_length(&gate->waiting.bytes))
        held_release(&gate->waiting);
    return output->failed ? GUARD_OVERLOADED : GUARD_BUSY;
}
