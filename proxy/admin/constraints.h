/*
 * Storing and removing records so that the policy stays whole. A put checks the record by itself
 * and against those that it concerns, and a removal takes along what depends on the record. They
 * find those through the store's index, so their cost does not grow with the size of the policy.
 *
 * A put adds or updates. A new record under a name that is taken is an error.
 */
#pragma once

#include "proxy/store/records.h"

MUST_CHECK bool secret_record_put(struct store_txn *txn, const struct secret_record *secret,
                                  struct error *error);
MUST_CHECK bool agent_record_put(struct store_txn *txn, const struct agent_record *agent,
                                 struct error *error);
MUST_CHECK bool rule_record_put(struct store_txn *txn, const struct rule_record *rule,
                                struct error *error);
MUST_CHECK bool capture_record_put(struct store_txn *txn, const struct capture_record *capture,
                                   struct error *error);

/* Also withdraws it from every agent. */
MUST_CHECK bool secret_record_delete(struct store_txn *txn, const char *name, struct error *error);
/* Also deletes the rules, captures and captured secrets that are for this agent alone. */
MUST_CHECK bool agent_record_delete(struct store_txn *txn, const char *name, struct error *error);
MUST_CHECK bool rule_record_delete(struct store_txn *txn, const char *id, struct error *error);
/* Also deletes the secrets that it made. */
MUST_CHECK bool capture_record_delete(struct store_txn *txn, const char *id, struct error *error);

/* What a put checks against the other secrets, for one that is not to be stored. */
MUST_CHECK bool secret_check_against_stored(struct store_txn *txn,
                                            const struct secret_record *secret,
                                            struct error *error);
