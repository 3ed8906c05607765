/* The two audit records of a `run`: one before its command starts, and one after it has ended. */
#pragma once

#include "proxy/admin/authority.h"
#include "proxy/audit/record.h"
#include "proxy/policy/snapshot/snapshot.h"
#include "proxy/store/home.h"
#include "tokenizer/base/text_list.h"

#define RUN_CUT_MARK "[...]"

enum {
    RUN_STATUS_UNKNOWN = -1, /* in place of a wait status */
    RUN_COMMAND_LENGTH_MAX = 2048,
};

/* The home and the agent's and the preset's names must last until run_record_end. The rest is
 * copied. */
struct run_facts {
    struct home *home;
    const char *id; /* from audit_new_id */
    const char *agent;
    const char *preset;                /* may be NULL */
    const char *detail;                /* may be NULL */
    const struct text_list *arguments; /* of the command, with registered secrets replaced */
    const struct snapshot *snapshot;   /* whose secrets are kept out of the folder and the detail */
};

/* Start it as {0}. It must not move, since `run` points to its other members. */
struct run_record {
    struct home *home; /* NULL unless the start is in the log */
    struct actor actor;
    struct audit_run run;
    char command[RUN_COMMAND_LENGTH_MAX + sizeof RUN_CUT_MARK];
    char *folder, *detail;
};

/*
 * Call it with no transaction open. The run's folder is the
 * current one. False if the record cannot be written, and then the command must not start.
 */
MUST_CHECK bool run_record_start(struct run_record *record, const struct run_facts *facts,
                                 struct error *error);
/*
 * Records the end if the start was recorded, and releases the record. Call it once the proxy has
 * stopped, so that it follows the last request. `wait_status` is as from wait(2). A failure is a
 * warning.
 */
void run_record_end(struct run_record *record, int wait_status);

/* As a shell reports it, or -1 for RUN_STATUS_UNKNOWN. */
int run_exit_status(int wait_status);
