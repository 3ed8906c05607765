/*
 * How records are kept: one JSON object each, described by a table of fields. A field at its zero
 * value is left out. An unknown or repeated key is an error, so that no setting is silently lost.
 */
#pragma once

#include "proxy/policy/model/record.h"
#include "tokenizer/crypto/encrypt.h"

enum field_type {
    FIELD_TEXT,          /* char * */
    FIELD_OPTIONAL_TEXT, /* char *, perhaps NULL */
    FIELD_LIST,          /* struct text_list */
    FIELD_TIME,          /* int64_t: a moment */
    FIELD_SPAN,          /* int64_t: a duration */
    FIELD_NUMBER,        /* int64_t */
    FIELD_FLAG,          /* bool */
    FIELD_CHOICE,        /* an enum, kept by name */
};

struct record_field {
    const char *key;
    enum field_type type;
    size_t offset;
    const char *const *choices; /* ending in NULL */
};

/* Each struct of a record begins with its `struct record`. */
struct record_type {
    const char *noun;
    enum store_table table;
    size_t size;
    const struct record_field *fields;
    size_t field_count;
};

/* Fills the common part of a zeroed record. */
MUST_CHECK bool record_init(struct record *record, const char *name, int64_t now_ms,
                            struct error *error);
void record_release(const struct record_type *type, struct record *record);
/* `size - 1` hex digits and a terminator. */
MUST_CHECK bool record_random_text(char *text, size_t size, struct error *error);

/* `role` tells apart the sealed values of one record, and of records that share a name. */
MUST_CHECK bool record_seal(const struct record *record, const char *role,
                            const struct master_key *key, const struct secret *value, char **sealed,
                            struct error *error);
MUST_CHECK struct secret *record_open(const struct record *record, const char *role,
                                      const struct master_key *key, const char *sealed,
                                      struct error *error);

/* Replaces one field with a value in its stored form. NULL stands for the zero value. */
struct cJSON;
MUST_CHECK bool record_set_field(struct record *record, const struct record_field *field,
                                 const struct cJSON *json);
/* Adds one field to a JSON object, in its stored form. False without memory. */
MUST_CHECK bool record_add_field(struct cJSON *object, const struct record *record,
                                 const struct record_field *field);

MUST_CHECK bool record_get(const struct record_type *type, struct store_txn *txn, const char *name,
                           struct record *record, struct error *error);
/* Fails, saying so, if there is no such record. It need not be readable. */
MUST_CHECK bool record_require(const struct record_type *type, struct store_txn *txn,
                               const char *name, struct error *error);
/* Fails if the name belongs to a record with another uid. */
MUST_CHECK bool record_check_owner(const struct record_type *type, struct store_txn *txn,
                                   const struct record *record, struct error *error);
/* Validates nothing. */
MUST_CHECK bool record_write(const struct record_type *type, struct store_txn *txn,
                             const struct record *record, struct error *error);
MUST_CHECK bool record_delete(const struct record_type *type, struct store_txn *txn,
                              const char *name, struct error *error);

/* An array of a type's structs. It is to be released even if loading failed. */
struct record_array {
    void *items;
    size_t count;
};

MUST_CHECK bool record_load_all(const struct record_type *type, struct store_txn *txn,
                                struct record_array *array, struct error *error);
/* Only those whose names start with `prefix`. */
MUST_CHECK bool record_load_some(const struct record_type *type, struct store_txn *txn,
                                 struct slice prefix, struct record_array *array,
                                 struct error *error);
void record_release_all(const struct record_type *type, struct record_array array);

/* Puts a copy of `record` at the end of a type's array. False without memory. */
MUST_CHECK bool record_append(const struct record_type *type, void **items, size_t *count,
                              const struct record *record);
#define RECORDS_APPEND(type, array, record) \
    record_append(type, (void **)&(array)->items, &(array)->count, record)

extern const struct record_type secret_record_type, agent_record_type, rule_record_type,
    capture_record_type;
