/* What a secret must satisfy before it is stored. No error quotes a value or a placeholder. */
#pragma once

#include "proxy/policy/model/secret_record.h"

/* By itself. */
MUST_CHECK bool secret_check(const struct secret_record *secret, struct error *error);
/* Beside another: neither's public text may give away or be taken for anything of the other's. */
MUST_CHECK bool secret_check_pair(const struct secret_record *secret,
                                  const struct secret_record *other, struct error *error);
