/* The mutations by which GitHub and GitLab create, move or delete a ref. */
#pragma once

#include "proxy/action/graphql_values.h"
#include "proxy/policy/model/action.h"

/* The keys that lead to a ref's name, at any depth. Their id is 0. */
extern const struct json_node graphql_ref_keys[];
extern const struct graphql_choice graphql_ref_choice;

/* Adds push: and delete: for a whole request, whose values were kept by that choice. */
void graphql_refs_add(struct actions *actions, const struct graphql_values *values);
