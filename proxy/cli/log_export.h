/* Records for other programs, a line for each, in which an agent's text is still only text. */
#pragma once

#include "proxy/audit/json.h"
#include "tokenizer/base/buffer.h"

/* With no newline, so that it also serves for a part of a record. */
void log_append_json(struct buffer *out, const cJSON *json);
void log_append_csv_heading(struct buffer *out);
void log_append_csv(struct buffer *out, const cJSON *record);
