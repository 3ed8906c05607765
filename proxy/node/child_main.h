/* What the program does when it is started as one of a proxy's processes: see control.h. */
#pragma once

#include "proxy/api/command_order.h"

/* SUBPROCESS_COMMAND's main function, which the front end has. `home_path` may be NULL. */
typedef bool child_command(const char *home_path, struct error *error);

/* `words` follow PROCESS_WORD. Returns the exit status. */
int child_main(char *const *words, command_lookup *look_up_command, child_command *run_command);
