/* The names that a GraphQL request can select, apart from the text that it merely carries. */
#pragma once

#include "tokenizer/swap/swap.h"

/*
 * Fills an empty buffer with the documents of the request, without their strings and variables.
 * False unless the request is so plain that every server reads it in this way: JSON of at most
 * 1 MiB with only the usual members, and no query in the target.
 */
MUST_CHECK bool graphql_read_names(struct buffer *names, const struct swap_message *message);
