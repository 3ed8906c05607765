/* The decoded parameters of a URL's query, as an operator's client sends them. */
#pragma once

#include "tokenizer/base/error.h"
#include "tokenizer/base/text_list.h"

/* Two parallel lists. Start it as {0}, and release it also after a failure. */
struct query_form {
    struct text_list names, values;
};

MUST_CHECK bool query_form_parse(struct query_form *form, struct slice query, struct error *error);
void query_form_release(struct query_form *form);

/* NULL if there is none. */
const char *query_form_value(const struct query_form *form, const char *name);
