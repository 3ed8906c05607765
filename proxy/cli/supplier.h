/* Running the operator's command for its output, again and again, until we are told to stop. */
#pragma once

#include <signal.h>

#include "tokenizer/base/buffer.h"
#include "tokenizer/base/error.h"

struct supplier {
    char *const *words;
    int64_t patience_ms; /* a run that takes longer is killed */

    int signals;
    sigset_t usual_mask;
    bool told_to_stop; /* by SIGTERM, SIGINT or SIGHUP */
};

enum supplier_result {
    SUPPLIER_SUCCEEDED,
    SUPPLIER_FAILED, /* or was ended because we are to stop */
    SUPPLIER_NOT_STARTED,
};

/* Takes over those signals and SIGCHLD, for the rest of the process. Set `words` first. */
MUST_CHECK bool supplier_prepare(struct supplier *supplier, struct error *error);

/* Appends its stdout, up to the buffer's cap. Its stdin is empty, and its stderr is ours. */
MUST_CHECK enum supplier_result supplier_run(struct supplier *supplier, struct buffer *output,
                                             struct error *error);
/* Returns early if we are to stop. */
void supplier_rest(struct supplier *supplier, int64_t ms);
