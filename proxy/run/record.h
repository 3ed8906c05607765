/* The two audit records of a `run`: one before its command starts, and one after it has ended. */
#pragma once

#include "proxy/node/node.h"
#include "proxy/policy/snapshot/snapshot.h"
#include "tokenizer/base/text_list.h"

enum {
    RUN_STATUS_UNKNOWN = -1 /* in place of a wait status */
};

/* The home and the first two texts must last until run_record_end. The rest is copied. */
struct run_facts {
    struct home *home;
    const char *agent;
    const char *preset;                /* may be NULL */
    const char *detail;                /* may be NULL */
    const struct text_list *arguments; /* of the command, with registered secrets replaced */
    const struct snapshot *snapshot;   /* whose secrets are kept out of the folder and the detail */
};

struct run_record;

/*
 * Call it between node_start and server_run, with no transaction open. The run's folder is the
 * current one. NULL if the record cannot be written, and then the command must not start.
 */
MUST_CHECK struct run_record *run_record_start(struct audit_writer *audit,
                                               const struct run_facts *facts, struct error *error);
/*
 * Records the end, and frees the record, which may be NULL. Call it after node_free, so that it
 * follows the last request. `wait_status` is as from wait(2). A failure is a warning.
 */
void run_record_end(struct run_record **record, int wait_status);

/* As a shell reports it, or -1 for RUN_STATUS_UNKNOWN. */
int run_exit_status(int wait_status);
