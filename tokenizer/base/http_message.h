/*
 * An HTTP message's head, the same for every version. A head from http_head_new owns its fields and
 * its copy of the text; whatever is added to it later is borrowed.
 */
#pragma once

#include "tokenizer/base/buffer.h"

enum {
    /* Of a request's head, or its trailers. */
    HTTP_HEAD_MAX = 64 * 1024,
    HTTP_FIELDS_MAX = 256,
    /* Of a response's. Cookies and security policies make long ones, and browsers take 256 KiB. */
    HTTP_RESPONSE_HEAD_MAX = 300 * 1024,
    HTTP_RESPONSE_FIELDS_MAX = 5000,
    HTTP_HEAD_DEADLINE_MS = 10 * 1000,
    /* http_head_new leaves room in `fields` for this many more. */
    HTTP_FIELDS_SPARE = 4,
};

enum http_version {
    HTTP_1_0,
    HTTP_1_1,
    HTTP_2,
};

enum http_body {
    HTTP_BODY_NONE,
    HTTP_BODY_SIZED,
    HTTP_BODY_STREAMED,
};

/* Trailers are a head with nothing but fields. */
struct http_head {
    enum http_version version;
    struct slice method, target; /* of a request */
    unsigned status;             /* of a response */
    struct slice phrase;

    struct field *fields;
    size_t field_count;
    size_t field_capacity;

    /* Codecs frame by these. A framing field among `fields` only marks where theirs will go. */
    enum http_body body;
    uint64_t length;

    struct slice secret_text; /* a target or value that lies within this holds a secret */
    bool ends_connection;     /* the peer is not to be trusted with another request on it */
    bool has_added_spaces;    /* for folds or control characters, which may lie within a secret */

    struct slice text; /* the copy that http_head_new made */
};

/* An empty head, with a copy of `text` for its slices to point into. NULL without memory. */
MUST_CHECK struct http_head *http_head_new(struct slice text, size_t field_count);
/* A head that owns a copy of the fields, and nothing else. NULL without memory. */
MUST_CHECK struct http_head *http_copy_fields(const struct http_head *head);
/* Wipes the text. */
void http_head_free(struct http_head **head);

const char *http_version_name(enum http_version version);
bool http_is_token(struct slice text);
/* RFC 9110 section 9.2.2. */
bool http_method_is_idempotent(struct slice method);
/* POST, PUT and PATCH. */
bool http_method_takes_content(struct slice method);
/* The usual reason phrase, or "" for a status that is seldom seen. */
const char *http_status_phrase(unsigned status);
bool http_status_is_bodiless(unsigned status);
/* In an answer to HEAD and in a 304, Content-Length describes a body without framing one. */
bool http_length_is_descriptive(const struct http_head *head);
bool http_is_interim(const struct http_head *head);
/* Whether a byte of body may follow. */
bool http_has_content(const struct http_head *head);

/* Field names match in any case. */
struct field *http_find(const struct http_head *head, struct slice name);
/* Of the first such field; empty if there is none. */
struct slice http_value(const struct http_head *head, struct slice name);
size_t http_count(const struct http_head *head, struct slice name);
/* Appends the values of all such fields, as one list. */
void http_join(const struct http_head *head, struct slice name, struct buffer *list);
/* Takes the next item off a comma-separated list, without its parameters. */
struct slice http_list_next(struct slice *list);
/* Whether a list in any such field has `item`, in any case. */
bool http_lists(const struct http_head *head, struct slice name, struct slice item);

/* The text must outlive the head. False if there is no room. */
MUST_CHECK bool http_add(struct http_head *head, struct slice name, struct slice value);
/* Leaves one such field, in the place and spelling of the first if there was one. */
MUST_CHECK bool http_set(struct http_head *head, struct slice name, struct slice value);
void http_remove(struct http_head *head, struct slice name);
/* Removes what concerns one connection only (RFC 9110 section 7.6.1), but for framing fields. */
void http_remove_hop_fields(struct http_head *head);

/*
 * What follows makes clean fields of what a sloppy origin sent, in any version of HTTP. It works in
 * place and before the leak guard, so the bytes that are scanned are the bytes that the agent gets.
 */

/* A tab does not count. */
bool http_has_control(struct slice text);
/* Puts a space for each control character of `text`, which lies in the head's own text. Trims. */
struct slice http_repair_text(struct http_head *head, struct slice text);

enum http_length {
    HTTP_LENGTH_UNKNOWN,
    HTTP_LENGTH_KNOWN,
    HTTP_LENGTHS_DIFFER,
};

/* Leaves one Content-Length of plain digits and sets `length`, or else leaves none. */
enum http_length http_repair_length(struct http_head *head);
/* Removes the framing fields, which mean nothing after a body. */
void http_repair_trailers(struct http_head *trailers);
