/* Where the user keeps things on the host, by the usual names and by variables that move them. */
#pragma once

#include <limits.h>

#include "tokenizer/base/error.h"
#include "tokenizer/base/slice.h"

/* $HOME as it is spelled, or else the account's. NULL if neither is a folder below the root. */
const char *user_home(void);

/* Where the user has what is usually at this path of the home, such as ".config/pip/pip.conf". */
MUST_CHECK bool user_file_path(char path[static PATH_MAX], const char *usual);

/*
 * Whether the variable moves such a thing from its usual place. Left set, it would lead a program
 * away from the settings and the lasting state in the command's home.
 */
bool user_variable_moves_files(struct slice name, const char *value);

/* Whether a real path is, or holds, a folder in which all kinds of programs keep their state. */
bool user_path_is_general(const char *path);
