/*
 * A backup is text: a header, the lines of companions_dump and of records_dump, and a last line
 * with the SHA-256 of all before it, both plain and sealed. The first tells damage, and the second
 * a wrong key or a forgery.
 */
#pragma once

#include "proxy/store/home.h"

MUST_CHECK bool backup_make(const struct home *home, struct buffer *backup, struct error *error);
bool backup_is_one(struct slice start);
/* Sets `lines` to those of a backup that is whole, and was made under `key`. */
MUST_CHECK bool backup_open(struct slice backup, const struct master_key *key, struct slice *lines,
                            struct error *error);
