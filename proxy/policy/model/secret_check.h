/* What a secret must satisfy before it is stored. No error quotes a value or a placeholder. */
#pragma once

#include "proxy/policy/model/secret_record.h"

MUST_CHECK bool secret_check_length(const struct secret *value, struct error *error);

/* By itself, and against the other secrets and the agents in the store. */
MUST_CHECK bool secret_check(struct store_txn *txn, const struct master_key *key,
                             const struct secret_record *secret, struct error *error);
