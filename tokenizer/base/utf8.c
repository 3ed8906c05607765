#include "tokenizer/base/utf8.h"

size_t utf8_decode(struct slice text, uint32_t *code)
{
    static const uint32_t smallest_of_size[] = {0, 0, 0x80, 0x800, 0x10000};
    if (!text.length)
        return 0;
    uint32_t value = (unsigned char)text.data[0];
    if (value < 0x80) {
        *code = value;
        return 1;
    }

    size_t size = value >= 0xf0 ? 4 : value >= 0xe0 ? 3 : 2;
    if (value < 0xc2 || value > 0xf4 || text.length < size)
        return 0;
    value &= 0x7fU >> size;
    for (size_t i = 1; i < size; i++) {
        uint32_t next = (unsigned char)text.data[i];
        if ((next & 0xc0) != 0x80)
            return 0;
        value = value << 6 | (next & 0x3f);
    }
    if (value < smallest_of_size[size] || value > 0x10ffff || (value >= 0xd800 && value <= 0xdfff))
        return 0;
    *code = value;
    return size;
}

bool utf8_is_printable(uint32_t code)
{
    bool control = code < 0x20 || (code >= 0x7f && code <= 0x9f);
    bool layout = code == 0x061c || code == 0x200e || code == 0x200f ||
                  (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
    return !control && !layout;
}

bool utf8_is_valid(struct slice text)
{
    uint32_t code = 0;
    for (size_t size; text.length && (size = utf8_decode(text, &code));)
        text = slice_drop(text, size);
    return !text.length;
}

void utf8_append(struct buffer *out, uint32_t code)
{
    static const uint32_t leads[] = {0, 0xc0, 0xe0, 0xf0};
    int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    buffer_append_byte(out, (char)(leads[more] | code >> 6 * more));
    while (more--)
        buffer_append_byte(out, (char)(0x80 | (code >> 6 * more & 0x3f)));
}
