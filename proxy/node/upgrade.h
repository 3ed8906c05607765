/*
 * Replacing a running supervisor by the program that is now at its path. That program is first
 * tried in a child, which starts a whole proxy with no listeners and stops it again. Only then does
 * the supervisor execute it in place, so that its process id, its listeners and its children stay.
 */
#pragma once

#include "proxy/node/child_set.h"

enum upgrade_step {
    UPGRADE_NONE,
    UPGRADE_TRIAL,
    UPGRADE_TAKEOVER,
};

/*
 * Finds out why `serve` was started. For a trial it takes the listeners out of the settings. For a
 * takeover it puts the inherited ones in their place, and fills `handover`.
 */
MUST_CHECK bool upgrade_read(enum upgrade_step *step, struct node_settings *settings,
                             struct handover *handover, struct error *error);

/* Starts the trial, which exits with 0 if the new program works. -1 for a failure. */
MUST_CHECK pid_t upgrade_try(struct error *error);
/* It returns only for a failure, and nothing has then changed. */
void upgrade_execute(struct node_settings *settings, struct handover *handover,
                     struct error *error);
