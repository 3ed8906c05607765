/*
 * The server's end of a remote command: a fresh process that runs the command's own code as the
 * operator who sent it. It is confined before it looks at the arguments.
 */
#pragma once

#include "proxy/cli/command.h"
#include "proxy/node/child_main.h"

command_lookup served_look_up;
child_command served_main;

/*
 * For a command that goes on without end, between its rounds. It fails once the operator who sent
 * it has been changed or removed, or has expired. It does nothing for a call that was not sent.
 */
MUST_CHECK bool served_go_on(struct call *call);
