/*
 * A run of base64 in either alphabet of RFC 4648, as MIME, YAML, JSON and forms carry it: in lines,
 * indented, and with escapes. Each byte is given as soon as its last bit has come.
 */
#include "tokenizer/base/ascii.h"
#include "tokenizer/base/encode.h"
#include "tokenizer/unpack/internal.h"

/* One more than each character's value, so that 0 stands for all the others. */
#define RUN_2(first, value) [(first)] = (value) + 1, [(first) + 1] = (value) + 2
#define RUN_8(first, value)                                                                \
    RUN_2(first, value), RUN_2((first) + 2, (value) + 2), RUN_2((first) + 4, (value) + 4), \
        RUN_2((first) + 6, (value) + 6)
static const uint8_t VALUES[UINT8_MAX + 1] = {
    RUN_8('A', 0),  RUN_8('I', 8),  RUN_8('Q', 16), RUN_2('Y', 24), RUN_8('a', 26),
    RUN_8('i', 34), RUN_8('q', 42), RUN_2('y', 50), RUN_8('0', 52), RUN_2('8', 60),
    ['+'] = 63,     ['-'] = 63,     ['/'] = 64,     ['_'] = 64,
};

/* A character, and how many bytes spell it: 0 if they have not all come. */
struct spelled {
    uint8_t character;
    size_t length;
};

static struct spelled read_hex(struct slice text, struct slice prefix)
{
    struct spelled spelled = {.length = prefix.length + 2};
    if (!slice_starts_with(text, slice_take(prefix, text.length)))
        return spelled;
    if (text.length < spelled.length)
        return (struct spelled){0};
    if (!hex_decode(&spelled.character, 1, slice_take(slice_drop(text, prefix.length), 2)))
        spelled.character = 0;
    return spelled;
}

static struct spelled read_character(struct slice text)
{
    if (text.data[0] == '%')
        return read_hex(text, SLICE("%"));
    if (text.data[0] != '\\')
        return (struct spelled){(uint8_t)text.data[0], 1};
    if (text.length > 1 && ascii_is_one_of(text.data[1], "/nr"))
        return (struct spelled){text.data[1] == '/' ? '/' : '\n', 2};
    return read_hex(text, SLICE("\\u00"));
}

enum container_status base64_read(struct container *container, struct decoder_io *io)
{
    struct base64_state state = container->base64;
    struct slice text = io->input;
    size_t made = 0;
    enum container_status status = CONTAINER_MORE;
    while (made < io->capacity) {
        struct spelled next = text.length ? read_character(text) : (struct spelled){0};
        unsigned value = VALUES[next.character];
        bool is_layout = next.character == '\r' || next.character == '\n' ||
                         (state.after_break && (next.character == ' ' || next.character == '\t'));
        if (!value && !is_layout) {
            status = next.length ? CONTAINER_END : CONTAINER_HUNGRY;
            break;
        }
        text = (struct slice){text.data + next.length, text.length - next.length};
        state.after_break = !value;
        if (!value)
            continue;
        state.bits = state.bits << 6 | (value - 1);
        state.bit_count += 6;
        if (state.bit_count >= 8) {
            state.bit_count -= 8;
            io->output[made++] = (char)(state.bits >> state.bit_count);
        }
    }
    container->base64 = state;
    container->may_end = true;
    io->input = text;
    io->made = made;
    return status;
}
