/*
 * Both ends of proxy/ipc/subprocess.h: how keyd asks for a subprocess, and the supervisor's list of
 * those that run. None is started again, and none's end is a death. An upgrade does not pass the
 * list on, so they are told to stop before it. The next supervisor reaps them as strangers.
 */
#pragma once

#include <poll.h>

#include "proxy/ipc/subprocess.h"
#include "proxy/node/control.h"
#include "proxy/node/settings.h"

/* For keyd, once: from then on subprocess_ask works. */
MUST_CHECK bool subprocess_prepare(const struct node_settings *settings, struct error *error);
subprocess_start subprocess_ask;

enum {
    COMMANDS_RUNNING_MAX = 32, /* for each role */
    FETCHES_RUNNING_MAX = 8,
    SUBPROCESSES_MAX = (SUBPROCESS_KINDS - 1) * COMMANDS_RUNNING_MAX + FETCHES_RUNNING_MAX,
};

struct subprocess {
    enum subprocess_kind kind;
    struct child child;
    int output; /* a copy of its stdout, which shows when the reader goes; -1 once it is stopped */
};

/* Start it as {0}. */
struct subprocess_set {
    struct subprocess items[SUBPROCESSES_MAX];
    size_t count;
};

void subprocess_set_release(struct subprocess_set *set);

/* Both answer a CONTROL_SUBPROCESS, whose descriptors stay the caller's. */
void subprocess_set_start(struct subprocess_set *set, const struct control_message *request,
                          int messages);
void subprocess_refuse(const struct control_message *request, const char *reason);

/* What to wait for. It returns how many descriptors it has listed. */
size_t subprocess_set_list_sources(const struct subprocess_set *set, struct pollfd *sources);
/* Stops those whose readers have gone. */
void subprocess_set_advance(struct subprocess_set *set);
void subprocess_set_stop(struct subprocess_set *set);
void subprocess_set_kill(const struct subprocess_set *set);
/* One that is not in the set is ignored. */
void subprocess_set_note_exit(struct subprocess_set *set, pid_t pid);
