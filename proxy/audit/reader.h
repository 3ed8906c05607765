/*
 * Reads the log as people and scripts see it: oldest first across all chains, with one object for
 * each request. Memory does not grow with the number of records. Nothing here checks the chains.
 */
#pragma once

#include "proxy/audit/json.h"
#include "proxy/store/home.h"

struct audit_query {
    int64_t since_ms;
    /* Hold back a request that is under way until it ends, instead of calling it incomplete. */
    bool waits_for_ends;
};

struct audit_reader;

/* It sees what has been written so far. The home must outlive it. */
MUST_CHECK struct audit_reader *audit_reader_open(const struct home *home, struct audit_query query,
                                                  struct error *error);
void audit_reader_close(struct audit_reader **reader);

/* `*record` belongs to the caller, and is NULL if there are no more. */
MUST_CHECK bool audit_reader_next(struct audit_reader *reader, cJSON **record, struct error *error);
/* Lets the reader see what has been written since it last looked. */
MUST_CHECK bool audit_reader_refresh(struct audit_reader *reader, struct error *error);

/* How many lines were passed over because they are not records. */
uint64_t audit_reader_damaged_lines(const struct audit_reader *reader);
