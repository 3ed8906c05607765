/* Text files that people write, read as if they had all been saved alike. */
#pragma once

#include "tokenizer/base/buffer.h"
#include "tokenizer/base/error.h"

/*
 * Reads all of `fd` into the empty `out`, as UTF-8 with no byte order mark and with LF at the ends
 * of lines. A file longer than the buffer's cap, or with a NUL, is an error. `name` is for errors.
 */
MUST_CHECK bool text_file_read(int fd, const char *name, struct buffer *out, struct error *error);

/* The number of the line that holds `text.data[offset]`, from 1. */
size_t text_file_line(struct slice text, size_t offset);
