/*
 * The fields of a message between two processes of this program. Each function writes its field or
 * reads it, as the wire says, so one description of a message serves both ends and they cannot
 * drift apart.
 *
 * Reading checks every bound, and fills zeroed fields. After the first fault all reads give zero or
 * nothing, so a description runs to its end and its user asks wire_is_sound once. What was read
 * must then be released as usual.
 */
#pragma once

#include "proxy/base/json.h"
#include "proxy/policy/model/record.h"

struct wire {
    struct buffer *out; /* NULL to read */
    struct slice in;
    bool has_failed;
};

/* Whether all was written, or all was read and nothing is left over. */
MUST_CHECK bool wire_is_sound(const struct wire *wire);

/* Returns `number`, or the one that was read. */
MUST_CHECK uint64_t wire_number(struct wire *wire, uint64_t number, uint64_t max);
/* For a variable of any integer or enum type. It must not be negative. */
#define WIRE_NUMBER(wire, variable, max) \
    ((variable) = (__typeof__(variable))wire_number(wire, (uint64_t)(variable), max))
void wire_flag(struct wire *wire, bool *flag);

/* These two borrow what they read from the message. The second may be NULL. */
void wire_slice(struct wire *wire, struct slice *bytes, size_t max);
void wire_borrowed_text(struct wire *wire, const char **text, size_t max);

/* A terminated text in an array of `size`. */
void wire_array(struct wire *wire, char *text, size_t size);
/* From malloc, or NULL. */
void wire_text(struct wire *wire, char **text, size_t max);
void wire_list(struct wire *wire, struct text_list *list, size_t count_max, size_t length_max);
/* The buffer's cap is the bound. */
void wire_buffer(struct wire *wire, struct buffer *buffer);
/* It may be NULL. */
void wire_secret(struct wire *wire, struct secret **secret);
void wire_json(struct wire *wire, cJSON **tree, size_t max);
void wire_record(struct wire *wire, const struct record_type *type, struct record *record);
void wire_records(struct wire *wire, const struct record_type *type, struct record_array *records);

/* The bytes of a struct that has no pointer. Nothing is checked, so the writer must be trusted. */
void wire_trusted(struct wire *wire, void *data, size_t size);
