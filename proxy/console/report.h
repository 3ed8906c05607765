/* What the page shows of the log, as JSON of a bounded size. Each is NULL after a failure. */
#pragma once

#include "proxy/audit/files/query.h"
#include "proxy/store/home.h"

/* The newest records, oldest first. */
MUST_CHECK cJSON *report_records(const struct home *home, struct audit_query query,
                                 struct error *error);
/* Sums for each period of `step_ms` that has requests; with 0, one for all. */
MUST_CHECK cJSON *report_traffic(const struct home *home, struct audit_query query, int64_t step_ms,
                                 struct error *error);
/* Sums for each agent, secret and host, the busiest first. */
MUST_CHECK cJSON *report_usage(const struct home *home, struct audit_query query,
                               struct error *error);
/* What `log verify` would say. */
MUST_CHECK cJSON *report_chain(const struct home *home, struct error *error);
