/* Archives of files. Each entry is found by its signature, and read as a container by itself. */
#include "tokenizer/unpack/internal.h"

/* One entry of a tar file (POSIX's ustar, and GNU's), read from the magic inside its header. */

enum {
    BLOCK = 512,
    SIZE_AT = 124,
    SIZE_LENGTH = 12,
    MAGIC_AT = CONTAINER_LOOK_BACK,
};

/* 0 if this is no header, or its size is not in octal. What follows is then searched as it is. */
static uint64_t size_in(struct slice before)
{
    if (before.length < MAGIC_AT)
        return 0;
    struct slice header = slice_drop(before, before.length - MAGIC_AT);
    struct slice field = slice_take(slice_drop(header, SIZE_AT), SIZE_LENGTH);
    struct slice digits = slice_trim(slice_cut(&field, '\0'));
    uint64_t size = 0;
    for (size_t i = 0; i < digits.length; i++) {
        if (digits.data[i] < '0' || digits.data[i] > '7')
            return 0;
        size = size * 8 + (uint64_t)(digits.data[i] - '0');
    }
    return size;
}

void tar_start(struct container *container, struct slice before)
{
    container->left = size_in(before);
    container->skip = container->left ? BLOCK - MAGIC_AT : 1;
}

/* The next block is a header or the archive's end, unless the entry was cut short. */
static enum container_status check_after_tar_entry(struct container *container, struct slice next)
{
    const struct slice magic = SLICE("ustar");
    size_t magic_at = (size_t)(-container->copied % BLOCK) + MAGIC_AT;
    if (slice_starts_with(slice_drop(next, magic_at), magic))
        return CONTAINER_END;
    struct slice start = slice_take(next, magic_at + magic.length);
    container->may_end = !start.length || (!start.data[0] && slice_repeats_one_byte(start));
    if (next.length >= magic_at + magic.length)
        return container->may_end ? CONTAINER_END : CONTAINER_UNREADABLE;
    /* A pause would release these bytes, so a container among them cannot wait. */
    bool may_wait =
        signature_find(next, (struct surroundings){.more_follows = true}).result == SIGNATURE_NONE;
    return may_wait ? CONTAINER_HUNGRY : CONTAINER_UNREADABLE;
}

enum container_status tar_read(struct container *container, struct decoder_io *io)
{
    if (container->phase == READER_BETWEEN)
        return check_after_tar_entry(container, io->input);
    if (!container->left)
        return CONTAINER_END;
    return reader_end_member(container, reader_copy(container, io));
}

/*
 * One entry of a zip file, read from its local header (PKWARE's APPNOTE, section 4.3.7). The
 * central directory comes too late for a stream, and is not needed.
 */

enum {
    VERSION_AT = 4,
    FLAGS_AT = 6,
    METHOD_AT = 8,
    PACKED_SIZE_AT = 18,
    NAME_LENGTH_AT = 26,
    EXTRA_LENGTH_AT = 28,
    HEADER_LENGTH = 30,

