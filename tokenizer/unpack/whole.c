#include "tokenizer/unpack/whole.h"

#include "tokenizer/unpack/chain.h"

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
