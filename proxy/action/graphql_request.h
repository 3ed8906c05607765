/*
 * Turns the parameters of a GraphQL request into actions: its document, its variables, and whatever
 * names a document that the server has stored. They come as JSON, or as the fields of a form.
 */
#pragma once

#include "proxy/action/form_stream.h"
#include "proxy/action/graphql_document.h"

/* What the head says. */
struct graphql_terms {
    struct actions *actions;
    struct budget *budget;
    bool is_bound;
    bool is_declared; /* to be GraphQL, by its route or its type */
    bool may_be_forge;
    bool is_mixed; /* the URL has parameters beside a body, and servers merge the two variously */
};

/* Traffic that only resembles GraphQL leaves no mark in the record, unless a rule bears on it. */
void graphql_add_unreadable(const struct graphql_terms *terms);

/* Its users read the first three members. Safe to release as {0}. */
struct graphql_request {
    bool is_foreign; /* to GraphQL, and so of no more interest for the record */
    struct graphql_seen {
        bool has_parameter; /* other than the operation's name, which changes nothing */
        bool has_operation_name, has_document, has_brace, has_variables;
        bool has_id;    /* under a key that other APIs use too */
        bool is_opaque; /* it is GraphQL, and what it runs cannot be told */
        bool is_read;   /* the document is whole, and its fields have been added */
        bool is_doubtful;
        unsigned fields; /* a bit for each parameter that a form has given */
    } seen;
    struct graphql_document document;

    const struct graphql_terms *terms;
    struct graphql_values values;
    struct json_stream *inner; /* of a parameter that is JSON within a string */
    bool has_batch;
};

/* A body in JSON: one request, or a batch. Each request is ended at its closing brace. */
extern const struct json_node graphql_json_body;

bool graphql_is_parameter(struct slice name);

/* It must not move after this. */
void graphql_request_start(struct graphql_request *request, const struct graphql_terms *terms);
void graphql_request_release(struct graphql_request *request);

/* The context of these two is the request. */
json_stream_visitor graphql_request_visit;
form_stream_visitor graphql_request_visit_field;
/* For a body that is the document itself. */
void graphql_request_add_text(struct graphql_request *request, struct slice text);
/*
 * Adds its actions, and makes it ready for another. If it `is_expected`, it is unreadable without a
 * document. Otherwise it must look like GraphQL to be that.
 */
void graphql_request_end(struct graphql_request *request, bool is_expected);
