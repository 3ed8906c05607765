/* Results on stdout. */
#pragma once

#include "tokenizer/base/buffer.h"
#include "tokenizer/base/error.h"
#include "tokenizer/base/json_writer.h"

enum {
    OUTPUT_MAX = 256 * 1024 * 1024
};

/* An error if the buffer has failed. What stdio holds back is checked by output_flush. */
MUST_CHECK bool output_text(const struct buffer *text, struct error *error);
/* What the writer has written, and a line break. */
MUST_CHECK bool output_json(struct json_writer *json, struct error *error);
MUST_CHECK bool output_line(const char *text, struct error *error);
/* An error if anything written so far was lost. It follows every command that succeeds. */
MUST_CHECK bool output_flush(struct error *error);

/* A number of bytes as people read it: "812 B", "19.9 KiB". */
void output_append_size(struct buffer *out, uint64_t bytes);
