/*
 * Splits a record's line into a key, which many requests share, and the amounts that are added up.
 * The key is the line less its amounts and the members that differ from one request to the next,
 * such as `id`, `time` and `path`. It is JSON that audit_assemble takes in the line's place, and
 * any filter or grouping that reads none of those members judges the two alike.
 */
#pragma once

#include "proxy/audit/tokens.h"

struct audit_amounts {
    uint64_t bytes_up, bytes_down;
    struct token_sum tokens;
};

/* Of a record from the reader, or of a line that has been parsed. */
struct audit_amounts audit_amounts_of(const cJSON *record);
void audit_amounts_add(struct audit_amounts *sum, const struct audit_amounts *more);

/*
 * Appends the key. A line that is not spelled as our writer
 * spells it is its own key, so it is left to audit_assemble to say whether a line is damaged.
 */
void audit_split_line(struct slice line, struct buffer *key, struct audit_amounts *amounts);
