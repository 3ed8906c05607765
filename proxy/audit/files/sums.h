/* Adds up the requests that a query selects, in groups. Memory is bounded. */
#pragma once

#include "proxy/audit/files/query.h"
#include "proxy/audit/files/summary_cache.h"
#include "proxy/audit/tokens.h"

enum {
    AUDIT_GROUP_FIELDS_MAX = 3,
    AUDIT_GROUPS_MAX = 50000,
};

enum audit_field {
    AUDIT_FIELD_AGENT,
    AUDIT_FIELD_HOST,
    AUDIT_FIELD_SECRET, /* a request counts once for each secret that was put into it */
    AUDIT_FIELD_REASON,
    AUDIT_FIELD_METHOD,
    AUDIT_FIELD_RULE,
    AUDIT_FIELD_MODEL,  /* the first that a request names */
    AUDIT_FIELD_ACTION, /* a request counts once for each */
};

struct audit_grouping {
    enum audit_field fields[AUDIT_GROUP_FIELDS_MAX];
    size_t field_count;
    int64_t bucket_ms; /* also by periods of this length, counted from 1970; or 0 */
};

struct audit_sum {
    const char *keys[AUDIT_GROUP_FIELDS_MAX]; /* as the grouping's fields; "" where there is none */
    int64_t bucket_start_ms;
    uint64_t requests, allowed, refused, failed, incomplete;
    uint64_t bytes_up, bytes_down;
    struct token_sum tokens;
    int64_t last_ms;            /* the time of the newest request, or 0 */
    char last[AUDIT_TIME_SIZE]; /* the same, or "" */
};

struct audit_sums {
    struct audit_sum **groups; /* by bucket, and then the busiest first */
    size_t count;
    struct audit_sum rest;  /* what came after AUDIT_GROUPS_MAX groups */
    struct audit_sum total; /* each request once */
    uint64_t damaged_lines;
};

const char *audit_field_name(enum audit_field field);
/* Fields are parted by commas. The error reads on from the name of an option. */
MUST_CHECK bool audit_grouping_add(struct audit_grouping *grouping, struct slice fields,
                                   struct error *error);

/*
 * Start from zeros, and release `sums` whether or not this succeeds. `cache` may be NULL. It helps
 * where there are no buckets, or they are whole minutes.
 */
MUST_CHECK bool audit_sums_make(struct audit_sums *sums, const struct home *home,
                                struct audit_query query, const struct audit_grouping *grouping,
                                struct audit_summary_cache *cache, struct error *error);
void audit_sums_release(struct audit_sums *sums);

/* Its counts and its last time, as members of an object that is open. */
void audit_sum_write(struct json_writer *json, const struct audit_sum *sum);
