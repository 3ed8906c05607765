/*
 * Works out a GraphQL document's root fields. A fragment may be defined before or after an
 * operation spreads it, so the outermost selections of each are kept until the document ends.
 */
#pragma once

#include "proxy/policy/model/action.h"
#include "tokenizer/base/buffer.h"

enum {
    /* These bind only a document that spreads a named fragment at an operation's root. */
    GRAPHQL_FRAGMENTS_MAX = 256,
    GRAPHQL_OUTLINE_MAX = 32 * 1024, /* bytes of names */
};

/* Start it as GRAPHQL_FIELDS(budget). */
struct graphql_fields {
    struct actions found;  /* if it has `failed`, memory ran out */
    enum action_kind kind; /* of the definition that is being read; ACTION_KINDS for a fragment */
    bool has_root_spread;
    bool is_cut;           /* the outline has passed its limit */
    struct buffer outline; /* a line for each of those selections, and for each definition */
    size_t charged;
};

#define GRAPHQL_FIELDS(allowance) \
    ((struct graphql_fields){.found.budget = (allowance), .outline.limit = GRAPHQL_OUTLINE_MAX})

/* It is then ready for another document. */
void graphql_fields_release(struct graphql_fields *fields);

void graphql_fields_start_operation(struct graphql_fields *fields, enum action_kind kind);
void graphql_fields_start_fragment(struct graphql_fields *fields, struct slice name);
/* These two are for selections that lie within no field. */
void graphql_fields_add(struct graphql_fields *fields, struct slice name);
void graphql_fields_add_spread(struct graphql_fields *fields, struct slice name);

/* Completes `found`. False past a limit, or if a root spreads a fragment that is not defined. */
MUST_CHECK bool graphql_fields_resolve(struct graphql_fields *fields);
