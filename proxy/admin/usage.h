/* What `show` and the API tell of a record beyond its own fields. */
#pragma once

#include "proxy/admin/describe.h"
#include "proxy/store/home.h"
#include "proxy/store/records.h"

/*
 * Adds what an agent or a secret has used of its limits, and when a secret's value itself expires.
 * It adds nothing for other types.
 */
MUST_CHECK bool describe_usage(const struct home *home, const struct record_type *type,
                               const struct record *record, struct properties *properties,
                               struct error *error);

/* Those that are granted a secret, by name. Start it as {0}. */
struct secret_holders {
    struct text_list agents, issuers, identities;
};

void secret_holders_release(struct secret_holders *holders);
/* Fills `holders`, and adds properties that borrow from it. */
MUST_CHECK bool describe_holders(struct store_txn *txn, const struct secret_record *secret,
                                 struct secret_holders *holders, struct properties *properties,
                                 struct error *error);
