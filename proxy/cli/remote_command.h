/*
 * The client's end of a remote command. It sends the parsed command line, and prints what comes
 * back. A server that asks for an input gets what the command line names, whatever it has asked
 * for. No other answer makes the client read or write anything.
 */
#pragma once

#include "proxy/cli/command.h"

/* Runs the call where it belongs, which depends on $COATCHECK_SERVER. The result is as of `run`. */
MUST_CHECK bool remote_dispatch(struct call *call);

struct remote_run {
    struct buffer *output; /* unless NULL, it gets stdout, and the command must not take long */
    bool may_pass;         /* as of a remote_request */
};

/* For PLACE_BOTH: has the server run the call, with the inputs that have been given. */
MUST_CHECK bool remote_run(struct call *call, struct remote_run *run);
