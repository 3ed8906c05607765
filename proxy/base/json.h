/* cJSON trees. Whoever parses or creates a root owns it. */
#pragma once

#include <cJSON.h>

#include "tokenizer/base/json_writer.h"

/* Frees the tree and sets the pointer to NULL. Accepts NULL; fits SCOPED. */
void json_free(cJSON **json);

/* Writes a tree as one value. NULL is written as null. */
void json_tree(struct json_writer *json, const char *key, const cJSON *tree);
