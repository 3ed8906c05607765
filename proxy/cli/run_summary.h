/* The line with which `run` sums up what its proxy refused. */
#pragma once

#include <pthread.h>

#include "proxy/audit/writer.h"

enum {
    SUMMARY_NAMED_MAX = 4
};

struct summary_entry {
    char place[AUTHORITY_TEXT_SIZE];
    enum reason reason;
};

struct summary {
    pthread_mutex_t lock;
    size_t requests, lookups;
    struct summary_entry named[SUMMARY_NAMED_MAX];
    size_t named_count;
    bool has_more;
};

#define SUMMARY_EMPTY                     \
    {                                     \
        .lock = PTHREAD_MUTEX_INITIALIZER \
    }

/* An audit_observer, whose context is a summary. */
void summary_note(void *context, const struct audit_request *request);
/* Once no thread notes any more. It prints nothing if nothing was refused. */
void summary_print(const struct summary *summary, const char *agent);
