/*
 * The command's parent, and a sandbox's first process: this program, started afresh with no
 * environment and no home. It passes signals in, and reports each stop and the end, which
 * bubblewrap would reduce to a number. When it ends, the kernel kills all else in the sandbox.
 *
 * It is told what to start in a file: the arguments and then the variables, each ended by a NUL.
 */
#pragma once

#include <stdbool.h>

/* As the program's first argument. The second is one of the next two. */
#define INIT_WORD "--keeper"
#define INIT_ISOLATED "isolated"
#define INIT_OPEN "open"

/* What it inherits beside the standard streams. It starts with every signal blocked. */
enum {
    INIT_IPC_FD = 3,
    INIT_PROGRAM_FD,
    INIT_LAUNCH_MAX = 16 * 1024 * 1024,
};

/* What it sends when a sandbox is ready. */
enum {
    INIT_NETWORK, /* these two are namespaces */
    INIT_MOUNTS,
    INIT_ROOT,    /* the sandbox's root folder */
    INIT_PROCESS, /* readable once it has ended, and with it all else in the sandbox */
    INIT_FD_COUNT,
};

_Noreturn void init_main(const char *mode);
