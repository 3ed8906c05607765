/* What is made from the table of commands: help, the manual page, and completion for shells. */
#pragma once

#include "proxy/cli/command.h"
#include "tokenizer/base/buffer.h"

/* The first word of its name. */
struct slice command_noun(const struct command *command);

/* Lists the commands whose first word is `noun`, or all of them if that is NULL. */
void help_append_overview(struct buffer *out, const char *noun);
void help_append_command(struct buffer *out, const struct command *command);
