/*
 * Keeps the few values of a GraphQL request that could name a ref: those under chosen keys, in the
 * arguments of chosen fields and in variables. The variables may come before the document or after
 * it, so nothing is looked up until the request ends.
 */
#pragma once

#include "tokenizer/base/json_stream.h"

enum {
    /* Past this, no value can be told. */
    GRAPHQL_VALUES_MAX = 32 * 1024 /* bytes */
};

enum graphql_value_kind {
    /* These hold the values that follow, until they are closed. */
    GRAPHQL_VALUE_FIELD,    /* its key is its name, and it holds its arguments */
    GRAPHQL_VALUE_DECLARED, /* a variable, which holds its default if it has one */
    GRAPHQL_VALUE_SUPPLIED, /* holds the request's variables */
    GRAPHQL_VALUE_OBJECT,
    GRAPHQL_VALUE_LIST,

    GRAPHQL_VALUE_STRING,
    GRAPHQL_VALUE_VARIABLE, /* its text is its name */
    GRAPHQL_VALUE_NULL,
    GRAPHQL_VALUE_OTHER,
    /* These two are only looked up. */
    GRAPHQL_VALUE_ABSENT,
    GRAPHQL_VALUE_UNKNOWN,
};

/* Borrowed from a `struct graphql_values`. */
struct graphql_value {
    enum graphql_value_kind kind;
    struct slice key, text;
    struct slice inside; /* for graphql_values_next */
};

struct graphql_choice {
    bool (*has_field)(struct slice name);
    const struct json_node *keys;
};

/* Start it with its first two members. */
struct graphql_values {
    const struct graphql_choice *choice; /* NULL to keep nothing */
    struct budget *budget;
    bool failed;    /* for want of memory */
    bool has_field; /* that was chosen, even if it could not be kept */
    bool is_doubtful;
    bool supplied_may_be_ignored; /* by the server, which would then take the defaults */

    struct buffer kept;
    size_t charged;
    size_t open;    /* 1 more than the offset of the innermost open value, or 0 */
    size_t skipped; /* how many more are open within that, and not kept */
};

/* It is then ready for another request. */
void graphql_values_release(struct graphql_values *values);

/* An element of a list and a default have no key. */
void graphql_values_add(struct graphql_values *values, enum graphql_value_kind kind,
                        struct slice key, struct slice text);
void graphql_values_close(struct graphql_values *values);

/* Takes the next value off `rest`, which starts as the view of `kept`, or a value's `inside`. */
MUST_CHECK bool graphql_values_next(struct slice *rest, struct graphql_value *value);
/* The value itself, or what it stands for if it is a variable. */
struct graphql_value graphql_values_resolve(const struct graphql_values *values,
                                            struct graphql_value value);
/* By keys with dots between them. The result is resolved. */
struct graphql_value graphql_values_find(const struct graphql_values *values,
                                         struct graphql_value object, const char *path);
