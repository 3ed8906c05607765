/*
 * Finds values in JSON text by their pointer (RFC 6901), as ranges of the text itself: a proxied
 * body is never parsed and printed again. It takes the grammar of RFC 8259 strictly, but for a BOM.
 */
#pragma once

#include "tokenizer/base/buffer.h"

enum {
    JSON_DEPTH_MAX = 256
};

/* `exact` is false if a key on the way differs in case, which some parsers overlook. */
typedef void json_visitor(void *context, struct slice value, bool exact);

/*
 * Visits every value that an ASCII `pointer` names: keys can repeat. False if the text is not JSON
 * or is nested too deeply, perhaps after some visits.
 */
MUST_CHECK bool json_locate(struct slice text, struct slice pointer, json_visitor *visit,
                            void *context);

/* `key` is with its quotes, and empty for an element. */
typedef void json_child_visitor(void *context, struct slice key, struct slice value);

/* Visits the members or elements of a visited value. False if it is no object and no array. */
MUST_CHECK bool json_each(struct slice value, json_child_visitor *visit, void *context);

/*
 * Appends the content of a visited value, for comparing with ASCII: the escape of any other
 * character gives the byte 0xff. False if the value is not a string.
 */
MUST_CHECK bool json_unquote(struct buffer *out, struct slice value);
/* The same, with each escape as UTF-8. Also false for half of a surrogate pair. */
MUST_CHECK bool json_unquote_utf8(struct buffer *out, struct slice value);

/* Takes the next element off a visited array, or what is left of one. False at its end. */
MUST_CHECK bool json_next_element(struct slice *rest, struct slice *element);
