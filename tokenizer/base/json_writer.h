/*
 * Writes JSON into a buffer, which wipes what it has held. The result is valid whatever the input,
 * and safe on a terminal: what utf8_is_printable refuses is escaped, and a byte that is not UTF-8
 * becomes U+FFFD. All JSON that the program makes is written here; cJSON only parses.
 */
#pragma once

#include "tokenizer/base/buffer.h"

/* One JSON value, written as it is described. `key` is NULL but for the members of an object. */
struct json_writer {
    struct buffer *out;
    bool is_indented; /* for people; otherwise there is no white space */
    bool keeps_bytes; /* that are not UTF-8, for text that only this program reads again */

    unsigned depth;
    bool needs_comma;
};

/* `bracket` is one of {, }, [ and ]. */
void json_open(struct json_writer *json, const char *key, char bracket);
void json_close(struct json_writer *json, char bracket);
/* NULL is written as null. */
void json_string(struct json_writer *json, const char *key, const char *value);
void json_slice(struct json_writer *json, const char *key, struct slice value);
void json_bool(struct json_writer *json, const char *key, bool value);
void json_number(struct json_writer *json, const char *key, uint64_t value);
/* Writes all but the value itself, which the caller then appends to the result as valid JSON. */
struct buffer *json_value(struct json_writer *json, const char *key);

/* Appends one string in quotes, outside any writer. */
void json_append_string(struct buffer *out, struct slice text);
