/*
 * Snappy, by libsnappy, in both forms that go by that name: one bare block, as Prometheus and Loki
 * send it, or the framing format, which gRPC and OpenTelemetry's collector use. The library knows
 * only whole blocks, so this file finds where each ends. Checksums are not verified, since a wrong
 * one hides nothing.
 */
#include <snappy-c.h>

#include "tokenizer/unpack/internal.h"

#define STREAM_START SLICE("\xff\6\0\0")

enum {
    CAPACITY_MIN = 4096,
    LENGTH_BYTES_MAX = 5,
    /* The framing format: a chunk is a type, a length, and for data a checksum before that. */
    CHUNK_HEADER = 4,
    CHUNK_CHECKSUM = 4,
    CHUNK_DECODED_MAX = 64 * 1024,
    CHUNK_COMPRESSED = 0,
    CHUNK_STORED = 1,
    CHUNK_SKIPPABLE_MIN = 0x80,
    /* The two low bits of an element of a block. The other two values are copies as well. */
    TAG_LITERAL = 0,
    TAG_NEAR_COPY = 1,
    LITERAL_SHORT_MAX = 60,
};

struct snappy {
    struct budget *budget;
    enum {
        FORM_UNKNOWN,
        FORM_FRAMED,
        FORM_BLOCK,
        FORM_BLOCK_OVER,
    } form;
    /* The block or the chunk that is being gathered, and the length at which to look at it next. */
    char *bytes;
    size_t length, capacity;
    uint64_t wanted;
    /* Of a bare block: where its next element starts, what it declares, and what it has so far. */
    uint64_t next, declared, counted;
    size_t skip; /* what is left of a chunk that holds no data */
    char *decoded;
    struct slice ungiven;
};

static bool open_snappy(void *state, struct budget *budget)
{
    *(struct snappy *)state = (struct snappy){.budget = budget, .wanted = 1};
    return true;
}

static void close_snappy(void *state)
{
    struct snappy *self = state;
    unpack_free(self->budget, self->bytes);
    unpack_free(self->budget, self->decoded);
}

/* Memory grows with the bytes that have come, so no declared length buys any. */
static bool gather(struct snappy *self, struct slice *input)
{
    struct slice more = slice_take(*input, (size_t)(self->wanted - self->length));
    if (more.length > self->capacity - self->length) {
        size_t capacity = CAPACITY_MIN + 2 * (self->length + more.length);
        char *bytes = unpack_allocate(self->budget, capacity);
        if (!bytes)
            return false;
        slice_copy(bytes, (struct slice){self->bytes, self->length});
        unpack_free(self->budget, self->bytes);
        self->bytes = bytes;
        self->capacity = capacity;
    }
    slice_copy(self->bytes + self->length, more);
    self->length += more.length;
    *input = slice_drop(*input, more.length);
    return true;
}

static enum unpack_status decode(struct snappy *self, struct slice block, size_t most)
{
    size_t length;
    if (snappy_uncompressed_length(block.data, block.length, &length) != SNAPPY_OK || length > most)
        return UNPACK_DAMAGED;
    unpack_free(self->budget, self->decoded);
    self->decoded = unpack_allocate(self->budget, length);
    if (!self->decoded)
        return UNPACK_NO_MEMORY;
    if (snappy_uncompress(block.data, block.length, self->decoded, &length) != SNAPPY_OK)
        return UNPACK_DAMAGED;
    self->ungiven = (struct slice){self->decoded, length};
    return UNPACK_OK;
}

/* Whether so many bytes are at hand. If not, they are asked for. */
static bool has(struct snappy *self, uint64_t length)
{
    self->wanted = length;
    return self->length >= length;
}

static enum unpack_status read_chunk(struct snappy *self, struct slice bytes)
{
    if (!has(self, CHUNK_HEADER))
        return UNPACK_OK;
    uint8_t type = (uint8_t)bytes.data[0];
    size_t size = (size_t)reader_little_endian(bytes, 1, CHUNK_HEADER - 1);
    bool is_skipped = type >= CHUNK_SKIPPABLE_MIN;
    if (!is_skipped && (type > CHUNK_STORED || size < CHUNK_CHECKSUM ||
                        size > CHUNK_CHECKSUM + snappy_max_compressed_length(CHUNK_DECODED_MAX)))
        return UNPACK_DAMAGED;
    if (!is_skipped && !has(self, CHUNK_HEADER + size))
        return UNPACK_OK;

