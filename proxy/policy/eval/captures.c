#include <string.h>

#include "proxy/policy/eval/internal.h"

static const struct capture *next_capture(const struct match_ctx *ctx,
                                          const struct index_entry **after)
{
    return snapshot_next_capture(ctx->snapshot, ctx->agent, &ctx->request->destination->host,
                                 after);
}

bool captures_cover(const struct snapshot *snapshot, const struct agent *agent,
                    const struct destination *destination)
{
    const struct index_entry *after = NULL;
    for (const struct capture *capture;
         (capture = snapshot_next_capture(snapshot, agent, &destination->host, &after));) {
        if (!capture->pattern.port || capture->pattern.port == destination->port)
            return true;
    }
    return false;
}

static enum match match_capture(struct match_ctx *ctx, const struct capture *capture)
{
    if (!pattern_covers(&capture->pattern, ctx->request->destination))
        return MATCH_NO;
    return path_match_endpoint(&ctx->path, capture->pattern.path);
}

bool captures_take_request(struct match_ctx *ctx)
{
    const struct index_entry *after = NULL;
    for (const struct capture *capture; (capture = next_capture(ctx, &after));) {
        if (match_capture(ctx, capture) == MATCH_YES)
            return true;
    }
    return false;
}

bool captures_decide(struct match_ctx *ctx, struct decision *decision)
{
    const struct index_entry *after = NULL;
    for (const struct capture *capture; (capture = next_capture(ctx, &after));) {
        enum match match = match_capture(ctx, capture);
        if (match == MATCH_NO)
            continue;
        if (match == MATCH_AMBIGUOUS)
            return explain_ambiguous_path(decision);
        if (ctx->request->kind == REQUEST_WEBSOCKET)
            return explain_uncapturable(decision, "a WebSocket's messages are not read for them");
        if (decision->grant.capture_count == DECISION_CAPTURES_MAX)
            return explain_uncapturable(decision, "more than two captures name it");
        /* One for this agent alone comes first, and so takes a field that both name. */
        decision->grant.captures[decision->grant.capture_count++] = &capture->own;
    }
    return true;
}

bool captures_were_added(struct match_ctx *ctx, const struct grant *grant)
{
    const struct index_entry *after = NULL;
    for (const struct capture *capture; (capture = next_capture(ctx, &after));) {
        bool was_noted = false;
        for (size_t i = 0; i < grant->capture_count; i++)
            was_noted |= strcmp(grant->captures[i]->record.uid, capture->own.record.uid) == 0;
        if (match_capture(ctx, capture) != MATCH_NO && !was_noted)
            return true;
    }
    return false;
}

/*
 * A captured token has slots in the body only at its own endpoint, where it is refreshed. Any other
 * endpoint might store the field, and give it back in a form that the guard does not know.
 */
bool captures_open_slot(struct match_ctx *ctx, const struct credential *credential,
                        const struct slot *slot)
{
    const struct secret_record *record = credential->record;
    if (!record->captured.agent || slot < credential->slots + record->slots.count)
        return true;
    const struct pattern *endpoint = &credential->entries[0].pattern;
    return pattern_covers(endpoint, ctx->request->destination) &&
           path_match(&ctx->path, endpoint->path, false) == MATCH_YES;
}
