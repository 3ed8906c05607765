/* The containers of git's protocol. */
#include "tokenizer/base/encode.h"
#include "tokenizer/unpack/internal.h"

/* A git pack (gitformat-pack(5)): each whole object, and the bytes that each delta inserts. */

enum {
    COUNT_AT = 8,
    PACK_HEADER_LENGTH = 12,

    TYPE_OFFSET_DELTA = 6,
    TYPE_NAMED_DELTA = 7,
    SHA1_LENGTH = 20,
    SHA256_LENGTH = 32,
    NUMBER_MAX = 10,
    ZLIB_HEADER = 2,

    HIGH_BIT = 0x80,
};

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

static enum container_status start_object(struct container *container, struct decoder_io *io)
{
    if (!container->left)
        return CONTAINER_END;
    if (!io->input.length)
        return CONTAINER_HUNGRY;
    unsigned type = (uint8_t)io->input.data[0] >> 4 & 7;
    struct slice rest = drop_number(io->input);
    if (type == TYPE_OFFSET_DELTA) {
        rest = drop_number(rest);
    } else if (type == TYPE_NAMED_DELTA) {
        /* A pack does not say which hash names its objects; where the data starts does. */
        struct slice after_sha1 = slice_drop(rest, SHA1_LENGTH);
        container->has_long_ids |= after_sha1.length >= ZLIB_HEADER && !starts_zlib(after_sha1);
        rest = container->has_long_ids ? slice_drop(rest, SHA256_LENGTH) : after_sha1;
    }
    if (rest.length < ZLIB_HEADER)
        return CONTAINER_HUNGRY;
    if (!starts_zlib(rest))
        return CONTAINER_UNREADABLE;

    io->input = rest;
    container->left--;
    container->delta = (struct git_delta){.active = type >= TYPE_OFFSET_DELTA, .sizes = 2};
    return reader_start(container, &DECODER_DEFLATE);
}

/* Keeps the inserted bytes, joined: an instruction holds at most 127, and may split a secret. */
static size_t keep_insertions(struct git_delta *delta, char *bytes, size_t length)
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
    if (container->phase == READER_HEADER) {
        if (io->input.length < PACK_HEADER_LENGTH)
            return CONTAINER_HUNGRY;
        container->left = __builtin_bswap32((uint32_t)reader_little_endian(io->input, COUNT_AT, 4));
        container->phase = READER_BETWEEN;
        io->input = slice_drop(io->input, PACK_HEADER_LENGTH);
        return CONTAINER_MORE;
    }
    if (container->phase == READER_BETWEEN)
        return start_object(container, io);

    enum container_status status = reader_decode(container, io);
    if (container->delta.active) {
        io->discarded = io->made - keep_insertions(&container->delta, io->output, io->made);
        io->made -= io->discarded;
    }
    return reader_end_member(container, status);
}

/*
 * The packets in which a git server sends a pack (gitprotocol-pack(5)). Each has four hex digits of
 * length and a band. The first band is the pack, and the others are messages for the user.
 */

enum {
    DIGITS = 4,
    PACKET_HEADER_LENGTH = DIGITS + 1,
    BAND_DATA = 1,
};

static bool read_length(struct slice digits, size_t *length)
{
    uint8_t bytes[DIGITS / 2];
    if (digits.length != DIGITS || !hex_decode(bytes, sizeof bytes, digits))
        return false;
    *length = (size_t)bytes[0] << 8 | bytes[1];
    return true;
}

/* The signature starts at the band, or at the last digit of a packet too short for "PAC". */
static enum container_status read_first(struct container *container, struct decoder_io *io)
{
    if (io->input.data[0] != BAND_DATA) {
        container->left = (uint64_t)(io->input.data[0] - '0' - PACKET_HEADER_LENGTH);
        container->skip++;
    }
    container->skip++;
    container->phase = READER_COPYING;
    return CONTAINER_MORE;
}

size_t side_band_size_in(struct slice before)
{
    size_t length;
    bool is_header =
        before.length >= DIGITS && read_length(slice_drop(before, before.length - DIGITS), &length);
    return is_header && length > PACKET_HEADER_LENGTH ? length - PACKET_HEADER_LENGTH : 0;
}

static enum container_status read_packet_header(struct container *container, struct decoder_io *io)
{
    size_t length;
    if (io->input.length < DIGITS)
        return CONTAINER_HUNGRY;
    if (!read_length(slice_take(io->input, DIGITS), &length))
        return CONTAINER_UNREADABLE;
    if (length < DIGITS)
        return CONTAINER_END;
    if (length > DIGITS && io->input.length < PACKET_HEADER_LENGTH)
        return CONTAINER_HUNGRY;
    container->skip = length;
    if (length > PACKET_HEADER_LENGTH && io->input.data[DIGITS] == BAND_DATA) {
        container->skip = PACKET_HEADER_LENGTH;
        container->left = length - PACKET_HEADER_LENGTH;
        container->phase = READER_COPYING;
    }
    return CONTAINER_MORE;
}

enum container_status side_band_read(struct container *container, struct decoder_io *io)
{
    if (container->phase == READER_HEADER)
        return read_first(container, io);
    if (container->phase == READER_BETWEEN)
        return read_packet_header(container, io);
    enum container_status status = reader_copy(container, io);
    if (status != CONTAINER_END)
        return status;
    container->phase = READER_BETWEEN;
    return CONTAINER_MORE;
}
