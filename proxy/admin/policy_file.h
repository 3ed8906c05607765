/*
 * Policy as one JSON document, with a list for each type of record. An item has every field of its
 * type's table that is not local, so a field that is added there is exported, applied and compared.
 *
 * ADMIN_APPLY_POLICY makes a home say what such a document says. Of each list that the document
 * has, what it leaves out is removed; but never a secret, whose value nothing could bring back.
 * Issued and enrolled agents, and what is for them, are neither exported nor removed.
 */
#pragma once

#include "proxy/admin/policy_item.h"

enum {
    POLICY_PLACE_SIZE = 64 + RECORD_NAME_LENGTH_MAX,
    POLICY_FILE_MAX = 16 * 1024 * 1024,
};

/* These belong to the caller. */
MUST_CHECK cJSON *policy_export(struct store_txn *txn, struct error *error);
/* It checks the keys, but no value. Each error says where in the file of that name it is. */
MUST_CHECK cJSON *policy_read(struct buffer *text, const char *name, struct error *error);

/* False for what the proxy or a `run` made for itself, and for an issued or enrolled agent. */
bool policy_includes(const struct record_type *type, const struct record *record);
/* A record's name, or all that it says. It is to be freed, and is NULL without memory. */
MUST_CHECK char *policy_identity(const struct record_type *type, const struct record *record);
/* Says where an item is, as in `agents[1] (builder)`. */
void policy_name_place(const struct policy_section *section, size_t index, const cJSON *item,
                       char place[static POLICY_PLACE_SIZE]);

/*
 * Puts a document's patterns to the checks of pattern_check_typed. A problem is a pattern that
 * would not close what it names; any other likely mistake is a warning.
 */
MUST_CHECK bool policy_lint(const cJSON *document, struct text_list *problems,
                            struct text_list *warnings, struct error *error);
