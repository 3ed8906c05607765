/* The times and ids in records. Both have a fixed width, and sort as text in order of time. */
#pragma once

#include "tokenizer/base/slice.h"

enum {
    AUDIT_TIME_SIZE = sizeof "2026-01-31T09:30:00.123Z",
    AUDIT_ID_LENGTH = 26,
};

/* RFC 3339, in UTC. A time outside the years 1970 to 9999 becomes the nearest one inside. */
void audit_stamp_time(int64_t time_ms, char text[static AUDIT_TIME_SIZE]);
/* A ULID in lower case: 48 bits of time, then 80 random ones. */
void audit_stamp_id(int64_t time_ms, char id[static AUDIT_ID_LENGTH + 1]);

/* The reverse of each. False for what they cannot have written, though an id may be in capitals. */
MUST_CHECK bool audit_time_parse(struct slice text, int64_t *time_ms);
MUST_CHECK bool audit_id_time(struct slice id, int64_t *time_ms);
