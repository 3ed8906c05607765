/* cJSON trees. Whoever parses or creates a root owns it. */
#pragma once

#include <cJSON.h>

/* Frees the tree and sets the pointer to NULL. Accepts NULL; fits SCOPED. */
void json_free(cJSON **json);
