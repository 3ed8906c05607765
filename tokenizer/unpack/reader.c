#include "tokenizer/unpack/internal.h"

#include <string.h>

enum container_status reader_start(struct container *container, const struct decoder *decoder)
{
    decoder_close(container->decoder, container->budget, container->decoder_state);
    container->decoder = decoder;
    container->decoder_state = decoder_open(decoder, container->budget);
    container->phase = READER_DECODING;
    return container->decoder_state ? CONTAINER_MORE : CONTAINER_NO_MEMORY;
}

enum container_status reader_decode(struct container *container, struct decoder_io *io)
{
    if (!io->input.length && !container->draining)
        return CONTAINER_HUNGRY;
    struct slice input = io->input;
    size_t offered = io->input.length = container->draining ? 0 : input.length;
    enum unpack_status status = container->decoder->step(container->decoder_state, io);
    size_t taken = offered - io->input.length;
    io->input = slice_drop(input, taken);
    if (status == UNPACK_NO_MEMORY)
        return CONTAINER_NO_MEMORY;
    if (status == UNPACK_WINDOW_TOO_LARGE)
        return reader_refuse(container,
                             "it holds xz, lzma or zstd that needs a window over 128 MiB");
    if (status == UNPACK_UNSUPPORTED)
        return reader_refuse(container,
                             "it holds xz, lzma or zstd that needs a dictionary or a rare filter");
    if (status != UNPACK_OK || (offered && !taken && !io->made))
        return CONTAINER_UNREADABLE;

    container->draining = io->made == io->capacity && !io->at_end;
    container->unsettled = container->draining ||
                           (container->decoder->has_blocks && taken && !io->made && !io->at_end);
    return io->at_end ? CONTAINER_END : CONTAINER_MORE;
}

enum container_status reader_copy(struct container *container, struct decoder_io *io)
{
    size_t most = container->left < io->capacity ? (size_t)container->left : io->capacity;
    io->made = slice_take(io->input, most).length;
    if (io->made)
        memcpy(io->output, io->input.data, io->made);
    io->input = slice_drop(io->input, io->made);
    container->left -= io->made;
    container->copied += io->made;
    if (!container->left)
        return CONTAINER_END;
    return io->input.length ? CONTAINER_MORE : CONTAINER_HUNGRY;
}

enum container_status reader_refuse(struct container *container, const char *problem)
{
    container->problem = problem;
    return CONTAINER_UNSUPPORTED;
}

enum container_status reader_end_member(struct container *container, enum container_status status)
{
    if (status != CONTAINER_END)
        return status;
    container->phase = READER_BETWEEN;
    return CONTAINER_MEMBER_END;
}

uint64_t reader_little_endian(struct slice bytes, size_t offset, size_t size)
{
    uint64_t number = 0;
    while (size--)
        number = number << 8 | (uint8_t)bytes.data[offset + size];
    return number;
}
