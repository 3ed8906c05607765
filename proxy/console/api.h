/*
 * What the console answers to one request: it checks who is asking, and then either responds at
 * once or names a job for its caller to run. It knows nothing of connections or threads.
 */
#pragma once

#include "proxy/console/link.h"
#include "proxy/console/metrics.h"
#include "proxy/http/channel.h"
#include "proxy/net/job.h"
#include "tokenizer/base/json_writer.h"
#include "tokenizer/base/text_list.h"

/* Each queue has a thread, so that a long look at the log never holds up an approval. */
enum console_queue {
    QUEUE_STORE,
    QUEUE_RECORDS,
    QUEUE_SUMS,
    QUEUE_CHAIN,
    QUEUE_COUNT,
};

/* All of it outlives the jobs. */
struct console_sources {
    const struct home *home;
    struct audit_writer *audit;
    const struct metrics *metrics;
};

struct console_job;

/* A path whose answer needs the disk, and so is made by a job, off every event loop. */
struct console_route {
    const char *method, *path;
    enum console_queue queue;
    const char *type;
    bool (*run)(struct console_job *job);
    enum {
        ROUTE_NEEDS_TOKEN,
        ROUTE_IS_PUBLIC,
    } access;
};

/* The decoded parameters of a URL's query, as parallel lists. */
struct console_form {
    struct text_list names, values;
};

/* The context of a job. After it, `answer` is the response's body, or the problem as text. */
struct console_job {
    const struct console_route *route;
    struct console_sources sources;
    struct endpoint peer;
    struct buffer query;

    unsigned status;
    struct buffer answer;
    struct error error;

    struct console_form form;
    struct json_writer json;
    size_t problem_count;
};

extern const struct job_type api_job_type;

/* NULL if there is none. */
const struct console_route *api_find_route(struct slice path);
/* For job_start. NULL without memory. */
MUST_CHECK struct console_job *api_job_new(const struct console_route *route,
                                           struct console_sources sources,
                                           const struct endpoint *peer, struct slice query);

/* What is the same for every request. */
struct console_api {
    struct console_link link;
    const struct host *name; /* may be NULL */
    bool is_draining;
};

/* Sends the response, or else returns the route whose job the request is allowed to run. */
const struct console_route *api_answer(const struct console_api *api, struct channel *client,
                                       const struct http_head *request);
void api_send_result(struct channel *client, const struct http_head *request,
                     const struct console_job *job);
/* `request` is NULL if it could not be read. */
void api_send_text(struct channel *client, const struct http_head *request, unsigned status,
                   const char *text);

struct console_asset {
    const char *name;
    const char *text;
};

/* The files of page/, which assets.mk builds into the program. Ended by one with no name. */
extern const struct console_asset console_assets[];
