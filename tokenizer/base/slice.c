#include "tokenizer/base/slice.h"

#include <string.h>

#include "tokenizer/base/ascii.h"

struct slice slice_of(const char *text)
{
    return (struct slice){text, text ? strlen(text) : 0};
}

struct slice slice_take(struct slice slice, size_t count)
{
    return (struct slice){slice.data, count < slice.length ? count : slice.length};
}

struct slice slice_drop(struct slice slice, size_t count)
{
    size_t dropped = slice_take(slice, count).length;
    return dropped ? (struct slice){slice.data + dropped, slice.length - dropped} : slice;
}

/*
 * For more than 2 KiB, glibc before 2.39 uses an instruction that on AMD's Zen 3 is twenty times
 * slower when the two addresses differ by a few bytes within their pages.
 */
void slice_copy(char *to, struct slice from)
{
    static const volatile size_t piece_max = 2048; /* or gcc would use that instruction itself */
    for (size_t size = piece_max; from.length > size; from = slice_drop(from, size))
        to = mempcpy(to, from.data, size);
    if (from.length)
        memcpy(to, from.data, from.length);
}

static bool is_blank(char c)
{
    return c == ' ' || c == '\t';
}

struct slice slice_trim(struct slice slice)
{
    while (slice.length && is_blank(slice.data[0]))
        slice = slice_drop(slice, 1);
    while (slice.length && is_blank(slice.data[slice.length - 1]))
        slice.length--;
    return slice;
}

struct slice slice_trim_space(struct slice slice)
{
    while (slice.length && ascii_is_one_of(slice.data[0], " \t\r\n"))
        slice = slice_drop(slice, 1);
    while (slice.length && ascii_is_one_of(slice.data[slice.length - 1], " \t\r\n"))
        slice.length--;
    return slice;
}

int slice_compare(struct slice a, struct slice b)
{
    size_t shared = slice_take(a, b.length).length;
    int order = shared ? memcmp(a.data, b.data, shared) : 0;
    return order ? order : (a.length > b.length) - (a.length < b.length);
}

bool slice_equal(struct slice a, struct slice b)
{
    return a.length == b.length && slice_compare(a, b) == 0;
}

bool slice_equal_nocase(struct slice a, struct slice b)
{
    if (a.length != b.length)
        return false;
    for (size_t i = 0; i < a.length; i++) {
        if (ascii_lower(a.data[i]) != ascii_lower(b.data[i]))
            return false;
    }
    return true;
}

bool slice_starts_with(struct slice slice, struct slice prefix)
{
    return slice_equal(slice_take(slice, prefix.length), prefix);
}

bool slice_starts_with_nocase(struct slice slice, struct slice prefix)
{
    return slice_equal_nocase(slice_take(slice, prefix.length), prefix);
}

bool slice_ends_with(struct slice slice, struct slice suffix)
{
    return slice.length >= suffix.length &&
           slice_equal(slice_drop(slice, slice.length - suffix.length), suffix);
}

size_t slice_find(struct slice slice, struct slice wanted)
{
    if (!slice.length || !wanted.length)
        return 0;
    /* memmem first fills a table, which costs more than all of a short search. */
    const size_t short_max = 64;
    if (slice.length <= short_max) {
        size_t at = slice_find_byte(slice, wanted.data[0]);
        while (at < slice.length && !slice_starts_with(slice_drop(slice, at), wanted))
            at += 1 + slice_find_byte(slice_drop(slice, at + 1), wanted.data[0]);
        return at;
    }
    const char *found = memmem(slice.data, slice.length, wanted.data, wanted.length);
    return found ? (size_t)(found - slice.data) : slice.length;
}

size_t slice_find_byte(struct slice slice, char wanted)
{
    const char *found = slice.length ? memchr(slice.data, wanted, slice.length) : NULL;
    return found ? (size_t)(found - slice.data) : slice.length;
}

bool slice_repeats_one_byte(struct slice slice)
{
    return slice.length && memcmp(slice.data, slice.data + 1, slice.length - 1) == 0;
}

bool slice_contains(struct slice slice, struct slice wanted)
{
    return slice_find(slice, wanted) < slice.length;
}

struct slice slice_cut(struct slice *rest, char separator)
{
    struct slice before = slice_take(*rest, slice_find_byte(*rest, separator));
    *rest = slice_drop(*rest, before.length + 1);
    return before;
}

uint32_t slice_hash(struct slice slice)
{
    uint32_t hash = 2166136261U;
    for (size_t i = 0; i < slice.length; i++)
        hash = (hash ^ (unsigned char)slice.data[i]) * 16777619U;
    return hash;
}

bool slice_to_number(struct slice slice, uint64_t max, uint64_t *number)
{
    uint64_t value = 0;
    for (size_t i = 0; i < slice.length; i++) {
        if (!ascii_is_digit(slice.data[i]) || __builtin_mul_overflow(value, 10, &value) ||
            __builtin_add_overflow(value, slice.data[i] - '0', &value))
            return false;
    }
    *number = value;
    return slice.length > 0 && value <= max;
}

bool slice_to_string(struct slice slice, char *string, size_t size)
{
    if (slice.length >= size || slice_find_byte(slice, '\0') < slice.length)
        return false;
    slice_copy(string, slice);
    string[slice.length] = '\0';
    return true;
}

struct slice slice_cut_at_any(struct slice *rest, const char *separators)
{
    size_t length = 0;
    while (length < rest->length && !ascii_is_one_of(rest->data[length], separators))
        length++;
    struct slice word = slice_take(*rest, length);
    *rest = slice_drop(*rest, length + 1);
    return word;
}

bool slice_is_among_nocase(struct slice word, const char *const *words)
{
    while (*words && !slice_equal_nocase(word, slice_of(*words)))
        words++;
    return *words != NULL;
}
