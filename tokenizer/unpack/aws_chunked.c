/*
 * aws-chunked, in which AWS's clients upload: HTTP's chunks once more, inside the body. Extensions
 * and trailers are skipped.
 */
#include <string.h>

#include "tokenizer/base/ascii.h"
#include "tokenizer/unpack/decoder.h"

enum {
    SIZE_DIGITS_MAX = 15
};

/* What the next byte belongs to. */
enum chunk_place {
    IN_SIZE,
    IN_EXTENSION,
    IN_SIZE_LF,
    IN_DATA,
    IN_DATA_CR,
    IN_DATA_LF,
    IN_TRAILERS,
};

struct unchunker {
    enum chunk_place place;
    unsigned digits;
    uint64_t left; /* of the chunk */
};

static bool take_size_byte(struct unchunker *self, char byte)
{
    int digit = ascii_hex_value(byte);
    if (digit >= 0) {
        self->left = self->left << 4 | (unsigned)digit;
        return ++self->digits <= SIZE_DIGITS_MAX;
    }
    self->place = byte == ';' ? IN_EXTENSION : IN_SIZE_LF;
    return self->digits && (byte == ';' || byte == '\r');
}

static bool take_framing_byte(struct unchunker *self, char byte)
{
    switch (self->place) {
    case IN_SIZE:
        return take_size_byte(self, byte);
    case IN_EXTENSION:
        self->place = byte == '\r' ? IN_SIZE_LF : IN_EXTENSION;
        return byte != '\n';
    case IN_SIZE_LF:
        self->place = self->left ? IN_DATA : IN_TRAILERS;
        self->digits = 0;
        return byte == '\n';
    case IN_DATA_CR:
        self->place = IN_DATA_LF;
        return byte == '\r';
    case IN_DATA_LF:
        self->place = IN_SIZE;
        return byte == '\n';
    case IN_DATA:
    case IN_TRAILERS:
        break;
    }
    return true;
}

static void copy_data(struct unchunker *self, struct decoder_io *io)
{
    size_t room = io->capacity - io->made;
    struct slice data = slice_take(io->input, self->left < room ? (size_t)self->left : room);
    memcpy(io->output + io->made, data.data, data.length);
    io->made += data.length;
    io->input = slice_drop(io->input, data.length);
    self->left -= data.length;
    if (!self->left)
        self->place = IN_DATA_CR;
}

static enum unpack_status step(void *state, struct decoder_io *io)
{
    struct unchunker *self = state;
    while (io->input.length && io->made < io->capacity) {
        if (self->place == IN_DATA)
            copy_data(self, io);
        else if (take_framing_byte(self, io->input.data[0]))
            io->input = slice_drop(io->input, 1);
        else
            return UNPACK_DAMAGED;
    }
    io->at_end = self->place == IN_TRAILERS;
    return UNPACK_OK;
}

const struct decoder DECODER_AWS_CHUNKED = {sizeof(struct unchunker), .step = step};
