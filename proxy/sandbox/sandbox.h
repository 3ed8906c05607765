/*
 * A command under bubblewrap, seen from outside. From sandbox_open on, this process takes no signal
 * itself: it stands in for the command, passes signals on, and stops when the command does.
 */
#pragma once

#include "proxy/sandbox/doors.h"
#include "proxy/sandbox/environment.h"
#include "proxy/sandbox/veil.h"

struct sandbox_plan {
    bool isolated; /* if not, there are no namespaces and no doors, and the rest is unused */
    struct veil veil;
    struct published_ports ports;
};

struct sandbox;

/*
 * Sets all up but the command. It forks, so call it before there are threads or secrets. The
 * caller owns the sockets in `doors`.
 */
MUST_CHECK struct sandbox *sandbox_open(const struct sandbox_plan *plan,
                                        int doors[static DOOR_COUNT], struct error *error);
/* Returns when nothing is left of the sandbox. */
void sandbox_close(struct sandbox **sandbox);

/* Runs the command to its end, and gives its wait status. */
MUST_CHECK bool sandbox_run(struct sandbox *sandbox, const struct text_list *arguments,
                            const struct environment *environment, int *status,
                            struct error *error);

/* Does to this process what the signal does by default. */
void sandbox_suffer(int signal);
