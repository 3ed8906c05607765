/*
 * Reads the parameters of a GraphQL request from a URL's query or from a form, as they arrive.
 * form_stream.h keeps only the start of a value, and a document must be read to its end.
 */
#pragma once

#include "proxy/action/graphql_request.h"

/* Start it with its first member. It owns nothing. */
struct graphql_form {
    struct graphql_request *request;

    bool is_in_value;
    bool is_name_over, is_name_odd;
    bool has_raw_brace, has_high_escape; /* in this value */
    const struct json_node *parameter;   /* whose value is being read; NULL for any other */
    unsigned seen;                       /* a bit for each parameter */
    size_t escape_length, text_length;
    char escape[2];
    char text[256]; /* decoded, of the name or of the value */
};

void graphql_form_feed(struct graphql_form *form, struct slice bytes);
/* The request is then still to be ended. */
void graphql_form_finish(struct graphql_form *form);
