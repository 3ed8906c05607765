#include "tokenizer/unpack/decoder.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum {
    /* Wiping would touch every page, so this much is a mapping, which the kernel takes back. */
    MAPPED_MIN = 1024 * 1024
};

/* Precedes each allocation, since the libraries do not say how much they are freeing. */
union header {
    size_t size;
    max_align_t alignment;
};

const char *unpack_problem(enum unpack_status status)
{
    switch (status) {
    case UNPACK_WINDOW_TOO_LARGE:
        return "the coded body needs a window of more than 128 MiB";
    case UNPACK_EXPANDS_TOO_FAR:
        return "the coded body expands " EXPANSION_PROBLEM;
    case UNPACK_BLOCK_TOO_LARGE:
        return "its Snappy block holds more than 32 MiB";
    case UNPACK_NO_MEMORY:
        return "there is no memory to decode the body";
    default:
        return "the body is not valid in its content coding";
    }
}

static void *allocate(size_t size)
{
    if (size < MAPPED_MIN)
        return malloc(size);
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return memory == MAP_FAILED ? NULL : memory;
}

void *unpack_allocate(void *budget, size_t size)
{
    if (__builtin_add_overflow(size, sizeof(union header), &size) || !budget_take(budget, size))
        return NULL;
    union header *header = allocate(size);
    if (!header) {
        budget_return(budget, size);
        return NULL;
    }
    header->size = size;
    return header + 1;
}

void unpack_free(void *budget, void *memory)
{
    if (!memory)
        return;
    union header *header = (union header *)memory - 1;
    budget_return(budget, header->size);
    if (header->size >= MAPPED_MIN) {
        munmap(header, header->size);
        return;
    }
    explicit_bzero(header, header->size);
    free(header);
}

void *decoder_open(const struct decoder *decoder, struct budget *budget)
{
    void *state = unpack_allocate(budget, decoder->size);
    if (!state)
        return NULL;
    memset(state, 0, decoder->size);
    if (!decoder->open || decoder->open(state, budget))
        return state;
    decoder_close(decoder, budget, state);
    return NULL;
}

void decoder_close(const struct decoder *decoder, struct budget *budget, void *state)
{
    if (state && decoder->close)
        decoder->close(state);
    unpack_free(budget, state);
}

#define ALLOWANCE (UINT64_C(3) << 30)

enum {
    COST_PER_BYTE_SENT_MAX = 2000,
    /* A long piece of one repeated byte is not searched for secrets, and so costs little. */
    LONG_PIECE = 16 * 1024,
    REPEATS_PER_COST = 6,
};

uint64_t expansion_cost(const struct decoder *decoder, struct slice output)
{
    bool is_cheap = (!decoder || decoder->repeats_fast) && output.length >= LONG_PIECE &&
                    slice_repeats_one_byte(output);
    return is_cheap ? output.length / REPEATS_PER_COST : output.length;
}

bool expansion_is_too_far(uint64_t sent, uint64_t cost)
{
    return cost > ALLOWANCE && cost / COST_PER_BYTE_SENT_MAX > sent;
}
