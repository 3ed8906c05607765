/* The console's questions that need the disk. Each runs as a job, off every event loop. */
#pragma once

#include "proxy/console/metrics.h"
#include "proxy/net/job.h"

/* Each has a thread, so that a long look at the log never holds up an approval. */
enum errand_lane {
    LANE_STORE,
    LANE_RECORDS,
    LANE_SUMS,
    LANE_CHAIN,
    LANE_COUNT,
};

/* All of it outlives the jobs. */
struct errand_sources {
    const struct home *home;
    struct audit_writer *audit;
    const struct metrics *metrics;
};

struct errand;

struct errand_route {
    const char *method, *path;
    enum errand_lane lane;
    const char *type;
    bool (*run)(struct errand *errand);
};

/* The context of a job. After it, `answer` is the response's body, or the problem as text. */
struct errand {
    const struct errand_route *route;
    struct errand_sources sources;
    struct endpoint peer;
    struct buffer query;

    unsigned status;
    struct buffer answer;
    struct error error;
};

extern const struct job_type errand_job;

/* NULL if there is none. */
const struct errand_route *errand_route(struct slice path);
/* For job_start. NULL without memory. */
MUST_CHECK struct errand *errand_new(const struct errand_route *route,
                                     struct errand_sources sources, const struct endpoint *peer,
                                     struct slice query);
