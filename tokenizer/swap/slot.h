/* Slots: the places in a request where a secret may go, and how to find them. */
#pragma once

#include "tokenizer/base/buffer.h"
#include "tokenizer/base/error.h"

enum slot_kind {
    SLOT_HEADER,
    SLOT_QUERY,
    SLOT_PATH,
    SLOT_FORM,
    SLOT_JSON,
    SLOT_WEBSOCKET,
};

struct slot {
    enum slot_kind kind;
    struct slice name; /* or a path's template, or a JSON pointer; borrowed from the parsed text */
};

/* `header:NAME`, `query:NAME`, `path:TEMPLATE`, `form:NAME`, `json:/POINTER` or `ws:/POINTER`. */
MUST_CHECK bool slot_parse(struct slice text, struct slot *slot, struct error *error);

/* Whether it is in a body or a message, rather than in the head. */
bool slot_is_in_content(const struct slot *slot);

/* The credential headers, which are the slots of a secret that names none. */
const struct slot *slot_defaults(size_t *count);
bool slot_is_credential_header(struct slice name);
/* Whether a server might take one name for the other: CGI folds case, and `-` into `_`. */
bool slot_names_alike(struct slice a, struct slice b);

/* What follows the scheme in credentials of the Basic scheme (RFC 7617); empty for any other. */
struct slice slot_basic_token(struct slice value);
/* Appends that token, decoded: `user:password`. */
MUST_CHECK bool slot_decode_basic(struct slice value, struct buffer *credentials);

/* The part of `path` that stands at the braces of a path slot, if the path has the slot's shape. */
MUST_CHECK bool slot_locate_in_path(const struct slot *slot, struct slice path,
                                    struct slice *found);

/* Takes the next `name=value`, both still escaped, off a query or a form. False at the end. */
MUST_CHECK bool slot_next_parameter(struct slice *rest, struct field *parameter);
/* Appends such a name or value, decoded. A plus sign stands for a space. */
void slot_decode_parameter(struct buffer *out, struct slice text);
