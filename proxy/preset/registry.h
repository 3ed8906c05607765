/* Finding the registries that a package tool is set up to use, by asking it. None is built in. */
#pragma once

#include "tokenizer/base/error.h"
#include "tokenizer/base/text_list.h"

#define REGISTRY_TOOLS "npm, pip, go, apt or conda"

struct registry_tool;

/* NULL if it is none of REGISTRY_TOOLS. */
const struct registry_tool *registry_tool(const char *name);

/*
 * Adds at least one SCHEME://HOST[:PORT], or fails. No more of a URL is kept or quoted, since
 * registries take credentials in the user, the path and the query.
 */
MUST_CHECK bool registry_find(const struct registry_tool *tool, struct text_list *origins,
                              struct error *error);
