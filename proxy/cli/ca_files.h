/* Reading PEM files as people save them. */
#pragma once

#include "tokenizer/base/buffer.h"
#include "tokenizer/base/error.h"

enum {
    PEM_FILE_MAX = 1024 * 1024
};

/* Appends the file, or stdin for "-", as clean lines. An error if it is not PEM. */
MUST_CHECK bool ca_files_read(const char *path, struct buffer *pem, struct error *error);
