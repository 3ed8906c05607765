/* What a process gives up, for good, so that a flaw in it is worth less. */
#pragma once

#include "tokenizer/base/error.h"

/* Under each, a call that is not allowed fails with EPERM. */
enum confinement {
    /*
     * These three list what is forbidden, since their processes use files, and libraries that the
     * system chooses: starting a program, tracing, namespaces, a change of user, and the kernel's
     * riskier interfaces. keyd may not make a socket either, nor the resolver signal a process or
     * alter a file. From the resolver on, root's process also loses its capabilities.
     */
    CONFINE_HELPER,
    CONFINE_KEYD,
    CONFINE_RESOLVER,
    /*
     * These two list what is allowed: memory, threads, and reading and writing the descriptors that
     * the process has or accepts. It can open no file, and is also under landlock.h with no path.
     * The worker may connect over IP too, and sync and lock the log's file.
     */
    CONFINE_CONSOLE,
    CONFINE_WORKER,
};

/*
 * For every thread that runs or will, but the last three must come before any other thread.
 * Children that were started earlier are not affected.
 */
MUST_CHECK bool confine_process(enum confinement confinement, struct error *error);
