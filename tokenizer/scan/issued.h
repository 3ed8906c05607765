/*
 * Finds the tokens in the body of a token endpoint's response. The agent's request chooses the
 * format, so the body is judged by what it is, and whatever might hide a token is a problem.
 */
#pragma once

#include "tokenizer/base/buffer.h"
#include "tokenizer/scan/matcher.h"

enum {
    ISSUED_FIELDS_MAX = 16,
    ISSUED_PLACES_MAX = 2 * ISSUED_FIELDS_MAX,
};

struct issued_field {
    struct slice pointer;     /* RFC 6901. In a form, its last segment is the name */
    struct secret *value;     /* NULL if the body has none */
    struct slice placeholder; /* for the caller to set, before issued_rewrite */
};

struct issued_place {
    size_t offset, length;
    size_t field;
};

/* Start it as {0}, and give it its fields' pointers. */
struct issued {
    struct issued_field fields[ISSUED_FIELDS_MAX];
    size_t field_count;
    size_t value_count;

    bool is_form;
    struct issued_place places[ISSUED_PLACES_MAX]; /* in rising order */
    size_t place_count;
};

struct issued_body {
    struct slice text;
    bool claims_form; /* by its Content-Type */
    bool is_error;    /* and so may be a page for people */
    /* The secrets that the request carried, which an error may quote. The caller masks them. */
    const struct matcher_entry *carried; /* with no value for one that only signs */
    size_t carried_count;
};

/* Returns NULL, or in static words why the body may not be passed on. */
MUST_CHECK const char *issued_find(struct issued *issued, struct issued_body body);
/* Appends the same text, with each value's placeholder where the value was. */
void issued_rewrite(const struct issued *issued, struct slice text, struct buffer *out);
void issued_release(struct issued *issued);

/*
 * Whether a JWT's placeholder may repeat its header and claims. A placeholder is public, so claims
 * that quote one of `tokens` stay hidden.
 */
bool placeholder_may_show_claims(const struct secret *value, const struct matcher *tokens);

/* The last segment of a pointer. */
struct slice issued_field_name(struct slice pointer);
