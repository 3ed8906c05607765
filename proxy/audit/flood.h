/*
 * Keeps refusals from filling the disk. Within one window, each agent or source gets a number of
 * records; the rest become one, with a count for each reason. Requests with findings are kept apart
 * from those: each secret, credential and placeholder has that number to itself, for each sender
 * and reason. Only requests with the same actions are folded together. The caller provides the
 * locking.
 */
#pragma once

#include "proxy/audit/record.h"

enum {
    AUDIT_FLOOD_WINDOW_MS = 1000,
    AUDIT_FLOOD_RECORDS_MAX = 100,
};

/* Start from zeros. */
struct audit_flood {
    bool is_folding; /* a folded record waits for the end of the window */

    int64_t window_start_ms;
    size_t addresses;
    void *tree;
    struct flood_group *first, *last;
    struct buffer key; /* of the group that is looked for */
};

void audit_flood_release(struct audit_flood *flood);

/* How many records a line of this request counts as. */
uint64_t audit_flood_weight(const struct audit_request *request);

/* True if the request is to have a record of its own. Otherwise it has been counted. */
bool audit_flood_admit(struct audit_flood *flood, const struct audit_request *request,
                       int64_t steady_ms);

typedef void audit_flood_sink(void *context, struct slice body);
/* If the window is over at `steady_ms`, hands its folded records to `sink` and forgets it. */
void audit_flood_settle(struct audit_flood *flood, int64_t steady_ms, audit_flood_sink *sink,
                        void *context);
