/*
 * The policy's records in the store, and the index by which a command finds those that concern it
 * without opening the rest. Nothing here checks a record: proxy/admin does that for operators.
 *
 * A record or an array that a function fills is to be released even if the function fails.
 */
#pragma once

#include "proxy/policy/model/agent_record.h"
#include "proxy/policy/model/capture_record.h"
#include "proxy/policy/model/cidr.h"
#include "proxy/policy/model/identity_record.h"
#include "proxy/policy/model/operator_record.h"
#include "proxy/policy/model/rule_record.h"
#include "proxy/policy/model/secret_record.h"
#include "proxy/store/index.h"
#include "proxy/store/store.h"

/* Room for a record of any type. */
union any_record {
    struct record record;
    struct secret_record secret;
    struct agent_record agent;
    struct rule_record rule;
    struct capture_record capture;
    struct operator_record operator_record;
    struct identity_record identity;
};

enum store_table record_table(const struct record_type *type);
/* NULL for a table that holds no records of the policy. */
const struct record_type *record_type_of(enum store_table table);

/* A record that does not exist is no error for the first, and one that says so for the second. */
MUST_CHECK bool record_find(const struct record_type *type, struct store_txn *txn, const char *name,
                            struct record *record, bool *is_found, struct error *error);
MUST_CHECK bool record_get(const struct record_type *type, struct store_txn *txn, const char *name,
                           struct record *record, struct error *error);
/* Fails, saying so, if there is no such record. It need not be readable. */
MUST_CHECK bool record_require(const struct record_type *type, struct store_txn *txn,
                               const char *name, struct error *error);

MUST_CHECK bool record_write(const struct record_type *type, struct store_txn *txn,
                             const struct record *record, struct error *error);
/* The same for a record in its stored form. One that is damaged is stored as it is. */
MUST_CHECK bool record_write_text(const struct record_type *type, struct store_txn *txn,
                                  struct slice name, struct slice text, struct error *error);
/* It must exist, and may be damaged. */
MUST_CHECK bool record_delete(const struct record_type *type, struct store_txn *txn,
                              const char *name, struct error *error);

/* Each function below appends to its array, in order of name, but rules with the oldest first. */
MUST_CHECK bool record_load_all(const struct record_type *type, struct store_txn *txn,
                                struct record_array *array, struct error *error);

/* At most `limit` whose names sort after `after`, rules too. Only those are decrypted. */
MUST_CHECK bool record_load_page(const struct record_type *type, struct store_txn *txn,
                                 const char *after, size_t limit, struct record_array *array,
                                 struct error *error);

/* How one record refers to another. The numbers are a part of the format, with two for ranges. */
enum record_link {
    /* The rules and captures of an agent, and the secrets that were captured for it or for a
     * preset. With the name NULL, the rules and captures that are for all agents. */
    LINK_AGENT,
    LINK_SECRET,  /* the agents, issuers and identities that are granted a secret */
    LINK_CAPTURE, /* the secrets that a capture made */
    /* The agents that an issuer made, that an identity made, and that have a `subject_uid`. */
    LINK_ISSUER = LINK_CAPTURE + 3,
    LINK_IDENTITY,
    LINK_SUBJECT,
};

MUST_CHECK bool record_load_linked(const struct record_type *type, struct store_txn *txn,
                                   enum record_link link, const char *name,
                                   struct record_array *array, struct error *error);

/*
 * The names alone, in order, with nothing decrypted. A damaged record that was removed may still be
 * among them, so this is for counting and showing.
 */
MUST_CHECK bool record_list_linked(const struct record_type *type, struct store_txn *txn,
                                   enum record_link link, const char *name, struct text_list *names,
                                   struct error *error);

/* These three load candidates: all the records in question, and perhaps a few more. */

/* The secrets or agents that have a guarded value which `text` holds, in any spelling. */
MUST_CHECK bool record_load_mentioned(const struct record_type *type, struct store_txn *txn,
                                      struct slice text, struct record_array *array,
                                      struct error *error);
/* The secrets that secret_check_pair would object to. */
MUST_CHECK bool secret_records_load_near(struct store_txn *txn, const struct secret_record *secret,
                                         struct secret_records *secrets, struct error *error);
/* The keyless agents with a range that overlaps this one. */
MUST_CHECK bool agent_records_load_near(struct store_txn *txn, const struct cidr *range,
                                        struct agent_records *agents, struct error *error);

/*
 * Appends the terms that a secret is filed under, and those under which a secret that clashes with
 * it would be. Either buffer may be NULL.
 */
MUST_CHECK bool secret_record_fingerprints(const struct secret_record *secret,
                                           const struct fingerprint_key *key, struct buffer *filed,
                                           struct buffer *sought, struct error *error);

/* Those named, in that order. */
MUST_CHECK bool secret_records_get(struct store_txn *txn, const struct text_list *names,
                                   struct secret_records *secrets, struct error *error);

/* Short forms for one type each. */
#define secret_record_get(txn, name, secret, error) \
    record_get(&secret_record_type, txn, name, &(secret)->record, error)
#define agent_record_get(txn, name, agent, error) \
    record_get(&agent_record_type, txn, name, &(agent)->record, error)
#define secret_records_load(txn, array, error) \
    record_load_all(&secret_record_type, txn, &(array)->all, error)
#define rule_records_load(txn, array, error) \
    record_load_all(&rule_record_type, txn, &(array)->all, error)
