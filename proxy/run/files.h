/* The files of an isolated `run`: what is masked, hidden and given before its command starts. */
#pragma once

#include "proxy/run/plan.h"
#include "proxy/sandbox/file_masks.h"
#include "proxy/sandbox/git_guard.h"
#include "proxy/sandbox/git_setup.h"

/* Start it as {0}. */
struct run_files {
    struct overmounts *overmounts;

    struct file_search search;
    struct file_masks masks;
    struct git_user git_user;
    struct git_guard git;
};

/* Masks, hides and protects. The plan and the snapshot must outlive `files`. It starts programs. */
MUST_CHECK bool run_files_cover(struct run_files *files, const struct run_plan *plan,
                                const struct sandbox_access *access,
                                const struct snapshot *snapshot, struct error *error);
/* Puts the user's settings into the command's home, once the environment is complete. */
MUST_CHECK bool run_files_give(const struct run_files *files, const struct run_plan *plan,
                               const struct agent *agent, struct environment *environment,
                               struct error *error);
void run_files_release(struct run_files *files);
