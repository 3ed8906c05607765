/* The actions of the request that `check` is asked about. */
#pragma once

#include "proxy/cli/command.h"
#include "proxy/policy/eval/decide.h"

extern const struct cli_option check_action_option;

/* Adds those that the call gives, spelled as an inspector would spell them. */
MUST_CHECK bool check_actions_read(struct call *call, struct actions *actions);
/*
 * Adds those that the method and the URL show where the families `bound` are. It returns the
 * families of which a body, or a message on the WebSocket, could add more.
 */
unsigned check_actions_add_from_url(struct actions *actions, const struct policy_request *request,
                                    unsigned bound);
