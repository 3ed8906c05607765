#include "proxy/policy/eval/captures.h"

#include <string.h>

#include "proxy/policy/eval/explain.h"

static const struct capture *next_capture(const struct inquiry *inquiry,
                                          const struct index_entry **after)
{
    return snapshot_next_capture(inquiry->snapshot, inquiry->agent,
                                 &inquiry->request->destination->host, after);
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

static enum match match_capture(struct inquiry *inquiry, const struct capture *capture)
{
    if (!pattern_covers(&capture->pattern, inquiry->request->destination))
        return MATCH_NO;
    return path_match_endpoint(&inquiry->path, capture->pattern.path);
}

bool captures_take_request(struct inquiry *inquiry)
{
    const struct index_entry *after = NULL;
    for (const struct capture *capture; (capture = next_capture(inquiry, &after));) {
        if (match_capture(inquiry, capture) == MATCH_YES)
            return true;
    }
    return false;
}

bool captures_decide(struct inquiry *inquiry, struct decision *decision)
{
    const struct index_entry *after = NULL;
    for (const struct capture *capture; (capture = next_capture(inquiry, &after));) {
        enum match match = match_capture(inquiry, capture);
        if (match == MATCH_NO)
            continue;
        if (match == MATCH_AMBIGUOUS)
            return explain_ambiguous_path(decision);
        if (inquiry->request->kind == REQUEST_WEBSOCKET)
            return explain_uncapturable(decision, "a WebSocket's messages are not read for them");
        if (decision->capture_count == DECISION_CAPTURES_MAX)
            return explain_uncapturable(decision, "more than two captures name it");
        /* One for this agent alone comes first, and so takes a field that both name. */
        decision->captures[decision->capture_count++] = &capture->own;
    }
    return true;
}

static bool was_noted(const struct decision *decision, const struct capture_record *capture)
{
    for (size_t i = 0; i < decision->capture_count; i++) {
        if (strcmp(decision->captures[i]->record.uid, capture->record.uid) == 0)
            return true;
    }
    return false;
}

bool captures_were_added(struct inquiry *inquiry, const struct decision *before)
{
    const struct index_entry *after = NULL;
    for (const struct capture *capture; (capture = next_capture(inquiry, &after));) {
        if (match_capture(inquiry, capture) != MATCH_NO && !was_noted(before, &capture->own))
            return true;
    }
    return false;
}

/* Elsewhere a body's field could be stored, and read back in a form that no guard knows. */
bool captures_open_slot(struct inquiry *inquiry, const struct credential *credential,
                        const struct slot *slot)
{
    const struct secret_record *record = credential->record;
    if (!record->captured.agent || slot < credential->slots + record->slots.count)
        return true;
    const struct pattern *endpoint = &credential->entries[0].pattern;
    return pattern_covers(endpoint, inquiry->request->destination) &&
           path_match(&inquiry->path, endpoint->path, false) == MATCH_YES;
}

void captures_visit_entries(const struct inquiry *inquiry, entry_visitor *visit, void *context)
{
    snapshot_visit_captured(inquiry->snapshot, inquiry->agent, inquiry->request->destination, visit,
                            context);
}
