/* What the two halves of `log suggest` share: that for destinations, and that for actions. */
#pragma once

#include "proxy/base/counter_map.h"
#include "proxy/cli/log_replay.h"

/* What starts the advice for the agent of a `run`, which went with it. */
#define SUGGEST_FOR_RUN "# for 'coatcheck run':"

struct suggest_ctx {
    struct snapshot *snapshot;
    /* Each row is a command without its methods and actions, which are the row's notes. */
    struct counter_map commands;
    uint64_t uncovered; /* requests with a method that no rule can list */
    uint64_t unnamed;   /* actions that no glob matches alone */
};

/* log_suggest.c */

/* Counts the command that would allow the destination, if one is needed and could help. */
MUST_CHECK bool suggest_destination(struct suggest_ctx *ctx, const struct past_request *request,
                                    struct error *error);

/* log_suggest_actions.c */

/* The hosts that a provider was asked to reach, and the limits that refused the request. */
MUST_CHECK bool suggest_for_actions(struct suggest_ctx *ctx, const struct past_request *request,
                                    struct error *error);
/* For --actions: the narrowest limit on the agent that all of its requests would have met. */
MUST_CHECK past_visitor suggest_limit;

/* Notes the request's actions of these families on a row, as the globs of a limit. */
MUST_CHECK bool suggest_note_actions(struct suggest_ctx *ctx, struct counter_map_row *row,
                                     const struct past_request *request, unsigned families,
                                     struct error *error);
/* Appends them as options. It leaves out a family of which some action has no such glob. */
void suggest_append_actions(struct buffer *command, const struct counter_map_row *row);
