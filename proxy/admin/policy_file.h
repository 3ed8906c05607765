/*
 * Policy as one JSON document, with a list for each type of record.
 *
 * An item has every field of its type's table in record_codec.h, but for those that its section
 * names as this home's own. So a field that is added there is exported, applied and compared.
 */
#pragma once

#include "proxy/audit/json.h"
#include "proxy/cli/output.h"
#include "proxy/policy/model/record.h"

enum {
    POLICY_VERSION = 1
};

enum section_id {
    SECTION_SECRETS,
    SECTION_AGENTS,
    SECTION_RULES,
    SECTION_CAPTURES,
    SECTION_COUNT,
};

struct section {
    const char *key;
    const struct record_type *type;
    bool is_named; /* else an item is known by what it says, since ids differ between homes */
    const char *const *own_fields; /* ending in NULL */
};

extern const struct section policy_sections[SECTION_COUNT];

/* False for what the proxy or a `run` made for itself. */
bool policy_includes(enum section_id id, const struct record *record);
/* NULL if a file cannot have this key. */
const struct record_field *policy_find_field(const struct section *section, const char *key);

/* These belong to the caller. The first is NULL without memory. */
MUST_CHECK cJSON *policy_item(const struct section *section, const struct record *record);
MUST_CHECK cJSON *policy_export(struct store_txn *txn, struct error *error);

/* Appends the name of an exported item, or all that it says. Lists are in this order. */
void policy_append_identity(struct buffer *out, const struct section *section, const cJSON *item);
void policy_write(struct json_writer *json, const char *key, const cJSON *value);
/* A line for each item that two exported documents do not share, and for each field that differs.
 */
MUST_CHECK bool policy_compare(const cJSON *before, const cJSON *after, struct text_list *lines,
                               struct error *error);
