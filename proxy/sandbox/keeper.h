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
#define KEEPER_WORD "--keeper"
#define KEEPER_ISOLATED "isolated"
#define KEEPER_OPEN "open"

/* What it inherits beside the standard streams. It starts with every signal blocked. */
enum {
    KEEPER_INTERCOM_FD = 3,
    KEEPER_PROGRAM_FD,
    KEEPER_LAUNCH_MAX = 16 * 1024 * 1024,
};

/* What it sends when a sandbox is ready. */
enum {
    KEEPER_NETWORK, /* these two are namespaces */
    KEEPER_MOUNTS,
    KEEPER_ROOT,    /* the sandbox's root folder */
    KEEPER_PROCESS, /* readable once it has ended, and with it all else in the sandbox */
    KEEPER_FD_COUNT,
};

_Noreturn void keeper_main(const char *mode);
