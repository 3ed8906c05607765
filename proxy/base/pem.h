/* Keys and certificates from a file. tokenizer/crypto/pem.h says which forms are read. */
#pragma once

#include "tokenizer/crypto/pem.h"

/* Adds the file, or stdin for "-", to `pem`. Errors name the file. */
MUST_CHECK bool pem_file_read(struct pem *pem, const char *path, size_t limit_mib,
                              struct error *error);
/* Only reads it, up to the buffer's cap, for another process to parse. */
MUST_CHECK bool pem_file_load(struct buffer *raw, const char *path, struct error *error);
/* What errors call it. */
const char *pem_file_name(const char *path);
