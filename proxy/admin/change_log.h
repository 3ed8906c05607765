/* The audit records of one change. A large change takes several, which together say all of it. */
#pragma once

#include "proxy/audit/writer.h"
#include "proxy/store/home.h"
#include "tokenizer/base/text_list.h"

struct change_log {
    struct audit_change change;        /* without its name and its detail */
    struct text_list names, summaries; /* of each thing that changes */
    struct audit_writer *writer;       /* NULL until it is needed */
};

void change_log_release(struct change_log *log);

/* With a `failure`, each record has that in place of its summaries. */
MUST_CHECK bool change_log_write(struct change_log *log, const struct home *home,
                                 const char *failure, struct error *error);
