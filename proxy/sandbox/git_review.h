/*
 * After a run, turns off whatever is new in a repository and could make the user's git run a
 * program: hooks, settings that are not known to be harmless, links, what a rebase has yet to run,
 * and pointers to a git folder that this has not looked at. Nothing is deleted, and each change is
 * named on stderr.
 */
#pragma once

#include "proxy/sandbox/git_guard.h"

/* Call it once nothing is left of the command. */
void git_review(const struct git_guard *guard);