    self->length = 0;
    self->wanted = CHUNK_HEADER;
    self->skip = is_skipped ? size : 0;
    struct slice data = slice_drop(bytes, CHUNK_HEADER + CHUNK_CHECKSUM);
    if (type == CHUNK_STORED)
        self->ungiven = data;
    return type == CHUNK_COMPRESSED ? decode(self, data, CHUNK_DECODED_MAX) : UNPACK_OK;
}

/* Counts the element at `next` once its tag and its operand are at hand. False if it is invalid. */
static bool count_element(struct snappy *self, struct slice bytes)
{
    uint8_t tag = (uint8_t)bytes.data[self->next];
    unsigned kind = tag & 3U;
    uint64_t length = (tag >> 2) + 1U;
    size_t long_form = length > LITERAL_SHORT_MAX ? (size_t)length - LITERAL_SHORT_MAX : 0;
    size_t operand_size = kind == TAG_LITERAL ? long_form : 1U << (kind - 1);
    if (!has(self, self->next + 1 + operand_size))
        return true;
    uint64_t operand = reader_little_endian(bytes, (size_t)self->next + 1, operand_size);
    self->next += 1 + operand_size;
    if (kind == TAG_NEAR_COPY) {
        length = 4 + (tag >> 2 & 7U);
        operand |= (uint64_t)(tag >> 5) << 8;
    }
    if (kind == TAG_LITERAL) {
        length = operand_size ? operand + 1 : length;
        self->next += length;
    } else if (!operand || operand > self->counted) {
        return false;
    }
    self->counted += length;
    return self->counted <= self->declared;
}

/* A bare block has no end mark: it is whole when its elements add up to the length it declares. */
static enum unpack_status read_block(struct snappy *self, struct slice bytes)
{
    if (!self->next) {
        size_t declared;
        if (snappy_uncompressed_length(bytes.data, bytes.length, &declared) != SNAPPY_OK) {
            self->wanted = self->length + 1;
            return self->length < LENGTH_BYTES_MAX ? UNPACK_OK : UNPACK_DAMAGED;
        }
        self->declared = declared;
        while (bytes.data[self->next++] & 0x80)
            continue;
    }
    while (self->counted < self->declared) {
        uint64_t before = self->next;
        if (!has(self, self->next + 1))
            return UNPACK_OK;
        if (!count_element(self, bytes))
            return UNPACK_DAMAGED;
        if (self->next == before)
            return UNPACK_OK;
    }
    if (!has(self, self->next))
        return UNPACK_OK;
    self->form = FORM_BLOCK_OVER;
    if (self->declared > DECODER_SNAPPY_BLOCK_MAX)
        return UNPACK_BLOCK_TOO_LARGE;
    return decode(self, bytes, DECODER_SNAPPY_BLOCK_MAX);
}

/* A bare block may start with these four bytes too, but no encoder opens 895 bytes in that way. */
static enum unpack_status look(struct snappy *self)
{
    struct slice bytes = {self->bytes, self->length};
    if (self->form == FORM_UNKNOWN && !slice_starts_with(STREAM_START, bytes))
        self->form = FORM_BLOCK;
    else if (self->form == FORM_UNKNOWN && bytes.length == STREAM_START.length)
        self->form = FORM_FRAMED;
    if (self->form != FORM_UNKNOWN)
        return self->form == FORM_FRAMED ? read_chunk(self, bytes) : read_block(self, bytes);
    self->wanted++;
    return UNPACK_OK;
}

static bool is_at_end(const struct snappy *self)
{
    return self->form == FORM_BLOCK_OVER ||
           (self->form == FORM_FRAMED && !self->length && !self->skip);
}

/* It stops at the end of each chunk, so that no part of the next one passes for judged. */
static enum unpack_status step(void *state, struct decoder_io *io)
{
    struct snappy *self = state;
    enum unpack_status status = UNPACK_OK;
    while (status == UNPACK_OK && io->input.length && !self->ungiven.length) {
        if (self->form == FORM_BLOCK_OVER)
            return UNPACK_DAMAGED;
        if (self->skip) {
            size_t skipped = slice_take(io->input, self->skip).length;
            io->input = slice_drop(io->input, skipped);
            self->skip -= skipped;
        } else if (!gather(self, &io->input)) {
            return UNPACK_NO_MEMORY;
        } else if (self->length == self->wanted) {
            status = look(self);
        }
        if (is_at_end(self))
            break;
    }
    struct slice given = slice_take(self->ungiven, io->capacity);
    slice_copy(io->output, given);
    io->made = given.length;
    self->ungiven = slice_drop(self->ungiven, given.length);
    io->at_end = is_at_end(self) && !self->ungiven.length;
    return status;
}

const struct decoder DECODER_SNAPPY = {sizeof(struct snappy), step, open_snappy, close_snappy,
                                       .has_blocks = true};
