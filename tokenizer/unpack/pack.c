/* A git pack (gitformat-pack(5)): each whole object, and the bytes that each delta inserts. */
#include "tokenizer/unpack/reader.h"

enum {
    COUNT_AT = 8,
    HEADER_LENGTH = 12,

    TYPE_OFFSET_DELTA = 6,
    TYPE_NAMED_DELTA = 7,
    SHA1_LENGTH = 20,
    SHA256_LENGTH = 32,
    NUMBER_MAX = 10,
    ZLIB_HEADER = 2,

    HIGH_BIT = 0x80,
};

static enum container_status read_header(struct container *container, struct decoder_io *io)
{
    if (io->input.length < HEADER_LENGTH)
        return CONTAINER_HUNGRY;
    container->left = __builtin_bswap32((uint32_t)reader_little_endian(io->input, COUNT_AT, 4));
    container->phase = READER_BETWEEN;
    io->input = slice_drop(io->input, HEADER_LENGTH);
    return CONTAINER_MORE;
}

/* Drops a number of variable length. One that is cut short leaves nothing. */
static struct slice drop_number(struct slice text)
{
    size_t length = 1;
    while (length < NUMBER_MAX && length <= text.length && text.data[length - 1] & HIGH_BIT)
        length++;
    return slice_drop(text, length);
}

/* RFC 1950 section 2.2. */
static bool starts_zlib(struct slice text)
{
    unsigned header = __builtin_bswap16((uint16_t)reader_little_endian(text, 0, ZLIB_HEADER));
    return (header & 0x8f20) == 0x0800 && header % 31 == 0;
}

/* A pack does not say which hash names its objects; where the data starts does. */
static struct slice drop_name(struct container *container, struct slice text)
{
    struct slice rest = slice_drop(text, SHA1_LENGTH);
    container->has_long_ids |= rest.length >= ZLIB_HEADER && !starts_zlib(rest);
    return container->has_long_ids ? slice_drop(text, SHA256_LENGTH) : rest;
}

static enum container_status start_object(struct container *container, struct decoder_io *io)
{
    if (!container->left)
        return CONTAINER_END;
    if (!io->input.length)
        return CONTAINER_HUNGRY;
    unsigned type = (uint8_t)io->input.data[0] >> 4 & 7;
    struct slice rest = drop_number(io->input);
    if (type == TYPE_OFFSET_DELTA)
        rest = drop_number(rest);
    else if (type == TYPE_NAMED_DELTA)
        rest = drop_name(container, rest);
    if (rest.length < ZLIB_HEADER)
        return CONTAINER_HUNGRY;
    if (!starts_zlib(rest))
        return CONTAINER_UNREADABLE;

    io->input = rest;
    container->left--;
    container->delta = (struct delta){.active = type >= TYPE_OFFSET_DELTA, .sizes = 2};
    return reader_start(container, &DECODER_DEFLATE);
}

/* Keeps the inserted bytes, joined: an instruction holds at most 127, and may split a secret. */
static size_t keep_insertions(struct delta *delta, char *bytes, size_t length)
{
    size_t kept = 0;
    for (size_t i = 0; i < length; i++) {
        uint8_t byte = (uint8_t)bytes[i];
        bytes[i] = 0;
        if (delta->literals) {
            delta->literals--;
            bytes[kept++] = (char)byte;
        } else if (delta->sizes) {
            delta->sizes -= !(byte & HIGH_BIT);
        } else if (delta->operands) {
            delta->operands--;
        } else if (byte & HIGH_BIT) {
            delta->operands = (unsigned)__builtin_popcount(byte) - 1;
        } else {
            delta->literals = byte;
        }
    }
    return kept;
}

enum container_status pack_read(struct container *container, struct decoder_io *io)
{
    if (container->phase == READER_HEADER)
        return read_header(container, io);
    if (container->phase == READER_BETWEEN)
        return start_object(container, io);

    enum container_status status = reader_decode(container, io);
    if (container->delta.active) {
        io->discarded = io->made - keep_insertions(&container->delta, io->output, io->made);
        io->made -= io->discarded;
    }
    return reader_end_member(container, status);
}
