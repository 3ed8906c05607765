/* The parameters of a URL's query, decoded. */
#pragma once

#include "tokenizer/base/error.h"
#include "tokenizer/base/text_list.h"

/* Parallel lists. Start as {0}, and release it in any case. */
struct form {
    struct text_list names, values;
};

MUST_CHECK bool form_parse(struct form *form, struct slice query, struct error *error);
/* NULL if there is none. */
const char *form_value(const struct form *form, const char *name);
void form_release(struct form *form);
