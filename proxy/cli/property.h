/* One description of a record, from which come `show`, --json and the audit log's summary. */
#pragma once

#include "proxy/cli/command.h"
#include "proxy/cli/output.h"
#include "proxy/cli/table.h"
#include "tokenizer/base/text_list.h"

enum {
    PROPERTIES_MAX = 40
};

enum property_kind {
    PROPERTY_TEXT,
    PROPERTY_LIST,
    PROPERTY_SWITCH,
    PROPERTY_MOMENT,
    PROPERTY_NUMBER,
};

struct property {
    const char *key;
    enum property_kind kind;
    union {
        const char *text;
        const struct text_list *list;
        bool on;
        int64_t wall_ms;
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

/* Prints a line for each, or with --json one object. */
MUST_CHECK bool properties_show(struct call *call, const struct properties *properties);

/* As `key=value` words, without what is absent or off. */
void properties_append_summary(struct buffer *out, const struct properties *properties);
/* As `key=old->new` words, for two descriptions of one record. False if they are the same. */
bool properties_append_changes(struct buffer *out, const struct properties *before,
                               const struct properties *after);

/* What a `list` command prints: a table, or with --json one array. */
struct listing {
    struct call *call;
    const char *const *columns;
    struct table table;
    struct json_writer json;
    struct buffer json_text;
};

/* `columns` are the keys that the table shows, then NULL. JSON has every key. */
void listing_start(struct listing *listing, struct call *call, const char *const *columns);
void listing_add(struct listing *listing, const struct properties *properties);
MUST_CHECK bool listing_print(struct listing *listing);
void listing_release(struct listing *listing);
