/*
 * Cuts a GraphQL document into tokens as it arrives (section 2.1 of the specification). Only the
 * start of each token is kept, since a string may hold a whole file.
 *
 * Servers agree on where strings and comments end, but for three cases, which are errors here:
 * a comment with a lone CR, U+2028 or U+2029; more than three quotes in a row in a block string;
 * and \\""" in one.
 */
#pragma once

#include "proxy/policy/model/action.h"

/* A punctuator is its own character. */
enum graphql_token_kind {
    GRAPHQL_SPREAD = '.',
    GRAPHQL_NAME = 128,
    GRAPHQL_NUMBER,
    GRAPHQL_STRING,
    GRAPHQL_END,
    GRAPHQL_ERROR,
    GRAPHQL_NO_TOKEN, /* yet */
};

enum {
    /* So that a text that was cut is too long to name an action. */
    GRAPHQL_TEXT_MAX = ACTION_NAME_MAX + 1
};

/* It lasts until the next is read. */
struct graphql_token {
    enum graphql_token_kind kind;
    struct slice text; /* of a name or a string. That of a block string is as it was written */
};

/* Start it as {0}. It is of no use after an error. */
struct graphql_lexer {
    enum graphql_place {
        GRAPHQL_BETWEEN,
        GRAPHQL_IN_BOM,
        GRAPHQL_IN_SPREAD,
        GRAPHQL_IN_NAME,
        GRAPHQL_IN_NUMBER,
        GRAPHQL_IN_COMMENT,
        GRAPHQL_IN_QUOTES,
        GRAPHQL_IN_STRING,
        GRAPHQL_IN_ESCAPE,
        GRAPHQL_IN_CODE,
        GRAPHQL_IN_BRACED_CODE,
        GRAPHQL_IN_BLOCK,
    } place;
    unsigned count;       /* of bytes, digits or quotes in a row; or the part of a number */
    unsigned backslashes; /* before those quotes */
    uint32_t code;        /* of an escape; or the last bytes of a comment */
    uint32_t high_surrogate;
    size_t length;
    char text[GRAPHQL_TEXT_MAX];
};

/* Takes bytes off `rest` until a token has ended. GRAPHQL_NO_TOKEN if it has taken all. */
struct graphql_token graphql_lexer_next(struct graphql_lexer *lexer, struct slice *rest);
/* After the last bytes: any token that they end with, and then GRAPHQL_END. */
struct graphql_token graphql_lexer_last(struct graphql_lexer *lexer);
