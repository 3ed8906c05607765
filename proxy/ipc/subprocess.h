/*
 * Work that keyd has done in a process of its own, which the supervisor executes afresh. keyd can
 * start no program and has no network, and what such a process may touch is set for its kind.
 */
#pragma once

#include <signal.h>

#include "tokenizer/base/error.h"
#include "tokenizer/base/slice.h"

enum subprocess_kind {
    /* A command line that was sent to the API. Each role is counted apart, and crowds out no other.
     */
    SUBPROCESS_AUDITOR_COMMAND,
    SUBPROCESS_APPROVER_COMMAND,
    SUBPROCESS_ISSUER_COMMAND,
    SUBPROCESS_ADMIN_COMMAND,
    SUBPROCESS_FETCH, /* the public keys of an OIDC issuer. It has a network, and no home */
    SUBPROCESS_KINDS,
};

enum {
    /* It ends a subprocess, unless that blocks it because its work must not be left half done. */
    SUBPROCESS_STOP_SIGNAL = SIGUSR1
};

/*
 * The process finds `input` on its stdin. The result is the reading end of its stdout, which
 * blocks, or -1, as when too many of the kind are running. The process is stopped when that end is
 * closed, and when the server stops or is upgraded. Any thread may call it. It waits until the
 * supervisor has executed the program, but not for the work.
 */
typedef int subprocess_start(enum subprocess_kind kind, struct slice input, struct error *error);
