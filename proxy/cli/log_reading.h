/* Hands the records of a query to a command that prints them, and follows the log if asked. */
#pragma once

#include "proxy/audit/files/query.h"
#include "proxy/cli/command.h"

extern const struct cli_option log_follow_option, log_after_option;

struct log_printer {
    bool (*print)(void *context, const cJSON *record, struct error *error);
    /* No more records are there for now, so nothing may be held back. It may be NULL. */
    bool (*flush)(void *context, struct error *error);
    void *context;
};

/* It opens the home. With --json it prints each record as a line, and leaves `printer` unused. */
MUST_CHECK bool log_print_records(struct call *call, struct audit_query query,
                                  struct log_printer printer);
