/* Reading a policy file that a person may have written. Each error says where it is. */
#pragma once

#include "proxy/admin/policy_file.h"

/* `-` is stdin. It checks the keys, but no value. The document belongs to the caller. */
MUST_CHECK cJSON *policy_read(const char *path, struct error *error);

/* Makes a record say what an item of such a document says. What the item leaves out is cleared. */
MUST_CHECK bool policy_read_item(const struct section *section, const cJSON *item,
                                 struct record *record, struct error *error);

/* Puts the item's place before the error, and returns false. */
bool policy_blame(const struct section *section, size_t index, const cJSON *item,
                  struct error *error);
