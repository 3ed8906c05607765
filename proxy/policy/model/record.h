/*
 * What secrets, agents, rules and the other records have in common, and how they are written down.
 *
 * A record is a plain struct that owns its strings (from malloc), lists and secrets. A table of
 * fields describes each type, and drives copying, releasing, storing, showing and the policy file,
 * so a new field cannot be forgotten in any of them. Release is safe on {0} and after a failure.
 */
#pragma once

#include "proxy/base/json.h"
#include "tokenizer/base/error.h"
#include "tokenizer/base/text_list.h"
#include "tokenizer/secret.h"

enum {
    RECORD_NAME_LENGTH_MAX = 128,
    RECORD_UID_SIZE = 33,
    /*
     * A value that was replaced may well work still, so this many stay guarded. It is also more
     * tokens than can be issued in one token's lifetime.
     */
    SECRET_LIST_MAX = 12,
};

/* Each struct of a record begins with this. */
struct record {
    char *name;                /* a rule's is its id */
    char uid[RECORD_UID_SIZE]; /* random: a name that is removed and added again is another thing */
    int64_t created_ms;
};

/* The latest first, and then NULL. Start it as {0}. */
struct secret_list {
    struct secret *items[SECRET_LIST_MAX];
    size_t count;
};

/* Retains the value. Past the limit, the oldest makes way. */
void secret_list_push(struct secret_list *list, const struct secret *value);
void secret_list_remove(struct secret_list *list, const struct secret *value);

enum field_type {
    FIELD_TEXT,          /* char * */
    FIELD_OPTIONAL_TEXT, /* char *, perhaps NULL */
    FIELD_LIST,          /* struct text_list */
    FIELD_TIME,          /* int64_t: a moment */
    FIELD_SPAN,          /* int64_t: a duration */
    FIELD_NUMBER,        /* int64_t */
    FIELD_FLAG,          /* bool */
    FIELD_CHOICE,        /* an enum, kept by name */
    FIELD_SECRET,        /* struct secret *, perhaps NULL */
    FIELD_SECRETS,       /* struct secret_list */
};

struct record_field;
/* Whether a field's new value lets nothing through that its old one did not. */
typedef bool field_narrows(const struct record_field *field, const struct record *before,
                           const struct record *after);

field_narrows narrows_always; /* it has no bearing on what passes */
field_narrows narrows_if_set, narrows_if_cleared;
field_narrows narrows_by_adding, narrows_by_removing;
field_narrows narrows_as_filter; /* by removing, but an empty list admits everything */
field_narrows narrows_as_limit;  /* by falling, but 0 is no limit */
field_narrows narrows_as_rate, narrows_as_token_budget; /* see rate.h */
field_narrows narrows_as_action_limit;                  /* see action.h */

struct record_field {
    const char *key;
    enum field_type type;
    size_t offset;
    /* NULL if every change may widen access, which is the safe thing to assume. */
    field_narrows *narrows;
    const char *absent;         /* what people are shown for no value, if that needs saying */
    bool is_local;              /* it belongs to this home, so a policy file does not have it */
    bool is_hidden;             /* `show` and the log's summary leave it out */
    const char *label;          /* of its secrets in the stored form, if that is not its key */
    const char *const *choices; /* ending in NULL */
    /* Whether two items of a list mean the same. NULL if they must be spelled the same. */
    bool (*same_item)(const char *a, const char *b);
};

struct record_type {
    enum record_type_id {
        RECORD_SECRET,
        RECORD_AGENT,
        RECORD_RULE,
        RECORD_CAPTURE,
        /* Only those above bear on traffic. No snapshot, and so no worker, has the rest. */
        RECORD_SNAPSHOT_TYPES,
        RECORD_OPERATOR = RECORD_SNAPSHOT_TYPES,
        RECORD_IDENTITY,
        RECORD_TYPE_COUNT,
    } id;
    const char *noun;
    size_t size;
    const struct record_field *fields;
    size_t field_count;
};

