/* git as the command has it: under the user's name, and with no need to write its configuration. */
#pragma once

#include "proxy/environment/environment.h"
#include "proxy/sandbox/overmounts.h"
#include "proxy/sandbox/private_home.h"
#include "proxy/sandbox/redact.h"

/* What the user's own git is set up with. Start it as {0}. */
struct git_user {
    struct text_list settings; /* NAME=VALUE: those that the command gets too */
    struct text_list hook_paths;
    char *ignore_file; /* NULL: the usual one */
};

void git_user_release(struct git_user *user);
/* Asks git, which alone knows which of its includes hold here. Without git, there are none. */
MUST_CHECK bool git_user_read(struct git_user *user, const struct mounts *mounts,
                              struct error *error);

/* All of it is borrowed. */
struct git_setup {
    const struct git_user *user;
    const struct private_home *home;
    struct overmounts *overmounts;
    const struct snapshot *snapshot;
    const struct text_list *masked;  /* files, whose masks must not be committed */
    const struct text_list *guarded; /* git folders, whose configuration is read-only */
};

/* Call it when the environment has its other settings for git. */
MUST_CHECK bool git_setup_apply(const struct git_setup *setup, struct environment *environment,
                                struct error *error);
