/*
 * One entry of a zip file, read from its local header (PKWARE's APPNOTE, section 4.3.7). The
 * central directory comes too late for a stream, and is not needed.
 */
#include "tokenizer/unpack/reader.h"

enum {
    FLAGS_AT = 6,
    METHOD_AT = 8,
    PACKED_SIZE_AT = 18,
    NAME_LENGTH_AT = 26,
    EXTRA_LENGTH_AT = 28,
    HEADER_LENGTH = 30,

    FLAG_ENCRYPTED = 1,
    FLAG_DESCRIPTOR = 8,
    METHOD_STORED = 0,
    METHOD_DEFLATE = 8,
    METHOD_ZSTD = 93,

    EXTRA_HEADER = 4,
    EXTRA_ZIP64 = 1,
    DESCRIPTOR_SIZE_AT = 8,
};

/* Section 4.5.3: in a local header the record has both sizes, the packed one second. */
static uint64_t zip64_packed_size(struct slice extra)
{
    while (extra.length >= EXTRA_HEADER) {
        uint64_t id = reader_little_endian(extra, 0, 2);
        struct slice record =
            slice_take(slice_drop(extra, EXTRA_HEADER), reader_little_endian(extra, 2, 2));
        if (id == EXTRA_ZIP64 && record.length >= 2 * sizeof(uint64_t))
            return reader_little_endian(record, sizeof(uint64_t), sizeof(uint64_t));
        extra = slice_drop(extra, EXTRA_HEADER + record.length);
    }
    return 0;
}

static enum container_status read_header(struct container *container, struct decoder_io *io)
{
    struct slice header = io->input;
    if (header.length < HEADER_LENGTH)
        return CONTAINER_HUNGRY;
    size_t extra_at = HEADER_LENGTH + reader_little_endian(header, NAME_LENGTH_AT, 2);
    size_t length = extra_at + reader_little_endian(header, EXTRA_LENGTH_AT, 2);
    if (header.length < length)
        return CONTAINER_HUNGRY;
    io->input = slice_drop(header, length);

    uint64_t flags = reader_little_endian(header, FLAGS_AT, 2);
    uint64_t method = reader_little_endian(header, METHOD_AT, 2);
    uint64_t size = reader_little_endian(header, PACKED_SIZE_AT, 4);
    if (size == UINT32_MAX)
        size = zip64_packed_size(slice_drop(slice_take(header, length), extra_at));
    if (flags & FLAG_ENCRYPTED)
        return CONTAINER_UNREADABLE;
    if (!size && !(flags & FLAG_DESCRIPTOR))
        return CONTAINER_END;
    if (method == METHOD_DEFLATE || method == METHOD_ZSTD)
        return reader_start(container, method == METHOD_ZSTD ? &DECODER_ZSTD : &DECODER_DEFLATE);
    container->left = size;
    container->phase = size ? READER_COPYING : READER_COPYING_ALL;
    return method == METHOD_STORED ? CONTAINER_MORE : CONTAINER_UNREADABLE;
}

/* How much of `text` surely precedes a data descriptor, whole or begun. */
static size_t before_descriptor(struct slice text)
{
    const struct slice magic = SLICE("PK\7\10");
    size_t at = slice_find(text, magic);
    if (at < text.length)
        return at;
    at = text.length > magic.length ? text.length - magic.length : 0;
    while (at < text.length && !slice_starts_with(magic, slice_drop(text, at)))
        at++;
    return at;
}

/* A stored entry of unknown size ends at the descriptor that gives the size it has so far. */
static enum container_status copy_to_descriptor(struct container *container, struct decoder_io *io)
{
    container->left = before_descriptor(slice_take(io->input, io->capacity));
    if (!container->left) {
        if (io->input.length < DESCRIPTOR_SIZE_AT + sizeof(uint32_t))
            return CONTAINER_HUNGRY;
        if (reader_little_endian(io->input, DESCRIPTOR_SIZE_AT, 4) == (uint32_t)container->copied)
            return CONTAINER_END;
        container->left = 1;
    }
    (void)reader_copy(container, io);
    return CONTAINER_MORE;
}

enum container_status zip_read(struct container *container, struct decoder_io *io)
{
    switch (container->phase) {
    case READER_DECODING:
        return reader_decode(container, io);
    case READER_COPYING:
        return reader_copy(container, io);
    case READER_COPYING_ALL:
        return copy_to_descriptor(container, io);
    default:
        return read_header(container, io);
    }
}
