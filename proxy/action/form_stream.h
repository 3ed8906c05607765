/*
 * Reads the fields of a query or a form as they arrive, in fixed memory. No library serves here: a
 * parser gives one reading, and what matters is whether another server could find another.
 */
#pragma once

#include "tokenizer/base/slice.h"

enum {
    FORM_STREAM_NAME_MAX = 64, /* a longer one is cut */
    FORM_STREAM_HELD_MAX = 2048,
    FORM_STREAM_DELIMITER_MAX = 72, /* two dashes, and a boundary of RFC 2046 section 5.1.1 */
};

/* It lasts for the call. A long value comes in pieces, and of a long part only the end comes. */
struct form_stream_field {
    struct slice name; /* as the most obliging server reads it: `[a]` and `a[b]` are `a` */
    struct slice value;
    bool is_start, is_end; /* of the value */
    bool is_doubtful;      /* so far: another server may find another name or value */
    bool may_go_on;        /* it ends at a semicolon, which most servers read as part of it */
};

typedef void form_stream_visitor(void *context, const struct form_stream_field *field);

/* It owns nothing. Its users read `is_unreadable`, which only a multipart form can be. */
struct form_stream {
    bool is_unreadable;
    form_stream_visitor *visit;
    void *context;
    enum {
        FORM_STREAM_PLAIN,
        FORM_STREAM_PREAMBLE,
        FORM_STREAM_PART_HEAD,
        FORM_STREAM_PART_CONTENT,
    } place;
    struct form_stream_progress {
        bool is_name_over, is_in_value, is_doubtful;
        bool is_cut; /* the value's start is no longer held */
        bool has_raw_brace, has_high_escape;
        size_t name_length, held_length, escape_length;
        char escape[2];
    } field;
    char name[FORM_STREAM_NAME_MAX], held[FORM_STREAM_HELD_MAX];
    char delimiter[FORM_STREAM_DELIMITER_MAX];
    size_t delimiter_length;
};

/* For a query, or application/x-www-form-urlencoded. */
void form_stream_start(struct form_stream *form, form_stream_visitor *visit, void *context);
/* After that, for multipart/form-data. `type` is all of the Content-Type. */
void form_stream_expect_parts(struct form_stream *form, struct slice type);

void form_stream_feed(struct form_stream *form, struct slice bytes);
void form_stream_finish(struct form_stream *form);
