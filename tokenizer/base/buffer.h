/*
 * Owned bytes: a queue that grows up to a cap and wipes whatever it has held.
 *
 * An append that passes the cap, or finds no memory, adds nothing and sets `failed`. Later appends
 * then do nothing, so a writer composes freely and looks at `failed` once, before using the result.
 * Any append may move the bytes, which ends the life of earlier views.
 */
#pragma once

#include "tokenizer/base/slice.h"

struct buffer {
    size_t limit; /* on the length */
    bool failed;

    char *memory;
    size_t capacity;
    size_t start, end; /* the content, within `memory` */
    size_t touched;    /* how far `memory` needs wiping */
};

#define BUFFER_UP_TO(cap) ((struct buffer){.limit = (cap)})

struct slice buffer_view(const struct buffer *buffer);
size_t buffer_length(const struct buffer *buffer);
/* The content, to be changed in place. */
char *buffer_bytes(struct buffer *buffer);
/* The content with a terminator after it, or "" if the buffer has failed. */
const char *buffer_string(struct buffer *buffer);

void buffer_append(struct buffer *buffer, struct slice bytes);
void buffer_append_text(struct buffer *buffer, const char *text);
void buffer_append_byte(struct buffer *buffer, char byte);
void buffer_append_number(struct buffer *buffer, uint64_t number);
void buffer_printf(struct buffer *buffer, const char *format, ...) PRINTF_LIKE(2, 3);

/* Puts `instead` in the place of each occurrence of `wanted`, which is not empty. */
void buffer_replace(struct buffer *buffer, struct slice wanted, struct slice instead);

/* Room for `size` bytes at the end, or NULL. Every byte written there must then be committed. */
MUST_CHECK char *buffer_reserve(struct buffer *buffer, size_t size);
void buffer_commit(struct buffer *buffer, size_t size);
/* A hint that about so much is to be appended, which saves growing in steps. */
void buffer_expect(struct buffer *buffer, size_t size);

/* Removes from the front. */
void buffer_drain(struct buffer *buffer, size_t size);
/* Removes from the back, down to `length`. */
void buffer_truncate(struct buffer *buffer, size_t length);
/* Empties the buffer and forgets a failure, but keeps the memory. */
void buffer_clear(struct buffer *buffer);
/* Wipes and frees the memory. The buffer stays usable, with the same cap. */
void buffer_release(struct buffer *buffer);
/* The same with no wiping, for a buffer that has held only ciphertext. */
void buffer_release_public(struct buffer *buffer);
