/* Makes a store say what a policy file says. */
#pragma once

#include "proxy/admin/policy_file.h"

/*
 * Of each list that the document has, what it leaves out is removed; but never a secret, whose
 * value nothing could bring back. After a failure the transaction must be aborted.
 */
MUST_CHECK bool policy_apply(const cJSON *document, struct store_txn *txn, int64_t now_ms,
                             struct error *error);
