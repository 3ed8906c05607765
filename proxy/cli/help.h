/* Help, made from the table of commands. */
#pragma once

#include "proxy/cli/command.h"
#include "tokenizer/base/buffer.h"

/* Lists the commands whose first word is `noun`, or all of them if that is NULL. */
void help_append_overview(struct buffer *out, const char *noun);
void help_append_command(struct buffer *out, const struct command *command);
