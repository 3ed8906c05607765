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
    /* Section 4.3.9: a checksum and two sizes, after a signature that may be missing. */
    DESCRIPTOR_LENGTH = 12,
    DESCRIPTOR_ZIP64_LENGTH = 20,
    SIGNATURE_LENGTH = 4,
    /* Tools that align entries, or rewrite one in place, leave zeros before the next record. */
    PADDING_MAX = 4096,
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

static bool is_size(uint64_t size, uint64_t copied, uint64_t descriptor_length)
{
    return size + descriptor_length == copied ||
           size + descriptor_length + SIGNATURE_LENGTH == copied;
}

static bool ends_in_descriptor(struct recent recent, uint64_t copied)
{
    uint32_t size = (uint32_t)recent.last;
    return (size == recent.last >> 32 && is_size(size, copied, DESCRIPTOR_LENGTH)) ||
           (recent.last == recent.before && is_size(recent.last, copied, DESCRIPTOR_ZIP64_LENGTH));
}

/*
 * A stored entry of unknown size ends where a record follows a descriptor that gives the size so
 * far. The descriptor is known only in hindsight, so it counts as the member's last bytes.
 */
static enum container_status copy_to_descriptor(struct container *container, struct decoder_io *io)
{
    struct slice text = slice_take(io->input, io->capacity);
    struct recent recent = container->recent;
    size_t length = 0;
    for (; length < text.length; length++) {
        uint64_t byte = (uint8_t)text.data[length];
        if (byte == 'P' && ends_in_descriptor(recent, container->copied + length))
            break;
        recent =
            (struct recent){recent.before >> 8 | recent.last << 56, recent.last >> 8 | byte << 56};
    }
    container->recent = recent;
    container->left = length < text.length ? length : UINT64_MAX;
    return reader_copy(container, io);
}

static enum container_status read_entry(struct container *container, struct decoder_io *io)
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

static struct slice skip_padding(struct slice bytes)
{
    struct slice padding = slice_take(bytes, PADDING_MAX);
    size_t zeros = 0;
    while (zeros < padding.length && !padding.data[zeros])
        zeros++;
    return slice_drop(bytes, zeros);
}

/* A record follows, at once or after a descriptor, unless the entry was cut short. */
static enum container_status check_sequel(struct slice sequel)
{
    static const size_t PLACES[] = {0, DESCRIPTOR_LENGTH, DESCRIPTOR_ZIP64_LENGTH};
    const struct slice mark = SLICE("PK");
    for (size_t i = 0; i < COUNT_OF(PLACES); i++) {
        struct slice record = skip_padding(slice_drop(sequel, PLACES[i]));
        if (record.length < mark.length)
            return CONTAINER_HUNGRY;
        if (slice_starts_with(record, mark))
            return CONTAINER_END;
    }
    return CONTAINER_UNREADABLE;
}

enum container_status zip_read(struct container *container, struct decoder_io *io)
{
    if (container->phase == READER_BETWEEN)
        return check_sequel(io->input);
    return reader_end_member(container, read_entry(container, io));
}
