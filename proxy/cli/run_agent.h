/*
 * The identity of a `run` without --agent. It is an ordinary agent, so that other commands can see,
 * widen and revoke it. Its run holds a lock on a file of its name in the home; a visitor whose file
 * is not locked was left by a run that was killed, and the next run removes it.
 */
#pragma once

#include "proxy/cli/command.h"
#include "tokenizer/base/text_list.h"

/* Start it as {0}, and fill the lists. */
struct visitor {
    struct text_list secrets;
    struct text_list patterns; /* of its allow rules */
    bool watch, strict, ask_unlisted;

    char name[sizeof "run-01234567"];
    struct call *call;
    struct home *home; /* set while there is something to remove */
    int lock;
};

/* The call and the home must outlive the visit. Call visitor_leave whether or not this succeeds. */
MUST_CHECK bool visitor_arrive(struct visitor *visitor, struct call *call, struct home *home);
/* Removes the agent and its rules, and releases the lists. A failure is a warning. */
void visitor_leave(struct visitor *visitor);

/* Before that: leaves the agent to the next sweep. */
void visitor_abandon(struct visitor *visitor);

/* Whether an agent's name has the form of a visitor's. */
bool visitor_has_name(struct slice name);

/* Removes those of killed runs. */
void visitors_sweep(struct call *call, struct home *home);
