/* The one table of commands, which drives dispatch and help. */
#pragma once

#include "proxy/cli/command.h"

/* In the order of the help, and ended by NULL. */
extern const struct command *const commands[];

extern const struct command ca_export_command;
