/* LZ4 frames, by liblz4. A block is at most 4 MiB. */
#include "tokenizer/unpack/window.h"

#include <lz4frame.h>
#include <string.h>

enum {
    /*
     * The library's stable interface takes no allocator. This is the most that it uses: a block as
     * it came, the same decoded, and the window.
     */
    MEMORY_MAX = 2 * 4 * 1024 * 1024 + 256 * 1024
};

struct lz4 {
    struct window window;
    LZ4F_dctx *context;
    /* What the library asks for next: the rest of one block. 0 between frames. */
    size_t wanted;
};

static void close_lz4(void *state)
{
    struct lz4 *lz4 = state;
    (void)LZ4F_freeDecompressionContext(lz4->context);
    window_release(&lz4->window);
    unpack_free(lz4->window.budget, lz4);
}

static void *open_lz4(struct budget *budget)
{
    struct lz4 *lz4 = unpack_allocate(budget, sizeof *lz4);
    if (!lz4)
        return NULL;
    *lz4 = (struct lz4){.window = {budget, .ahead = MEMORY_MAX, .size = MEMORY_MAX}};
    if (!LZ4F_isError(LZ4F_createDecompressionContext(&lz4->context, LZ4F_VERSION)))
        return lz4;
    close_lz4(lz4);
    return NULL;
}

static enum unpack_status step(void *state, struct decoder_io *io)
{
    struct lz4 *lz4 = state;
    /* A block is decoded only once it is whole, so a step that gives output stops at its end. */
    size_t taken =
        slice_take(io->input, lz4->wanted ? decoder_short_of_header(lz4->wanted, 4) : 1).length;
    size_t made = io->capacity;
    lz4->wanted = LZ4F_decompress(lz4->context, io->output, &made, io->input.data, &taken, NULL);
    if (LZ4F_isError(lz4->wanted)) {
        explicit_bzero(io->output, io->capacity);
        return strstr(LZ4F_getErrorName(lz4->wanted), "allocation") ? UNPACK_NO_MEMORY
                                                                    : UNPACK_DAMAGED;
    }
    io->input = slice_drop(io->input, taken);
    io->made = made;
    io->at_end = lz4->wanted == 0;
    return window_fill(&lz4->window, taken, io);
}

const struct decoder DECODER_LZ4 = {open_lz4, step, close_lz4, .has_blocks = true};
