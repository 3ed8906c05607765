#include "tokenizer/unpack/chain.h"

#include <string.h>

enum {
    MARKS_MAX = 8
};

struct chain_stage {
    const struct decoder *decoder;
    void *state;
    char *memory;        /* for its output; NULL in the last stage */
    struct slice unread; /* what the next stage has yet to take of that */
    bool draining, at_end;
    enum unpack_status failure; /* told once the output that came with it has been passed on */
    uint64_t taken, made;
    /* The latest point at which all that was taken had been decoded. */
    uint64_t settled_taken, settled_made;
};

/* The first `input` bytes decode to no more than `offset` bytes after `level` decoders. */
struct chain_mark {
    uint64_t input, offset;
    size_t level;
};

struct chain {
    struct budget *budget;
    uint64_t cleared, cost;
    size_t mark_count;
    struct chain_mark marks[MARKS_MAX]; /* oldest first */
    size_t count;
    struct chain_stage stages[];
};

struct chain *chain_new(const struct coding_list *codings, struct budget *budget)
{
    struct chain *chain =
        unpack_allocate(budget, sizeof *chain + codings->count * sizeof(struct chain_stage));
    if (!chain)
        return NULL;
    *chain = (struct chain){.budget = budget};
    for (size_t left = codings->count; left > 0; left--) {
        const struct decoder *decoder = codings->decoders[left - 1];
        struct chain_stage *stage = &chain->stages[chain->count++];
        *stage = (struct chain_stage){
            .decoder = decoder,
            .state = decoder_open(decoder, budget),
            .memory = left > 1 ? unpack_allocate(budget, CHAIN_PIECE_MAX) : NULL,
        };
        if (!stage->state || (left > 1 && !stage->memory)) {
            chain_free(&chain);
            return NULL;
        }
    }
    return chain;
}

void chain_free(struct chain **chain)
{
    if (!*chain)
        return;
    for (size_t i = 0; i < (*chain)->count; i++) {
        struct chain_stage *stage = &(*chain)->stages[i];
        decoder_close(stage->decoder, (*chain)->budget, stage->state);
        unpack_free((*chain)->budget, stage->memory);
    }
    unpack_free((*chain)->budget, *chain);
    *chain = NULL;
}

/* The last stage that has work, so that every stage before it finds its memory free in turn. */
static size_t next_stage(const struct chain *chain)
{
    size_t i = chain->count - 1;
    while (i > 0 && !chain->stages[i].draining && !chain->stages[i - 1].unread.length)
        i--;
    return i;
}

bool chain_is_idle(const struct chain *chain)
{
    return next_stage(chain) == 0 && !chain->stages[0].draining;
}

size_t chain_complete_levels(const struct chain *chain)
{
    size_t level = 0;
    while (level < chain->count && chain->stages[level].at_end)
        level++;
    return level;
}

uint64_t chain_cost(const struct chain *chain)
{
    return chain->cost;
}

bool chain_is_complete(const struct chain *chain)
{
    return chain_complete_levels(chain) == chain->count;
}

/* A stage has settled: it starts a mark, or carries those that waited for it one level on. */
static void move_marks(struct chain *chain, size_t level)
{
    if (level == 0) {
        /* The newest gives way, so that the older ones are sure to arrive. */
        chain->mark_count -= chain->mark_count == MARKS_MAX;
        uint64_t input = chain->stages[0].settled_taken;
        chain->marks[chain->mark_count++] = (struct chain_mark){.input = input, .offset = input};
    }
    for (size_t i = 0; i < chain->mark_count; i++) {
        struct chain_mark *mark = &chain->marks[i];
        while (mark->level < chain->count &&
               mark->offset <= chain->stages[mark->level].settled_taken)
            mark->offset = chain->stages[mark->level++].settled_made;
    }
}

enum unpack_status chain_turn(struct chain *chain, struct slice *input,
                              char scratch[CHAIN_PIECE_MAX], struct chain_piece *piece)
{
    size_t level = next_stage(chain);
    struct chain_stage *stage = &chain->stages[level];
    struct slice *source = level ? &chain->stages[level - 1].unread : input;
    struct slice offered = slice_take(*source, stage->draining ? 0 : CHAIN_PIECE_MAX);
    struct decoder_io io = {.input = offered, .capacity = CHAIN_PIECE_MAX};
    io.output = stage->memory ? stage->memory : scratch;
    if (stage->failure == UNPACK_OK)
        /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): a chain has at least one stage */
        stage->failure = stage->decoder->step(stage->state, &io);
    *piece = (struct chain_piece){level + 1, {io.output, io.made}};
    if (stage->failure != UNPACK_OK && !io.made)
        return stage->failure;

    size_t taken = offered.length - io.input.length;
    if (offered.length && !taken && !io.made)
        return UNPACK_DAMAGED;
    *source = slice_drop(*source, taken);
    stage->unread = stage->memory ? piece->bytes : SLICE("");
    stage->taken += taken;
    stage->made += io.made;
    stage->at_end = io.at_end;
    stage->draining = (io.made == io.capacity && !io.at_end) || stage->failure != UNPACK_OK;
    /* Input that has given no output yet may be half a block, or half of a part that is skipped. */
    if (!stage->draining && (stage->made > stage->settled_made || io.at_end)) {
        uint64_t lag = io.at_end ? 0 : stage->decoder->lag;
        if (stage->taken > stage->settled_taken + lag)
            stage->settled_taken = stage->taken - lag;
        stage->settled_made = stage->made;
        move_marks(chain, level);
    }
    chain->cost += expansion_cost(stage->decoder, piece->bytes);
    if (expansion_is_too_far(chain->stages[0].taken, chain->cost))
        return UNPACK_EXPANDS_TOO_FAR;
    return UNPACK_OK;
}

uint64_t chain_cleared(struct chain *chain, uint64_t judged)
{
    size_t count = 0;
    while (count < chain->mark_count && chain->marks[count].level == chain->count &&
           chain->marks[count].offset <= judged)
        chain->cleared = chain->marks[count++].input;
    chain->mark_count -= count;
    memmove(chain->marks, chain->marks + count, chain->mark_count * sizeof *chain->marks);
    return chain->cleared;
}

static enum unpack_status run(struct chain *chain, size_t levels, struct slice coded, char *scratch,
                              struct buffer *out)
{
    size_t made[CODING_STACK_MAX] = {0};
    while (coded.length || !chain_is_idle(chain)) {
        struct chain_piece piece;
        enum unpack_status status = chain_turn(chain, &coded, scratch, &piece);
        if (status != UNPACK_OK)
            return status;
        made[piece.level - 1] += piece.bytes.length;
        if (made[piece.level - 1] > out->limit)
            return UNPACK_EXPANDS_TOO_FAR;
        if (piece.level == levels)
            buffer_append(out, piece.bytes);
    }
    if (out->failed)
        return UNPACK_NO_MEMORY;
    return chain_is_complete(chain) ? UNPACK_OK : UNPACK_DAMAGED;
}

enum unpack_status unpack_whole(const struct coding_list *codings, struct slice coded,
                                struct budget *budget, struct buffer *out)
{
    SCOPED(chain_free) struct chain *chain = chain_new(codings, budget);
    char *scratch = chain ? unpack_allocate(budget, CHAIN_PIECE_MAX) : NULL;
    if (!scratch)
        return UNPACK_NO_MEMORY;
    enum unpack_status status = run(chain, codings->count, coded, scratch, out);
    unpack_free(budget, scratch);
    return status;
}
