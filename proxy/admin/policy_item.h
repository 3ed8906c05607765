/*
 * One record as a JSON object, as a policy file and the API both have it. An item has every field
 * of its type's table that is not local.
 */
#pragma once

#include "proxy/store/records.h"

struct policy_section {
    const char *key;
    const struct record_type *type;
    bool is_named; /* else an item is known by what it says, since ids differ between homes */
};

/* By record_type_id. */
extern const struct policy_section policy_sections[RECORD_TYPE_COUNT];

/* Writes nothing for a field that is at its zero value. */
void policy_write_field(struct json_writer *json, const struct record *record,
                        const struct record_field *field);
void policy_append_item(struct buffer *out, const struct record_type *type,
                        const struct record *record);
/* It belongs to the caller, and is NULL without memory. */
MUST_CHECK cJSON *policy_make_item(const struct record_type *type, const struct record *record);

/*
 * Both make a record say what an item says, and pass over keys that are no fields of an item. A
 * field that is null is cleared. One that is left out is cleared by the first, and kept by the
 * second.
 */
MUST_CHECK bool policy_read_item(const struct record_type *type, const cJSON *item,
                                 struct record *record, struct error *error);
MUST_CHECK bool policy_patch_item(const struct record_type *type, const cJSON *patch,
                                  struct record *record, struct error *error);
