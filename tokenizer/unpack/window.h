/*
 * A decoder's window: the earlier output that later input may refer to. Encoders declare far more
 * than most data fills, such as 2 MiB for an answer of 2 KiB, or 1 GiB under `zstd --long=30`. So a
 * window is a mapping whose pages exist only once written, and is charged and limited as it fills.
 */
#pragma once

#include "tokenizer/unpack/decoder.h"

enum {
    WINDOW_DECLARED_LOG_MAX = 31,
    /* `xz -9` fills 64 MiB, and `zstd --long` or `--ultra -22` 128. */
    WINDOW_FILLED_MAX = 128 * 1024 * 1024,
};

struct window {
    struct budget *budget;
    /* The most that the library writes beyond the output that it has given: its blocks. */
    size_t ahead;

    void *memory;
    size_t size, charged;
    uint64_t taken, made; /* of the present frame */
};

/* A library's allocator. Its one large allocation is the window, and others are charged whole. */
MUST_CHECK void *window_allocate(void *window, size_t size);
void window_free(void *window, void *memory);
/* For a library that takes no allocator: returns the charge for the `size` that it was given. */
void window_release(struct window *window);

/* Charges for the step that took so many bytes and left `io` so. */
MUST_CHECK enum unpack_status window_fill(struct window *window, size_t taken,
                                          const struct decoder_io *io);
