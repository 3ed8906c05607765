/* Brotli (RFC 7932). Large windows stay off, so a window is at most 16 MiB. */
#include "tokenizer/unpack/decoder.h"

#include <brotli/decode.h>

enum {
    /*
     * A call that meets damage withholds what it decoded before that, though a client that reads in
     * smaller pieces gets it. Bytes that are no brotli at all nearly always fail within so many,
     * which are therefore given one at a time.
     */
    CAREFUL_LENGTH = 256
};

struct brotli {
    struct budget *budget;
    BrotliDecoderState *decoder;
    uint64_t taken;
};

static void close_brotli(void *state)
{
    struct brotli *brotli = state;
    BrotliDecoderDestroyInstance(brotli->decoder);
    unpack_free(brotli->budget, brotli);
}

static void *open_brotli(struct budget *budget)
{
    struct brotli *brotli = unpack_allocate(budget, sizeof *brotli);
    if (!brotli)
        return NULL;
    *brotli = (struct brotli){
        .budget = budget,
        .decoder = BrotliDecoderCreateInstance(unpack_allocate, unpack_free, budget),
    };
    if (brotli->decoder)
        return brotli;
    close_brotli(brotli);
    return NULL;
}

static BrotliDecoderResult decompress(struct brotli *brotli, size_t offered, struct decoder_io *io)
{
    const uint8_t *input = (const uint8_t *)io->input.data;
    uint8_t *output = (uint8_t *)io->output + io->made;
    size_t left = offered;
    size_t room = io->capacity - io->made;
    BrotliDecoderResult result =
        BrotliDecoderDecompressStream(brotli->decoder, &left, &input, &room, &output, NULL);
    io->input = slice_drop(io->input, offered - left);
    io->made = io->capacity - room;
    brotli->taken += offered - left;
    return result;
}

static enum unpack_status step(void *state, struct decoder_io *io)
{
    struct brotli *brotli = state;
    if (BrotliDecoderIsFinished(brotli->decoder))
        return UNPACK_DAMAGED;
    BrotliDecoderResult result;
    bool is_careful;
    io->made = 0;
    do {
        is_careful = brotli->taken < CAREFUL_LENGTH;
        result = decompress(brotli, slice_take(io->input, is_careful ? 1 : SIZE_MAX).length, io);
    } while (result == BROTLI_DECODER_RESULT_NEEDS_MORE_INPUT && io->input.length &&
             io->made < io->capacity);
    io->at_end = result == BROTLI_DECODER_RESULT_SUCCESS;
    if (result != BROTLI_DECODER_RESULT_ERROR)
        return UNPACK_OK;

    BrotliDecoderErrorCode code = BrotliDecoderGetErrorCode(brotli->decoder);
    if (code <= BROTLI_DECODER_ERROR_ALLOC_CONTEXT_MODES &&
        code >= BROTLI_DECODER_ERROR_ALLOC_BLOCK_TYPE_TREES)
        return UNPACK_NO_MEMORY;
    return is_careful ? UNPACK_DAMAGED : UNPACK_DAMAGED_UNSEEN;
}

const struct decoder DECODER_BROTLI = {open_brotli, step, .close = close_brotli};
