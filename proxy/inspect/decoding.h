/*
 * Decodes a body that the guard has passed in its content codings, for readers of its content. The
 * guard has bounded how far it expands.
 */
#pragma once

#include "tokenizer/base/http_message.h"
#include "tokenizer/unpack/chain.h"

/* As {0}, it is for a body in no coding. */
struct decoding {
    struct budget *budget;
    struct chain *chain;
    size_t levels;
    char *scratch;
    bool has_failed; /* nothing more is decoded */
};

/* By the Content-Encoding of the head. False without memory. */
MUST_CHECK bool decoding_start(struct decoding *decoding, const struct http_head *head,
                               struct budget *budget);
void decoding_release(struct decoding *decoding);

static inline bool decoding_is_needed(const struct decoding *decoding)
{
    return decoding->levels > 0;
}

/* Whether decoding_turn has anything to do. */
bool decoding_has_work(const struct decoding *decoding, struct slice rest);
/*
 * Takes at most CHAIN_PIECE_MAX bytes off `rest`, and gives at most as many, which last until the
 * next turn. False without memory.
 */
MUST_CHECK bool decoding_turn(struct decoding *decoding, struct slice *rest, struct slice *decoded);
