/*
 * Reads a configuration file of git's, as git-config(1) gives its syntax.
 *
 * git itself cannot be asked, since the proxy's process may start no program by the time that it
 * needs this. libgit2 would bring an SSH and a second TLS library into that process.
 */
#pragma once

#include "tokenizer/base/buffer.h"

enum {
    GIT_CONFIG_MAX = 4 * 1024 * 1024
};

/* Start it with git_config_start. After each git_config_next, the first three are a setting. */
struct git_config {
    struct buffer name; /* section.subsection.key, in lower case but for the subsection */
    struct buffer value;
    struct slice written; /* from its key to its line's end, within the text */

    struct slice rest;
    size_t section_length;
    bool is_broken; /* git would stop here, or might read what follows in another way */
};

struct git_config git_config_start(struct slice text);
void git_config_release(struct git_config *config);
/* False at the end, and where the file is broken: `rest` then starts at the part that is. */
MUST_CHECK bool git_config_next(struct git_config *config);
/* Whether the setting's name fits a glob, in which `*` stands for any text. */
bool git_config_is(struct git_config *config, const char *glob);

enum git_risk {
    GIT_HARMLESS,
    GIT_LOCAL_REMOTE, /* it names a remote, or a repository on this computer by its path */
    GIT_UNKNOWN,      /* it may make git run a program */
};

enum git_risk git_config_risk(struct git_config *config);

/* Appends the setting as NAME=VALUE. */
void git_config_append_pair(const struct git_config *config, struct buffer *out);

/* Appends a setting, given as NAME=VALUE, with a section header of its own. */
void git_config_append(struct buffer *out, struct slice setting);
