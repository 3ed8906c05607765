/* Content codings and containers, with no scanning. */
#include "tests/fuzz/support/fuzz.h"
#include "tokenizer/unpack/chain.h"
#include "tokenizer/unpack/container.h"

enum {
    OUTPUT_MAX = 256 * 1024,
    MEMORY_MAX = 32 * 1024 * 1024,
};

enum outcome {
    DECODED,
    REFUSED,
    TOO_LONG
};

static enum outcome decode(const struct coding_list *codings, struct slice input, fuzz_cutter *cut,
                           struct budget *budget, struct buffer *out)
{
    static char scratch[CHAIN_PIECE_MAX];
    SCOPED(chain_free) struct chain *chain = chain_new(codings, budget);
    REQUIRE(chain);
    const size_t length = input.length;
    uint64_t cleared = 0;
    size_t work = 0;
    for (struct slice part = {0}; part.length || input.length || !chain_is_idle(chain);) {
        if (!part.length)
            part = cut(&input);
        struct chain_piece piece;
        enum unpack_status status = chain_turn(chain, &part, scratch, &piece);
        work += piece.bytes.length;
        if (work > OUTPUT_MAX || status == UNPACK_NO_MEMORY)
            return TOO_LONG;
        if (status != UNPACK_OK)
            return REFUSED;
        if (piece.level == codings->count)
            buffer_append(out, piece.bytes);
        uint64_t before = cleared;
        cleared = chain_cleared(chain, buffer_length(out));
        REQUIRE(before <= cleared && cleared <= length - input.length - part.length);
    }
    return chain_is_complete(chain) ? DECODED : REFUSED;
}

/* A line with the Content-Encoding, then the body. A split does not change what it decodes to. */
static void codings(struct slice input)
{
    struct coding_list list;
    if (coding_list_parse(&list, slice_cut(&input, '\n')) || !list.count)
        return;
    struct budget budget = {.limit = MEMORY_MAX};
    FUZZ_TEXT(whole);
    FUZZ_TEXT(split);
    FUZZ_TEXT(at_once);
    if (decode(&list, input, fuzz_cut_whole, &budget, &whole) == DECODED) {
        if (decode(&list, input, fuzz_cut_small, &budget, &split) == DECODED)
            REQUIRE_SAME(&whole, &split);
        REQUIRE(unpack_whole(&list, input, &budget, &at_once) == UNPACK_OK);
        REQUIRE_SAME(&whole, &at_once);
    }
    REQUIRE(budget.used == 0);
}

static enum outcome read_members(struct signature found, struct slice input, fuzz_cutter *cut,
                                 struct budget *budget, struct buffer *out)
{
    static char scratch[4096];
    SCOPED(container_free)
    struct container *container =
        container_new(found.kind, slice_take(input, found.offset), budget);
    REQUIRE(container);
    input = slice_drop(input, found.offset);
    struct slice offered = cut(&input);
    for (size_t work = 0; work < OUTPUT_MAX;) {
        struct decoder_io io = {.input = offered, .output = scratch, .capacity = sizeof scratch};
        enum container_status status = container_step(container, &io);
        REQUIRE(io.made <= io.capacity && fuzz_is_within(io.input, offered));
        buffer_append(out, (struct slice){scratch, io.made});
        work += io.made + io.discarded;
        offered = slice_drop(offered, offered.length - io.input.length);
        if (status == CONTAINER_MEMBER_END)
            buffer_append_text(out, "<end>");
        if (status >= CONTAINER_END)
            return status == CONTAINER_END ? DECODED : REFUSED;
        if (status == CONTAINER_HUNGRY && !input.length)
            return container_may_end(container) ? DECODED : REFUSED;
        if (status == CONTAINER_HUNGRY)
            offered.length += cut(&input).length;
    }
    return TOO_LONG;
}

/* A search that is told of more to come never passes over a start. Members do not vary either. */
static void containers(struct slice input)
{
    const struct signature found = signature_find(input, (struct surroundings){.is_start = true});
    REQUIRE(found.offset <= input.length);
    if (found.result != SIGNATURE_FOUND)
        return;
    struct slice rest = slice_drop(input, found.offset);
    struct slice start = slice_take(input, found.offset + fuzz_cut_small(&rest).length);
    const struct surroundings open = {.is_start = true, .more_follows = true};
    REQUIRE(signature_find(start, open).offset <= found.offset);

    struct budget budget = {.limit = MEMORY_MAX};
    FUZZ_TEXT(whole);
    FUZZ_TEXT(split);
    enum outcome first = read_members(found, input, fuzz_cut_whole, &budget, &whole);
    enum outcome second = read_members(found, input, fuzz_cut_small, &budget, &split);
    if (first == DECODED && second == DECODED)
        REQUIRE_SAME(&whole, &split);
    REQUIRE(budget.used == 0);
}

const struct fuzz_parser fuzz_parsers[] = {{'e', codings}, {'c', containers}, {0}};
