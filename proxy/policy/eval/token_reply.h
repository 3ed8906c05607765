/*
 * An SDK that was given a placeholder as its client secret or refresh token asks the token endpoint
 * for a token. The proxy answers that itself, with the same placeholder, and sends nothing.
 */
#pragma once

#include "proxy/policy/eval/decide.h"
#include "proxy/policy/eval/match_ctx.h"

/* True if that settles the decision. Any other request to the endpoint is for the rules. */
bool stand_in_decide(const struct inquiry *inquiry, struct decision *decision);
