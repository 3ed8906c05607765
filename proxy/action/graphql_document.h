/*
 * Reads an executable GraphQL document as it arrives, in fixed memory. All of its syntax is
 * checked, and no schema is needed. Every operation counts, whichever the client says is to be run,
 * and so does a field under @skip.
 *
 * No library in C reads GraphQL, and libgraphqlparser, in C++, wants the whole text.
 */
#pragma once

#include "proxy/action/graphql_fields.h"
#include "proxy/action/graphql_lexer.h"
#include "proxy/action/graphql_values.h"

enum {
    /* It lets selections and values nest 250 deep. */
    GRAPHQL_STACK_MAX = 1024
};

/* Its users read the first three members. Safe to release as {0}. */
struct graphql_document {
    struct graphql_fields fields;
    bool is_unreadable;
    bool has_selection; /* it was read as far as the brace that opens one */

    struct graphql_values *values;
    struct graphql_lexer lexer;
    bool is_constant; /* no variable may be used here */
    size_t fields_open;
    size_t name_length, stack_length;
    char name[GRAPHQL_TEXT_MAX];      /* of the last field, argument or variable */
    uint8_t stack[GRAPHQL_STACK_MAX]; /* the symbols that are yet to come, with the next on top */
};

/* Variables' defaults and the arguments of outermost fields go to `values`. */
void graphql_document_start(struct graphql_document *document, struct graphql_values *values);
void graphql_document_release(struct graphql_document *document);

void graphql_document_feed(struct graphql_document *document, struct slice bytes);
/* Unless it is unreadable then, `fields.found` has an action for each root field. */
void graphql_document_finish(struct graphql_document *document);
