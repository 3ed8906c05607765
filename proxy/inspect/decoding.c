#include "proxy/inspect/decoding.h"

bool decoding_start(struct decoding *decoding, const struct http_head *head, struct budget *budget)
{
    SCOPED(buffer_release) struct buffer names = BUFFER_UP_TO(HTTP_RESPONSE_HEAD_MAX);
    http_join(head, SLICE("Content-Encoding"), &names);
    struct coding_list codings;
    bool is_known = !coding_list_parse(&codings, buffer_view(&names));
    *decoding = (struct decoding){budget, .levels = codings.count, .has_failed = !is_known};
    if (names.failed || !is_known || !codings.count)
        return !names.failed;
    decoding->chain = chain_new(&codings, budget);
    decoding->scratch = unpack_allocate(budget, CHAIN_PIECE_MAX);
    return decoding->chain && decoding->scratch;
}

void decoding_release(struct decoding *decoding)
{
    chain_free(&decoding->chain);
    unpack_free(decoding->budget, decoding->scratch);
    decoding->scratch = NULL;
}

bool decoding_has_work(const struct decoding *decoding, struct slice rest)
{
    return rest.length || (decoding->chain && !chain_is_idle(decoding->chain));
}

bool decoding_turn(struct decoding *decoding, struct slice *rest, struct slice *decoded)
{
    struct slice taken = slice_take(*rest, CHAIN_PIECE_MAX);
    *decoded = decoding->has_failed ? SLICE("") : taken;
    enum unpack_status status = UNPACK_OK;
    if (decoding->chain) {
        struct slice left = taken;
        struct chain_piece piece;
        status = chain_turn(decoding->chain, &left, decoding->scratch, &piece);
        *decoded = status == UNPACK_OK && piece.level == decoding->levels ? piece.bytes : SLICE("");
        taken.length -= left.length;
    }
    *rest = slice_drop(*rest, taken.length);
    if (status != UNPACK_OK) {
        decoding->has_failed = true;
        chain_free(&decoding->chain);
    }
    return status != UNPACK_NO_MEMORY;
}
