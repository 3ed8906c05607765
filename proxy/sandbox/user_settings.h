/* Copies the user's settings into the command's home, without their credentials. */
#pragma once

#include "proxy/environment/environment.h"
#include "proxy/sandbox/private_home.h"
#include "proxy/sandbox/redact.h"

struct user_settings {
    const struct private_home *home;
    const struct snapshot *snapshot;
    const struct preset_list *preset_list;
    const struct text_list *granted; /* the names of the command's secrets */
    const struct environment *environment;
};

/* Of npm, pip and cargo: which registries they use, and the logins there that hold no secret. */
MUST_CHECK bool user_settings_give_registries(const struct user_settings *settings,
                                              struct error *error);
/* Those of a coding agent: files of JSON or of lines, without the settings that look secret. */
MUST_CHECK bool user_settings_give_agents(const struct user_settings *settings,
                                          const struct preset_run *preset, struct error *error);

/*
 * Reads one of the user's text files, as UTF-8 with LF. False if it is missing, hidden, or led to
 * by a link that a command can write; and, with a word on stderr, if it is no text.
 */
MUST_CHECK bool user_settings_read(const struct mounts *mounts, const char *path,
                                   struct buffer *text);
