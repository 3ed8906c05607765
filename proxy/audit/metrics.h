/*
 * Counters of ended requests and a server's health, for Prometheus. Reading them needs no token, so
 * they name no agent, secret, host or model.
 */
#pragma once

#include <stdatomic.h>

#include "proxy/audit/health.h"
#include "proxy/audit/record.h"

enum {
    METRICS_BUCKETS = 10,
    METRICS_FINDING_SERIES = 3,
};

/* Start as {0}. Any thread may use it, also through memory that processes share. */
struct metrics {
    atomic_uint_least64_t requests[VERDICT_FAILED + 1][REASON_COUNT];
    atomic_uint_least64_t durations[METRICS_BUCKETS + 1];
    atomic_uint_least64_t duration_ms, bytes_up, bytes_down;
    atomic_uint_least64_t model_calls;
    atomic_uint_least64_t input_tokens, output_tokens, cache_read_tokens, cache_write_tokens;
    atomic_uint_least64_t findings_blocked[METRICS_FINDING_SERIES];
    atomic_uint_least64_t findings_let_through[METRICS_FINDING_SERIES];
    atomic_uint_least64_t stale_secrets; /* as keyd last counted them */
    struct health_signs health;
};

void metrics_note(struct metrics *metrics, const struct audit_request *request);
uint64_t metrics_count_allowed(const struct metrics *metrics);
/* In the text exposition format. `approvals_waiting` is NULL if the store cannot be read. */
void metrics_write(const struct metrics *metrics, const size_t *approvals_waiting,
                   struct buffer *page);
