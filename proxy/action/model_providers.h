/* Looks things up in the tables of all providers. */
#pragma once

#include "proxy/action/model_schema.h"

struct route_match {
    const struct model_provider *provider; /* NULL, with `route`, if none matches */
    const struct model_route *route;
};

/* The strictest, if several providers have one that matches. It allocates nothing. */
struct route_match model_route_find(const struct inspector_input *input);

/* Of a type in any case, with or without `_` and a date. NULL if it is not known. */
const struct tool_type *model_tool_type_find(struct slice name);

/* Makes `model_keys` ready. Any thread may call it, any number of times. */
void model_keys_join(void);
