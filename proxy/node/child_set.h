/*
 * A supervisor's children: starting them, listening to them, and what follows when one dies.
 *
 * The worker and the console cannot go on without keyd, and are killed when it dies. Any other
 * child is replaced alone. A generation that has been told to end gets no new worker: it lasts
 * as long as the one that it has, or until its time is up.
 */
#pragma once

#include <poll.h>

#include "proxy/audit/health.h"
#include "proxy/node/control.h"
#include "proxy/node/settings.h"
#include "proxy/node/subprocess_set.h"

enum {
    GENERATIONS_MAX = 16,
    CHILD_SET_SOURCES_MAX = 1 + GENERATIONS_MAX * ROLE_COUNT + SUBPROCESSES_MAX,
};

struct child_state {
    bool is_ready;
    bool follows_keyd; /* it was killed since keyd died, which is no death of its own */
    int64_t ready_ms;
    uint64_t served_before;
    struct error problem; /* as it or keyd has told */
};

/* The children that one version of the program has started. */
struct generation {
    struct child of[ROLE_COUNT];
    int64_t kill_at_ms;                    /* by the steady clock; 0 until it is told to end */
    struct child_state states[ROLE_COUNT]; /* which an upgrade does not pass on */
};

/* What a supervisor leaves to the next, beside the listeners. */
struct handover {
    int messages[2]; /* the pipe to which the confined children write */
    struct generation generations[GENERATIONS_MAX]; /* the newest first */
    size_t count;
};

struct child_set;

/*
 * It takes the file of settings_write. The settings must outlive it, and only their listeners and
 * times are used. `inherited` is NULL but after an upgrade. Those children go on serving until the
 * new ones are ready.
 */
MUST_CHECK struct child_set *child_set_new(const struct node_settings *settings, int settings_file,
                                           const struct handover *inherited, struct error *error);
void child_set_free(struct child_set **set);

/* Does whatever is due, without waiting. Call it before each wait, and after child_set_note_exit.
 */
void child_set_advance(struct child_set *set);
/* What to wait for: it returns how many descriptors it has listed, and sets the time. */
size_t child_set_list_sources(const struct child_set *set,
                              struct pollfd sources[static CHILD_SET_SOURCES_MAX], int *timeout_ms);
/* For each process that wait(2) has reported. One that is not in the set is ignored. */
void child_set_note_exit(struct child_set *set, pid_t pid, int status);

/* Whether all children of the newest generation have been ready at once. */
bool child_set_has_started(const struct child_set *set);
enum health child_set_health(const struct child_set *set);
/* While a death lacks its record, even a proxy that is ending keeps keyd, or starts it again. */
bool child_set_must_record_deaths(const struct child_set *set);
/* The first lets exchanges run on for the settings' time. The second does not. */
void child_set_drain(struct child_set *set);
void child_set_cut(struct child_set *set);
/* Whether it has been told to end, or has given up; and whether no child is left then. */
bool child_set_is_ending(const struct child_set *set);
bool child_set_has_ended(const struct child_set *set);

/* NULL unless something has made the proxy fail. */
const char *child_set_failure(const struct child_set *set);
/* The worker's last words under `run`, which may hold any bytes. */
const char *child_set_receipt(struct child_set *set);
/* It stops the subprocesses, and makes room for one more generation, if need be by a kill. */
struct handover *child_set_handover(struct child_set *set);
