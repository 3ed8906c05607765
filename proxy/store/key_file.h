/* The file that holds the master key. */
#pragma once

#include "tokenizer/base/error.h"
#include "tokenizer/crypto/encrypt.h"

/* Writes a new key, unless the file exists: a key is never replaced. */
MUST_CHECK bool key_file_create(const char *path, struct error *error);
/* Refuses a file that other users can read or change. The key belongs to the caller. */
MUST_CHECK struct master_key *key_file_load(const char *path, struct error *error);
/* The text of any key, under the same rule. `what` names it in errors. */
MUST_CHECK bool key_file_read(const char *path, const char *what, struct buffer *text,
                              struct error *error);