/* `noun` is for the error, which does not quote the name. */
MUST_CHECK bool record_check_name(const char *noun, const char *name, struct error *error);
/* Replaces an owned string with a copy of `text`, which may be NULL. */
MUST_CHECK bool record_set_text(char **field, const char *text, struct error *error);
/* `size - 1` hex digits and a terminator. */
MUST_CHECK bool record_random_text(char *text, size_t size, struct error *error);
/* Whether an `expires_ms`, in which 0 means never, has come. */
bool record_is_expired(int64_t expires_ms, int64_t now_ms);

/* Fills the common part of a zeroed record. */
MUST_CHECK bool record_init(struct record *record, const char *name, int64_t now_ms,
                            struct error *error);
void record_release(const struct record_type *type, struct record *record);
/* Fills `copy`, which is to be released in any case. False without memory. */
MUST_CHECK bool record_copy(const struct record_type *type, struct record *copy,
                            const struct record *record);

/* NULL if the type has no such field. */
const struct record_field *record_find_field(const struct record_type *type, struct slice key);
/* Gives a field the value that it has in another record. False without memory. */
MUST_CHECK bool record_copy_field(const struct record_field *field, struct record *to,
                                  const struct record *from);
/* A list's order counts. */
bool record_same_field(const struct record_field *field, const struct record *a,
                       const struct record *b);
bool record_same(const struct record_type *type, const struct record *a, const struct record *b);
/* Whether every field that differs narrows. The order of a list does not count. */
bool record_narrows(const struct record_type *type, const struct record *before,
                    const struct record *after);
/* Where the field lies in the record. */
void *record_field_at(const struct record *record, const struct record_field *field);
/* The item of a list that means the same as `item`, or NULL. */
const char *record_find_item(const struct record_field *field, const struct text_list *list,
                             const char *item);
/* The agent that a rule or a capture is for. NULL if it is for all, or for any other type. */
const char *record_agent(const struct record_type *type, const struct record *record);
/* The secrets that an agent holds, or an issuer or an identity hands on. NULL for other types. */
struct text_list *record_secrets(const struct record_type *type, const struct record *record);

/* Sets a field from JSON, or with NULL to its zero value. False if that does not fit its type. */
MUST_CHECK bool record_set_field(struct record *record, const struct record_field *field,
                                 const cJSON *json);
/* Writes a field as a member, unless it is at its zero value or holds a secret. */
void record_write_field(struct json_writer *json, const struct record *record,
                        const struct record_field *field);

/*
 * A record is stored as a line of JSON, and then a line `LABEL BASE64` for each secret in it. The
 * secrets stay out of the JSON since cJSON does not wipe what it has parsed. An unknown or repeated
 * key is an error, so that no setting is silently lost.
 */
MUST_CHECK bool record_encode(const struct record_type *type, const struct record *record,
                              struct buffer *out, struct error *error);
MUST_CHECK bool record_decode(const struct record_type *type, struct slice name, struct slice text,
                              struct record *record, struct error *error);

/* An array of a type's structs. Start it as {0}. */
struct record_array {
    void *items;
    size_t count;
};

/* The members of such an array for one type. Its `all` is for the functions that take any. */
#define RECORD_ARRAY_OF(type)        \
    union {                          \
        struct record_array all;     \
        struct {                     \
            __typeof__(type) *items; \
            size_t count;            \
        };                           \
    }

struct record *record_at(const struct record_type *type, struct record_array array, size_t index);
/* Adds a zeroed record at the end. NULL without memory. */
MUST_CHECK struct record *record_array_grow(const struct record_type *type,
                                            struct record_array *array);
/* Adds a copy. False without memory. */
MUST_CHECK bool record_append(const struct record_type *type, struct record_array *array,
                              const struct record *record);
void record_release_all(const struct record_type *type, struct record_array *array);
