/* How far long work on the log has come. */
#pragma once

#include <stdint.h>

struct audit_progress {
    /* Called often, with amounts of bytes. It may be NULL. */
    void (*report)(void *context, uint64_t done, uint64_t total);
    void *context;
};

static inline void audit_progress_report(struct audit_progress progress, uint64_t done,
                                         uint64_t total)
{
    if (progress.report)
        progress.report(progress.context, done < total ? done : total, total);
}
