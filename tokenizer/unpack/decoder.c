#include "tokenizer/unpack/decoder.h"

#include <stdlib.h>
#include <string.h>

/* Precedes each allocation, since the libraries do not say how much they are freeing. */
union header {
    size_t size;
    max_align_t alignment;
};

const char *unpack_problem(enum unpack_status status)
{
    switch (status) {
    case UNPACK_WINDOW_TOO_LARGE:
        return "the coded body needs a window of more than 8 MiB";
    case UNPACK_EXPANDS_TOO_FAR:
        return "the coded body expands more than 2,000 times";
    case UNPACK_NO_MEMORY:
        return "there is no memory to decode the body";
    default:
        return "the body is not valid in its content coding";
    }
}

void *unpack_allocate(void *budget, size_t size)
{
    if (__builtin_add_overflow(size, sizeof(union header), &size) || !budget_take(budget, size))
        return NULL;
    union header *header = malloc(size);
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
    explicit_bzero(header, header->size);
    free(header);
}
