/*
 * The text of a request's query and body, in which to look for the name of a field or a parameter.
 * It knows no grammar, so a name counts wherever it stands, also inside a string or a longer name.
 */
#pragma once

#include "tokenizer/swap/swap.h"

enum {
    MENTIONS_BODY_MAX = 16 * 1024 * 1024
};

/* What follows the first `word` in any text, in any case. Its data is NULL if there is none. */
struct slice mentions_after(struct slice text, struct slice word);
/* Whether it has one of the words, of which the last is NULL. */
bool mentions_any(struct slice text, const char *const *words);

/*
 * Fills an empty buffer with the text of the query and the body, without its percent and JSON
 * escapes. Returns NULL, or why a server might find a name that the text lacks, in static words
 * that complete "The body ...".
 */
MUST_CHECK const char *mentions_read(struct buffer *text, const struct swap_message *message);

/*
 * For the names that a GraphQL request can select, apart from the text that it merely carries.
 * Fills an empty buffer with the documents of the request, without their strings and variables.
 * False unless the request is so plain that every server reads it in this way: JSON of at most
 * 1 MiB with only the usual members, and no query in the target.
 */
MUST_CHECK bool graphql_read_names(struct buffer *names, const struct swap_message *message);
