/*
 * Work that keyd has done in a process of its own, which the supervisor executes afresh. keyd can
 * start no program and has no network, and what such a process may touch is set for its kind.
 */
#pragma once

#include "tokenizer/base/error.h"
#include "tokenizer/base/slice.h"

enum subprocess_kind {
    SUBPROCESS_COMMAND, /* a command line that an operator sent to the API */
    SUBPROCESS_FETCH,   /* the public keys of an OIDC issuer. It has a network, and no home */
};

/*
 * The process finds `input` on its stdin. The result is the reading end of its stdout, or -1. It is
 * ended when that is closed. Any thread may call it, and it does not wait for the process.
 */
typedef int subprocess_start(enum subprocess_kind kind, struct slice input, struct error *error);
