/* What a process gives up, for good, so that a flaw in it is worth less. */
#pragma once

#include "proxy/ipc/landlock.h"
#include "tokenizer/base/error.h"

/* Under each, a call that is not allowed fails with EPERM. */
enum confinement {
    /*
     * These two list what is forbidden, since their processes write files: starting a program,
     * tracing, namespaces, a change of user, and the kernel's riskier interfaces. keyd may not make
     * a socket either.
     */
    CONFINE_HELPER,
    CONFINE_KEYD,
    /*
     * The rest list what is allowed: memory, threads, and reading and writing the descriptors that
     * the process has or accepts. Root's process also loses its capabilities. The resolver may
     * fork, read files, load libraries and make sockets too.
     */
    CONFINE_RESOLVER,
    /*
     * These two can open no file, and are also under landlock.h with no path. The worker may
     * connect over IP, and sync and lock the log's file.
     */
    CONFINE_CONSOLE,
    CONFINE_WORKER,
};

/*
 * For every thread that runs or will, but the last three must come before any other thread.
 * Children that were started earlier are not affected.
 */
MUST_CHECK bool confine_process(enum confinement confinement, struct error *error);
/* After that, and before any other thread: as landlock_restrict_to, unless a sanitizer is built in.
 */
MUST_CHECK bool confine_to_paths(const struct landlock_paths *paths, struct error *error);
