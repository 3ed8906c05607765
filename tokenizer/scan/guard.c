#include "tokenizer/scan/guard.h"

#include <stdlib.h>

#include "tokenizer/scan/coded.h"
#include "tokenizer/scan/held.h"
#include "tokenizer/scan/sieve.h"
#include "tokenizer/unpack/coding.h"

enum {
    PIECES_PER_STEP = 4
};

_Static_assert(PIECES_PER_STEP *SIEVE_PIECE_MAX + SIEVE_HOLD_MAX <= GUARD_OUTPUT_MAX &&
                   GUARD_WHOLE_MAX <= GUARD_OUTPUT_MAX,
               "a step's output is bounded");

struct guard {
    struct scan_rules rules;
    bool whole;
    enum guard_status status;
    const char *unreadable; /* why the codings cannot be read, or NULL */
    const char *problem;

    /* A body with content codings is all in the hands of `coded`; the rest serves one without. */
    struct coded *coded;
    struct sieve sieve;
    struct held body; /* until it is whole */
};

struct guard *guard_new(const struct guard_options *options)
{
    struct guard *guard = malloc(sizeof *guard);
    if (!guard)
        return NULL;
    struct coding_list codings;
    *guard = (struct guard){
        .rules = options->rules,
        .whole = options->whole,
        .status = GUARD_HUNGRY,
        .unreadable = coding_list_parse(&codings, options->codings),
        .sieve = sieve_make(&guard->rules, options->mode != GUARD_REFUSE_OUTBOUND),
        .body = held_make(options->budget, GUARD_WHOLE_MAX),
    };
    if (!guard->unreadable && codings.count) {
        guard->coded = coded_new(options, &codings);
        if (!guard->coded)
            guard_free(&guard);
    }
    return guard;
}

void guard_free(struct guard **guard)
{
    if (!*guard)
        return;
    coded_free(&(*guard)->coded);
    sieve_release(&(*guard)->sieve);
    held_release(&(*guard)->body);
    free(*guard);
    *guard = NULL;
}

static enum guard_status feed(struct guard *guard, struct slice piece, enum sieve_edge edge,
                              struct buffer *output)
{
    enum scan_result result = sieve_feed(&guard->sieve, piece, edge, output);
    if (result == SCAN_FAILED)
        return GUARD_OVERLOADED;
    if (result == SCAN_SECRET && !guard->sieve.masks)
        return GUARD_LEAK;
    if (edge == SIEVE_MORE)
        return GUARD_BUSY;
    return edge == SIEVE_END ? GUARD_DONE : GUARD_HUNGRY;
}

static enum guard_status step_whole(struct guard *guard, struct slice *input, enum guard_edge edge,
                                    struct buffer *output)
{
    struct slice piece = *input;
    size_t earlier = buffer_length(&guard->body.bytes);
    if (piece.length > GUARD_WHOLE_MAX - earlier) {
        guard->problem = "the body is too long to be judged whole";
        return GUARD_UNSCANNABLE;
    }
    *input = slice_drop(*input, piece.length);
    if (edge == GUARD_END && !earlier)
        return feed(guard, piece, SIEVE_END, output);
    if (!held_append(&guard->body, piece))
        return GUARD_OVERLOADED;
    if (edge != GUARD_END)
        return GUARD_HUNGRY;
    enum guard_status status = feed(guard, buffer_view(&guard->body.bytes), SIEVE_END, output);
    held_release(&guard->body);
    return status;
}

static enum guard_status step_stream(struct guard *guard, struct slice *input, enum guard_edge edge,
                                     struct buffer *output)
{
    enum guard_status status = GUARD_BUSY;
    for (int i = 0; i < PIECES_PER_STEP && status == GUARD_BUSY; i++) {
        struct slice piece = slice_take(*input, SIEVE_PIECE_MAX);
        *input = slice_drop(*input, piece.length);
        status = feed(guard, piece, input->length ? SIEVE_MORE : sieve_edge_of(edge), output);
    }
    return status;
}

enum guard_status guard_step(struct guard *guard, struct slice *input, enum guard_edge edge,
                             struct buffer *output)
{
    if (guard->status != GUARD_HUNGRY && guard->status != GUARD_BUSY)
        return guard->status;
    if (guard->unreadable && input->length) {
        guard->problem = guard->unreadable;
        guard->status = GUARD_UNSCANNABLE;
    } else if (guard->coded) {
        guard->status = coded_step(guard->coded, input, edge, output);
        guard->problem = coded_problem(guard->coded);
    } else {
        guard->status = (guard->whole ? step_whole : step_stream)(guard, input, edge, output);
    }
    return guard->status;
}

bool guard_holds_back(const struct guard *guard)
{
    return guard->coded ? coded_holds_back(guard->coded) : guard->sieve.held > 0;
}

bool guard_commit(struct guard *guard)
{
    return guard->coded && coded_commit(guard->coded);
}

const char *guard_problem(const struct guard *guard)
{
    return guard->problem ? guard->problem : "";
}

bool guard_reads_coding(struct slice name)
{
    return coding_is_known(name);
}
