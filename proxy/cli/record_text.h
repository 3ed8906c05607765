/* Parts of audit records as people read them. All that these append is printable. */
#pragma once

#include "proxy/audit/json.h"
#include "tokenizer/base/buffer.h"

/* Appends `before` and the member's text, unless that is empty. Returns whether it did. */
bool record_append_text(struct buffer *out, const char *before, const cJSON *record,
                        const char *key);
/* A request's destination and path. */
void record_append_url(struct buffer *out, const cJSON *record);
/* The same with no query, and with no scheme if that is HTTPS. */
void record_append_place(struct buffer *out, const cJSON *record);
/* The first `limit` actions of a record or a waiting request, and how many more it has. */
void record_append_actions(struct buffer *out, const cJSON *record, size_t limit);
bool record_has_actions(const cJSON *record);

/* A sentence that explains a verdict or a reason, or NULL. */
const char *record_meaning(struct slice word);
/* Whether a request was held for approval, and nobody has decided on it. */
bool record_is_unanswered(const cJSON *record);
