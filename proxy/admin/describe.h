/*
 * A record as people see it: one list of properties, from which come `show`, `list`, --json and the
 * audit log's summary. It follows from the record's table of fields.
 */
#pragma once

#include "ca/root.h"
#include "proxy/policy/model/agent_record.h"

enum {
    PROPERTIES_MAX = 40
};

enum property_kind {
    PROPERTY_TEXT,
    PROPERTY_LIST,
    PROPERTY_SWITCH,
    PROPERTY_MOMENT,
    PROPERTY_DURATION,
    PROPERTY_NUMBER,
};

struct property {
    const char *key;
    enum property_kind kind;
    union {
        const char *text;
        const struct text_list *list;
        bool on;
        int64_t wall_ms, duration_ms;
        int64_t number; /* absent if negative */
    };
    const char *absent; /* what people are shown for NULL text, an empty list or the moment 0 */
    bool incidental;    /* left out of the audit log */
};

/* Borrows from its record. The first item with no key ends it. */
struct properties {
    struct property items[PROPERTIES_MAX + 1];
};

void properties_add(struct properties *properties, struct property property);

/* NULL if there is none with that key. */
struct property *properties_find(struct properties *properties, const char *key);
bool property_is_absent(const struct property *property);
void property_append_value(struct buffer *out, const struct property *property);
/* As a member of a JSON object. */
void property_write(struct json_writer *json, const struct property *property);
/* As `key=value` words, without what is absent or off. */
void properties_append_summary(struct buffer *out, const struct properties *properties);

struct properties describe_record(const struct record_type *type, const struct record *record,
                                  int64_t now_ms);
/* Appends `key=old->new` words. */
void describe_changes(struct buffer *out, const struct record_type *type,
                      const struct record *before, const struct record *after, int64_t now_ms);
/* Appends `key=value` words on who issued or enrolled it, if anyone did. */
void describe_owner(struct buffer *out, const struct agent_record *agent);
/* What --on-leak calls the setting. */
const char *describe_on_leak(bool mask_leaks);
/* Appends its SHA-256 in hex. */
void describe_ca_fingerprint(struct buffer *out, const struct ca_root *root);
