/*
 * Reads the fields of a query or a form as they arrive, in fixed memory. No library serves here: a
 * parser gives one reading, and what matters is whether another server could find another.
 */
#pragma once

#include "tokenizer/base/slice.h"

enum {
    FORM_STREAM_HELD_MAX = 2048,
    FORM_STREAM_DELIMITER_MAX = 72, /* two dashes, and a boundary of RFC 2046 section 5.1.1 */
};

/* It lasts for the call. */
struct form_stream_field {
    struct slice name; /* as the most obliging server reads it: `[a]` and `a[b]` are `a` */
    struct slice value;
    bool is_doubtful; /* the name was not plain, the value is cut, or its end is in doubt */
};

typedef void form_stream_visitor(void *context, const struct form_stream_field *field);

/* It owns nothing. Its users read `is_unreadable`, after which nothing more is reported. */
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
    char held[FORM_STREAM_HELD_MAX], name[FORM_STREAM_HELD_MAX];
    char delimiter[FORM_STREAM_DELIMITER_MAX];
    size_t held_length, name_length, delimiter_length;
    bool is_cut;
};

/* For a query, or application/x-www-form-urlencoded. */
void form_stream_start(struct form_stream *form, form_stream_visitor *visit, void *context);
/* After that, for multipart/form-data. `type` is all of the Content-Type. */
void form_stream_expect_parts(struct form_stream *form, struct slice type);

void form_stream_feed(struct form_stream *form, struct slice bytes);
void form_stream_finish(struct form_stream *form);
