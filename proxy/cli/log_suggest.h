/* What the parts of `log suggest` share. */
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
    bool has_unnamed;   /* actions that no glob matches alone */
};

/* log_suggest_rules.c */

/* Whether the action, taken as a glob, is one that --action takes and that matches nothing else. */
bool suggest_can_name(const struct action *action);
void suggest_append_option(struct buffer *command, const char *option, const char *value);
/* Notes the request's actions of these families on a row, as the globs of a limit. */
MUST_CHECK bool suggest_note_actions(struct suggest_ctx *ctx, struct counter_map_row *row,
                                     const struct past_request *request, unsigned families,
                                     struct error *error);
/* The row's text, with its notes as options. */
void suggest_append_command(struct buffer *out, const struct counter_map_row *row);
/* Counts the command that would allow the destination, if one is needed and could help. */
MUST_CHECK bool suggest_destination(struct suggest_ctx *ctx, const struct past_request *request,
                                    struct error *error);

/* log_suggest_actions.c */

/* The hosts that a provider was asked to reach, and the limits that refused the request. */
MUST_CHECK bool suggest_for_actions(struct suggest_ctx *ctx, const struct past_request *request,
                                    struct error *error);
/* For --actions: the narrowest limit on the agent that all of its requests would have met. */
MUST_CHECK past_visitor suggest_limit;
