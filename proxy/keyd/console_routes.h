/*
 * The console's routes whose answers need the store or the log. The console's process parses HTTP
 * and looks a route up here. keyd runs it.
 */
#pragma once

#include "proxy/base/query_form.h"
#include "proxy/keyd/keyd.h"

/* Each queue has a channel, so that a long look at the log never holds up an approval. */
enum console_queue {
    QUEUE_STORE,
    QUEUE_RECORDS,
    QUEUE_SUMS,
    QUEUE_CHAIN,
    QUEUE_COUNT,
};

_Static_assert((int)QUEUE_COUNT == (int)IPC_CHANNELS, "a channel for each");

struct console_job;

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

/* NULL if there is none. */
const struct console_route *console_route_find(struct slice path);
/* Checks the token, and fills in the status and the body. That is text unless the status is 200. */
void console_route_run(const struct keyd *keyd, struct ipc_console *request);

/* By which the console knows the token. False without memory. */
MUST_CHECK bool console_token_digest(struct slice token,
                                     unsigned char digest[static SECRET_DIGEST_SIZE]);
