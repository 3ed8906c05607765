/*
 * The processes of a running proxy, how each is started, and what it and its parent tell each
 * other. After an upgrade a new supervisor speaks to the children of an old one, so the numbers of
 * the roles and the letters of the messages may be added to, but never changed.
 */
#pragma once

#include <sys/types.h>

#include "proxy/ipc/message.h"
#include "proxy/server/server.h"

/* The program's first argument in a child. The second is the name of its role. */
#define PROCESS_WORD "--process"

enum role {
    ROLE_KEYD,
    ROLE_WORKER,
    ROLE_RESOLVER,
    ROLE_CONSOLE,
    ROLE_COUNT,                   /* of a supervisor's children */
    ROLE_SUPERVISOR = ROLE_COUNT, /* which is itself a child under `run` */
    /* Subprocesses, which no handover lists. */
    ROLE_COMMAND,
    ROLE_FETCH,
};

const char *role_name(enum role role);

/* What a child inherits beside the standard streams. */
enum {
    CONTROL_FD = 3,

    /*
     * keyd and the worker. A subprocess has the first, and so has the supervisor of a run, before
     * its listeners.
     */
    SETTINGS_FD,
    METRICS_FD,
    WORKER_RESOLVER_FD,
    WORKER_CHANNELS_FD, /* and after those, its listeners */

    RESOLVER_REQUESTS_FD = CONTROL_FD + 1,

    CONSOLE_METRICS_FD = CONTROL_FD + 1,
    CONSOLE_LISTENER_FD,
    CONSOLE_CHANNELS_FD,
    CONSOLE_CERTIFICATE_FD = CONSOLE_CHANNELS_FD + IPC_CHANNELS, /* if it has an argument */
};

enum {
    CHILD_FDS_MAX = WORKER_CHANNELS_FD + IPC_CHANNELS + 2 * SERVER_PLANS_MAX
};

struct child {
    pid_t pid;   /* 0 if none runs */
    int control; /* The child stops at once when this is shut. */
};

/*
 * Executes this program afresh, so that the child has nothing of this process's memory, and of its
 * environment only what chooses the home or tunes a library. `messages` becomes its stdout and
 * stderr, and `fds` follow CONTROL_FD. `argument` may be NULL.
 */
MUST_CHECK bool child_start(struct child *child, enum role role, const char *argument, int messages,
                            const int *fds, size_t fd_count, struct error *error);
/* The same, with all three standard streams given. Its stdin may be -1, for none. */
MUST_CHECK bool child_start_with(struct child *child, enum role role, const char *argument,
                                 const int streams[static 3], const int *fds, size_t fd_count,
                                 struct error *error);

enum control_kind {
    /* To a child. It lets running exchanges end, before a stop or after an upgrade. */
    CONTROL_DRAIN = 'D',
    CONTROL_RETIRE = 'R',
    /* To keyd: the channels of a new client; and a death to record, as its role and its cause. */
    CONTROL_WORKER = 'W',
    CONTROL_CONSOLE = 'C',
    CONTROL_DEATH = 'X',

    /* From a child. keyd sends the lock of the console's place with the first. The second says why
     * the child is about to exit. */
    CONTROL_READY = 'r',
    CONTROL_FAILED = 'f',
    /* From keyd: it is done with a death; a client must be ended, as its role and the reason. */
    CONTROL_RECORDED = 'x',
    CONTROL_REJECTED = 'k',
    /* From keyd: it wants a subprocess of some kind. Only the newest keyd gets one. */
    CONTROL_SUBPROCESS = 's',
    /* From the worker of a run, at its end. */
    CONTROL_RECEIPT = 'p',
};

enum {
    CONTROL_TEXT_MAX = 64 * 1024
};

struct control_message {
    char kind;
    char text[CONTROL_TEXT_MAX + 1];
    struct ipc_fds fds;
};

/* `text` may be NULL, and is cut if it is too long. So may `fds` be. */
bool control_send(int control, enum control_kind kind, const char *text, const struct ipc_fds *fds);
/* Waits for one. False if the other end is gone or shut. The descriptors belong to the caller. */
MUST_CHECK bool control_receive(int control, struct control_message *message);
