/*
 * A supervisor's children: starting them, listening to them, and what follows when one dies.
 *
 * The worker and the console cannot go on without keyd, and are killed when it dies. Any other
 * child is replaced alone. A generation that has been told to end is never restarted: it lasts as
 * long as its worker, or until its time is up.
 */
#pragma once

#include <poll.h>

#include "proxy/node/upgrade.h"

enum {
    FAMILY_SOURCES_MAX = 1 + GENERATIONS_MAX * ROLE_COUNT
};

struct family;

/*
 * It takes the file of settings_write. The settings must outlive it, and only their listeners and
 * times are used. `inherited` is NULL but after an upgrade. Those children go on serving until the
 * new ones are ready.
 */
MUST_CHECK struct family *family_new(const struct node_settings *settings, int settings_file,
                                     const struct handover *inherited, struct error *error);
void family_free(struct family **family);

/* Does whatever is due, without waiting. Call it before each wait, and after family_note_exit. */
void family_advance(struct family *family);
/* What to wait for: it returns how many descriptors it has listed, and sets the time. */
size_t family_list_sources(const struct family *family,
                           struct pollfd sources[static FAMILY_SOURCES_MAX], int *timeout_ms);
/* For each process that wait(2) has reported. One that is no child of the family is ignored. */
void family_note_exit(struct family *family, pid_t pid, int status);

/* Whether all children of the newest generation have been ready at once. */
bool family_has_started(const struct family *family);
/* The first lets exchanges run on for the settings' time. The second does not. */
void family_drain(struct family *family);
void family_cut(struct family *family);
/* Whether it has been told to end, or has given up; and whether no child is left then. */
bool family_is_ending(const struct family *family);
bool family_has_ended(const struct family *family);

/* NULL unless something has made the proxy fail. */
const char *family_failure(const struct family *family);
/* The worker's last words under `run`, which may hold any bytes. */
const char *family_receipt(struct family *family);
/* It makes room for one more generation, by killing the oldest if it must. */
struct handover family_handover(struct family *family);