    FLAG_ENCRYPTED = 1,
    FLAG_LZMA_END_MARK = 2,
    FLAG_DESCRIPTOR = 8,
    METHOD_STORED = 0,
    METHOD_DEFLATE = 8,
    METHOD_DEFLATE64 = 9,
    METHOD_BZIP2 = 12,
    METHOD_LZMA = 14,
    METHOD_OLD_ZSTD = 20,
    METHOD_ZSTD = 93,
    METHOD_XZ = 95,
    METHOD_PPMD = 98,
    VERSION_MIN = 10,
    VERSION_MAX = 63,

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

static const struct decoder *decoder_for(uint64_t method)
{
    static const struct decoder *const DECODERS[] = {
        [METHOD_DEFLATE] = &DECODER_DEFLATE, [METHOD_BZIP2] = &DECODER_BZIP2,
        [METHOD_LZMA] = &DECODER_ZIP_LZMA,   [METHOD_OLD_ZSTD] = &DECODER_ZSTD,
        [METHOD_ZSTD] = &DECODER_ZSTD,       [METHOD_XZ] = &DECODER_XZ,
    };
    return method < COUNT_OF(DECODERS) ? DECODERS[method] : NULL;
}

static const char *problem_with(uint64_t flags, uint64_t method)
{
    if (flags & FLAG_ENCRYPTED)
        return "it holds an encrypted zip entry, which cannot be opened";
    if (method == METHOD_DEFLATE64)
        return "it holds a zip entry in Deflate64, which cannot be opened";
    if (method == METHOD_PPMD)
        return "it holds a zip entry in PPMd, which cannot be opened";
    if (method != METHOD_STORED && !decoder_for(method))
        return "it holds a zip entry of an unknown method, which cannot be opened";
    return NULL;
}

/* A program that reads zip files holds the magic too, but with no version and name after it. */
static bool is_real_entry(uint64_t version, struct slice name)
{
    for (size_t i = 0; i < name.length; i++) {
        if ((uint8_t)name.data[i] < ' ')
            return false;
    }
    return name.length && version >= VERSION_MIN && version <= VERSION_MAX;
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
    if (!size && !(flags & FLAG_DESCRIPTOR))
        return CONTAINER_END;
    const char *problem = problem_with(flags, method);
    if (problem) {
        struct slice name = slice_drop(slice_take(header, extra_at), HEADER_LENGTH);
        return is_real_entry(reader_little_endian(header, VERSION_AT, 1), name)
                   ? reader_refuse(container, problem)
                   : CONTAINER_UNREADABLE;
    }
    container->left = size;
    if (method == METHOD_STORED) {
        container->phase = size ? READER_COPYING : READER_COPYING_ALL;
        return CONTAINER_MORE;
    }
    enum container_status status = reader_start(container, decoder_for(method));
    if (method == METHOD_LZMA && size && !(flags & FLAG_LZMA_END_MARK))
        container->phase = READER_DECODING_SOME;
    return status;
}

static enum container_status decode_some(struct container *container, struct decoder_io *io)
{
    struct slice input = io->input;
    size_t offered = container->left < input.length ? (size_t)container->left : input.length;
    io->input.length = offered;
    enum container_status status = reader_decode(container, io);
    size_t taken = offered - io->input.length;
    io->input = slice_drop(input, taken);
    container->left -= taken;
    bool is_over = status == CONTAINER_MORE && !container->left && !container->draining;
    return is_over ? CONTAINER_END : status;
}

static bool is_size(uint64_t size, uint64_t copied, uint64_t descriptor_length)
{
    return size + descriptor_length == copied ||
           size + descriptor_length + SIGNATURE_LENGTH == copied;
}

static bool ends_in_descriptor(struct zip_recent recent, uint64_t copied)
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
    struct zip_recent recent = container->recent;
    size_t length = 0;
    for (; length < text.length; length++) {
        uint64_t byte = (uint8_t)text.data[length];
        if (byte == 'P' && ends_in_descriptor(recent, container->copied + length))
            break;
        recent = (struct zip_recent){recent.before >> 8 | recent.last << 56,
                                     recent.last >> 8 | byte << 56};
    }
    container->recent = recent;
    container->left = length < text.length ? length : UINT64_MAX;
    return reader_copy(container, io);
}

/* A record follows, at once or after a descriptor, unless the entry was cut short. */
static enum container_status check_after_zip_entry(struct slice next)
{
    static const size_t PLACES[] = {0, DESCRIPTOR_LENGTH, DESCRIPTOR_ZIP64_LENGTH};
    const struct slice mark = SLICE("PK");
    for (size_t i = 0; i < COUNT_OF(PLACES); i++) {
        struct slice record = slice_drop(next, PLACES[i]);
        for (size_t zeros = 0; zeros < PADDING_MAX && record.length && !record.data[0]; zeros++)
            record = slice_drop(record, 1);
        if (record.length < mark.length)
            return CONTAINER_HUNGRY;
        if (slice_starts_with(record, mark))
            return CONTAINER_END;
    }
    return CONTAINER_UNREADABLE;
}

enum container_status zip_read(struct container *container, struct decoder_io *io)
{
    switch (container->phase) {
    case READER_BETWEEN:
        return check_after_zip_entry(io->input);
    case READER_DECODING:
        return reader_end_member(container, reader_decode(container, io));
    case READER_DECODING_SOME:
        return reader_end_member(container, decode_some(container, io));
    case READER_COPYING:
        return reader_end_member(container, reader_copy(container, io));
    case READER_COPYING_ALL:
        return reader_end_member(container, copy_to_descriptor(container, io));
    default:
        return reader_end_member(container, read_header(container, io));
    }
}
