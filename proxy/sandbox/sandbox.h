/*
 * A command under bubblewrap, seen from outside. From sandbox_open on, this process takes no signal
 * itself: it stands in for the command, passes signals on, and stops when the command does.
 *
 * So it must hold nothing that another process could wait for. The proxy is a child of its own,
 * which no terminal or shell stops.
 */
#pragma once

#include "proxy/environment/environment.h"
#include "proxy/sandbox/mounts.h"
#include "proxy/sandbox/netns_helper.h"

/*
 * Who root is inside. Without capabilities, user 0 can map itself into no further namespace, so an
 * agent's own sandbox would fail; and programs such as tar would try what only root may do.
 */
#define SANDBOX_ROOT_ID "65533"

struct sandbox_plan {
    bool isolated;         /* if not, there are no namespaces, and the rest is unused */
    char folder[PATH_MAX]; /* the working folder */
    struct mounts mounts;  /* settled */
    struct published_ports ports;
};

/* What the proxy's process has of a sandbox. All but the first are -1 if it is not isolated. */
struct sandbox_access {
    int parent; /* a socket to the process that stands in for the command */
    int helper; /* the socket of netns_helper.h */
    int root;   /* the sandbox's root folder */
    int init;   /* readable once nothing is left of the sandbox */
};

struct sandbox;

/* Sets all up but the command. It forks, so call it before there are threads or secrets. */
MUST_CHECK struct sandbox *sandbox_open(const struct sandbox_plan *plan, struct error *error);
/* Returns when nothing is left of the sandbox, and the proxy's process has ended. */
void sandbox_close(struct sandbox **sandbox);

/*
 * Like fork, for the proxy's process. In that child `*sandbox` becomes NULL, and `access` is its
 * own.
 */
MUST_CHECK pid_t sandbox_fork(struct sandbox **sandbox, struct sandbox_access *access,
                              struct error *error);

/*
 * In the parent: runs the command that the proxy names, to its end, and gives its wait status. If
 * the proxy gives up first, it has said why, and the status is the proxy's own.
 */
MUST_CHECK bool sandbox_run(struct sandbox *sandbox, int *status, struct error *error);

/* In the proxy's process: has the command started. */
MUST_CHECK bool sandbox_launch(const struct sandbox_access *access,
                               const struct text_list *arguments,
                               const struct environment *environment, struct error *error);
/* Once `parent` is readable: waits until the command is gone. False if the parent was killed. */
MUST_CHECK bool sandbox_await_end(const struct sandbox_access *access, int *status);
void sandbox_access_close(struct sandbox_access *access);

/* Does to this process what the signal does by default. */
void sandbox_raise_default(int signal);
