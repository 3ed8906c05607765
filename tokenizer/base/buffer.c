#include "tokenizer/base/buffer.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    CAPACITY_MIN = 512,
    NUMBER_DIGITS_MAX = 20
};

size_t buffer_length(const struct buffer *buffer)
{
    return buffer->end - buffer->start;
}

struct slice buffer_view(const struct buffer *buffer)
{
    return slice_drop((struct slice){buffer->memory, buffer->end}, buffer->start);
}

char *buffer_bytes(struct buffer *buffer)
{
    return buffer->memory ? buffer->memory + buffer->start : NULL;
}

const char *buffer_string(struct buffer *buffer)
{
    char *end = buffer_reserve(buffer, 0);
    if (!end)
        return "";
    *end = '\0';
    return buffer_bytes(buffer);
}

static void wipe_and_free(struct buffer *buffer)
{
    if (buffer->memory)
        explicit_bzero(buffer->memory, buffer->touched);
    free(buffer->memory);
}

/*
 * Moves the content to the start of memory that holds `needed` bytes. It never calls realloc, which
 * could leave a copy of a secret in freed memory.
 */
static bool make_room(struct buffer *buffer, size_t needed)
{
    size_t length = buffer_length(buffer);
    /* Sliding pays only when it frees as much as it moves; else a queue would go quadratic. */
    if (buffer->memory && needed <= buffer->capacity &&
        (buffer->start >= length || buffer->capacity >= buffer->limit)) {
        memmove(buffer->memory, buffer->memory + buffer->start, length);
    } else {
        size_t capacity = buffer->capacity ? buffer->capacity * 2 : CAPACITY_MIN;
        capacity = capacity < needed ? needed : capacity;
        capacity = capacity > buffer->limit ? buffer->limit : capacity;
        /* One more byte, for the terminator of buffer_string. */
        char *memory = capacity < SIZE_MAX ? malloc(capacity + 1) : NULL;
        if (!memory)
            return false;
        slice_copy(memory, buffer_view(buffer));
        wipe_and_free(buffer);
        buffer->memory = memory;
        buffer->capacity = capacity;
        buffer->touched = length;
    }
    buffer->start = 0;
    buffer->end = length;
    return true;
}

char *buffer_reserve(struct buffer *buffer, size_t size)
{
    size_t length = buffer_length(buffer);
    bool fits = buffer->memory && size <= buffer->capacity - buffer->end;
    if (buffer->failed || size > buffer->limit - length ||
        (!fits && !make_room(buffer, length + size))) {
        buffer->failed = true;
        return NULL;
    }
    return buffer->memory + buffer->end;
}

void buffer_commit(struct buffer *buffer, size_t size)
{
    buffer->end += size;
    if (buffer->end > buffer->touched)
        buffer->touched = buffer->end;
}

void buffer_append(struct buffer *buffer, struct slice bytes)
{
    char *room = bytes.length ? buffer_reserve(buffer, bytes.length) : NULL;
    if (!room)
        return;
    slice_copy(room, bytes);
    buffer_commit(buffer, bytes.length);
}

void buffer_append_text(struct buffer *buffer, const char *text)
{
    buffer_append(buffer, slice_of(text));
}

void buffer_append_byte(struct buffer *buffer, char byte)
{
    char *room = buffer_reserve(buffer, 1);
    if (!room)
        return;
    *room = byte;
    buffer_commit(buffer, 1);
}

void buffer_append_number(struct buffer *buffer, uint64_t number)
{
    char digits[NUMBER_DIGITS_MAX];
    size_t first = sizeof digits;
    do {
        digits[--first] = (char)('0' + number % 10);
        number /= 10;
    } while (number);
    buffer_append(buffer, (struct slice){digits + first, sizeof digits - first});
}

void buffer_printf(struct buffer *buffer, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    int size = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);

    char *room = size < 0 ? NULL : buffer_reserve(buffer, (size_t)size);
    if (!room) {
        buffer->failed = true;
        return;
    }
    va_start(arguments, format);
    (void)vsnprintf(room, (size_t)size + 1, format, arguments);
    va_end(arguments);
    buffer_commit(buffer, (size_t)size);
}

void buffer_drain(struct buffer *buffer, size_t size)
{
    if (size < buffer_length(buffer))
        buffer->start += size;
    else
        buffer->start = buffer->end = 0;
}

void buffer_truncate(struct buffer *buffer, size_t length)
{
    if (length < buffer_length(buffer))
        buffer->end = buffer->start + length;
}

void buffer_clear(struct buffer *buffer)
{
    buffer->start = buffer->end = 0;
    buffer->failed = false;
}

void buffer_expect(struct buffer *buffer, size_t size)
{
    size_t length = buffer_length(buffer);
    if (size > buffer->capacity - buffer->end && size <= buffer->limit - length)
        (void)make_room(buffer, length + size);
}

void buffer_release_public(struct buffer *buffer)
{
    buffer->touched = 0;
    buffer_release(buffer);
}

void buffer_release(struct buffer *buffer)
{
    wipe_and_free(buffer);
    *buffer = BUFFER_UP_TO(buffer->limit);
}

void buffer_replace(struct buffer *buffer, struct slice wanted, struct slice instead)
{
    struct slice rest = buffer_view(buffer);
    if (buffer->failed || !slice_contains(rest, wanted))
        return;
    struct buffer replaced = BUFFER_UP_TO(buffer->limit);
    for (size_t at = 0; (at = slice_find(rest, wanted)) < rest.length;) {
        buffer_append(&replaced, slice_take(rest, at));
        buffer_append(&replaced, instead);
        rest = slice_drop(rest, at + wanted.length);
    }
    buffer_append(&replaced, rest);
    buffer_release(buffer);
    *buffer = replaced;
}
