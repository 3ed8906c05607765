/*
 * Headers and parameters that ask a server to read a request as another one. Which servers obey
 * cannot be known, so a request must pass in each of its readings.
 */
#pragma once

#include "proxy/policy/model/methods.h"
#include "tokenizer/swap/swap.h"

/* The request's own method, with each that its headers or its query name in place of that. */
struct request_methods override_find_methods(struct slice own, const struct swap_message *message);

/* Whether a header names a path in place of the target's. */
bool override_replaces_path(const struct swap_message *message);

/* Whether a header of this name replaces the method or the path. */
bool override_is_header(struct slice name);

/*
 * A form reader finds the methods that a query or a body names in a field such as `_method`. It
 * reads a stream in fixed memory, and errs toward finding: what a server might read as such a field
 * counts, and what cannot be read counts as every method.
 */

enum {
    FORM_NAME_MAX = 24,
    FORM_WORD_MAX = 24,
    FORM_DELIMITER_MAX = 72, /* two dashes, and a boundary of RFC 2046 section 5.1.1 */
};

/* The field that is being read. */
struct form_field {
    char name[FORM_NAME_MAX], word[FORM_WORD_MAX];
    size_t name_length, word_length;
    bool name_has_ended;
    unsigned digits_due, code; /* of an escape */
};

struct form_urlencoded {
    enum {
        URLENCODED_OFF,
        URLENCODED_NAME,
        URLENCODED_OVERRIDE,
        URLENCODED_OTHER_VALUE,
    } place;
    struct form_field field;
};

struct form_json {
    enum {
        FORM_JSON_OFF,
        FORM_JSON_START,
        FORM_JSON_KEY,
        FORM_JSON_OVERRIDE,
        FORM_JSON_OTHER_VALUE,
    } place;
    uint64_t depth;
    bool in_string, after_backslash;
    struct form_field field;
};

struct form_multipart {
    enum {
        MULTIPART_OFF,
        MULTIPART_OTHER_CONTENT,
        MULTIPART_HEAD,
        MULTIPART_OVERRIDE,
    } place;
    char delimiter[FORM_DELIMITER_MAX], tail[2 * FORM_DELIMITER_MAX];
    size_t delimiter_length, tail_length;
    /* Of a part's head. */
    uint32_t last_bytes;
    unsigned lines;
    bool is_override, has_bare_line_feed, follows_name;
    struct form_field field;
};

/* It owns nothing. Its users read `found`, which only grows. */
struct form_reader {
    uint64_t found; /* as the `overrides` of a request_methods */
    unsigned words;
    struct form_urlencoded urlencoded;
    struct form_json json;
    struct form_multipart multipart;
};

/* For the body of this request. False if no server would take that for a form, or for JSON. */
bool form_reader_start(struct form_reader *reader, struct slice method,
                       const struct swap_message *message);
/* Afterwards, `found` has each known method that the bytes so far would name if they ended here. */
void form_reader_feed(struct form_reader *reader, struct slice bytes);
void form_reader_finish(struct form_reader *reader);
