#include "tokenizer/base/encode.h"

#include <limits.h>
#include <openssl/evp.h>
#include <string.h>

#include "tokenizer/base/ascii.h"

void base64_encode(struct buffer *out, struct slice bytes)
{
    size_t size = (bytes.length + 2) / 3 * 4;
    char *room = buffer_reserve(out, size <= INT_MAX ? size : SIZE_MAX);
    if (!room)
        return;
    EVP_EncodeBlock((unsigned char *)room, (const unsigned char *)bytes.data, (int)bytes.length);
    buffer_commit(out, size);
}

void base64url_encode(struct buffer *out, struct slice bytes)
{
    size_t end = buffer_length(out);
    base64_encode(out, bytes);
    for (char *text = buffer_bytes(out); end < buffer_length(out) && text[end] != '='; end++) {
        if (text[end] == '+' || text[end] == '/')
            text[end] = text[end] == '+' ? '-' : '_';
    }
    buffer_truncate(out, end);
}

/* Or -1. By arithmetic, since branches on random digits are mispredicted. */
static int base64_value(unsigned char c)
{
    return -1 + (c - 'A' + 1) * ((unsigned)(c - 'A') < 26) +
           (c - 'a' + 27) * ((unsigned)(c - 'a') < 26) +
           (c - '0' + 53) * ((unsigned)(c - '0') < 10) + 63 * (c == '+') + 64 * (c == '/');
}

static bool is_base64(struct slice text)
{
    bool valid = text.length % 4 != 1;
    for (size_t i = 0; valid && i < text.length; i++)
        valid = base64_value((unsigned char)text.data[i]) >= 0;
    return valid;
}

/* OpenSSL's decoder needs padding, counts it as data, and takes white space. */
bool base64_decode(struct buffer *out, struct slice text)
{
    for (int i = 0; i < 2 && slice_ends_with(text, SLICE("=")); i++)
        text.length--;
    if (!text.length || !is_base64(text))
        return !text.length && !out->failed;

    char *room = buffer_reserve(out, text.length / 4 * 3 + text.length % 4 * 3 / 4);
    if (!room)
        return false;
    size_t size = 0;
    uint32_t bits = 0;
    for (size_t i = 0; i < text.length; i++) {
        bits = bits << 6 | (uint32_t)base64_value((unsigned char)text.data[i]);
        if (i % 4)
            room[size++] = (char)(bits >> (6 - i % 4 * 2));
    }
    buffer_commit(out, size);
    return true;
}

bool base64url_decode(struct buffer *out, struct slice text)
{
    SCOPED(buffer_release) struct buffer standard = BUFFER_UP_TO(text.length);
    for (size_t i = 0; i < text.length; i++) {
        char c = text.data[i];
        if (c == '+' || c == '/')
            return false;
        if (c == '-' || c == '_')
            c = c == '-' ? '+' : '/';
        buffer_append_byte(&standard, c);
    }
    return !standard.failed && base64_decode(out, buffer_view(&standard));
}

static void append_hex_byte(struct buffer *out, char byte, const char digits[static 16])
{
    const char pair[] = {digits[(unsigned char)byte >> 4], digits[byte & 0xf]};
    buffer_append(out, (struct slice){pair, sizeof pair});
}

/* The byte that the first two characters spell, or -1. */
static int leading_hex_byte(struct slice text)
{
    if (text.length < 2)
        return -1;
    int high = ascii_hex_value(text.data[0]);
    int low = ascii_hex_value(text.data[1]);
    return high < 0 || low < 0 ? -1 : high * 16 + low;
}

void hex_encode(struct buffer *out, struct slice bytes)
{
    for (size_t i = 0; i < bytes.length; i++)
        append_hex_byte(out, bytes.data[i], "0123456789abcdef");
}

bool hex_decode(void *bytes, size_t size, struct slice text)
{
    if (text.length != size * 2)
        return false;
    for (size_t i = 0; i < size; i++) {
        int byte = leading_hex_byte(slice_drop(text, i * 2));
        if (byte < 0)
            return false;
        ((unsigned char *)bytes)[i] = (unsigned char)byte;
    }
    return true;
}

void percent_encode(struct buffer *out, struct slice bytes, const char *keep)
{
    for (size_t i = 0; i < bytes.length; i++) {
        char c = bytes.data[i];
        if (ascii_is_alnum(c) || ascii_is_one_of(c, "-._~") || ascii_is_one_of(c, keep)) {
            buffer_append_byte(out, c);
        } else {
            buffer_append_byte(out, '%');
            append_hex_byte(out, c, "0123456789ABCDEF");
        }
    }
}

void percent_decode(struct buffer *out, struct slice text)
{
    while (text.length) {
        int byte = text.data[0] == '%' ? leading_hex_byte(slice_drop(text, 1)) : -1;
        buffer_append_byte(out, (char)(byte < 0 ? text.data[0] : byte));
        text = slice_drop(text, byte < 0 ? 1 : 3);
    }
}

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

size_t utf8_encode(char bytes[static UTF8_SIZE_MAX], uint32_t code)
{
    static const uint32_t leads[] = {0, 0xc0, 0xe0, 0xf0};
    int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    size_t size = 0;
    bytes[size++] = (char)(leads[more] | code >> 6 * more);
    while (more--)
        bytes[size++] = (char)(0x80 | (code >> 6 * more & 0x3f));
    return size;
}

void utf8_append(struct buffer *out, uint32_t code)
{
    char bytes[UTF8_SIZE_MAX];
    buffer_append(out, (struct slice){bytes, utf8_encode(bytes, code)});
}
