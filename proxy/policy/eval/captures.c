#include "proxy/policy/eval/captures.h"

#include <stdlib.h>
#include <string.h>

#include "proxy/base/text.h"
#include "proxy/policy/eval/explain.h"

static bool add_capture(struct snapshot *snapshot, size_t i, struct error *error)
{
    struct capture *capture = &snapshot->captures[i];
    capture->record = &snapshot->capture_records.items[i];
    if (!capture_record_check(capture->record, error) ||
        !capture_parse_pattern(capture->record->pattern, &capture->pattern, error))
        return error_prefix(error, "the capture %s", capture->record->record.name);
    /* An agent must not get the tokens by asking an https:// endpoint over plain HTTP. */
    capture->pattern.has_scheme &= capture->pattern.scheme == SCHEME_HTTP;
    return index_add(&snapshot->captures_by_host, NULL, slice_of(capture->pattern.host.name),
                     capture) ||
           error_set(error, "out of memory");
}

/* The secrets of one capture have the same destinations and slots, so the first stands for all. */
static bool is_first_of_capture(const struct agent *agent, const struct credential *credential)
{
    for (const struct credential *other = agent->captured; other; other = other->next_captured) {
        if (slice_equal(slice_of(other->record->captured.capture),
                        slice_of(credential->record->captured.capture)))
            return false;
    }
    return true;
}

/* A preset's login is granted only within a run of that preset, and only to the run's agent. */
static const struct agent *find_login_user(const struct snapshot *snapshot, struct slice holder)
{
    const struct overlay *overlay = snapshot->overlay;
    return overlay && slice_equal(holder, slice_of(overlay->login_holder))
               ? snapshot_agent(snapshot, slice_of(overlay->agent))
               : NULL;
}

static bool grant(struct snapshot *snapshot, struct credential *credential, struct error *error)
{
    const struct secret_record *record = credential->record;
    struct slice name = slice_of(record->captured.agent);
    bool is_presets = slice_starts_with(name, SLICE(LOGIN_HOLDER_PREFIX));
    const struct agent *holder =
        is_presets ? find_login_user(snapshot, name) : snapshot_agent(snapshot, name);
    if (is_presets && !holder)
        return true;
    if (!holder || !record->hosts.count)
        return error_set(error, "the captured secret %s has no agent or no endpoint",
                         record->record.name);
    struct agent *agent = &snapshot->agents[holder - snapshot->agents];
    credential->stands_for_capture = is_first_of_capture(agent, credential);
    credential->next_captured = agent->captured;
    agent->captured = credential;
    return index_add(&snapshot->credentials_by_name, agent, slice_of(record->record.name),
                     credential) ||
           error_set(error, "out of memory");
}

bool captures_build(struct snapshot *snapshot, struct error *error)
{
    snapshot->captures = calloc(snapshot->capture_records.count + 1, sizeof *snapshot->captures);
    if (!snapshot->captures)
        return error_set(error, "out of memory");
    bool built = true;
    for (size_t i = 0; built && i < snapshot->capture_records.count; i++)
        built = add_capture(snapshot, i, error);
    for (size_t i = 0; built && i < snapshot->secret_records.count; i++) {
        if (snapshot->secret_records.items[i].captured.agent)
            built = grant(snapshot, &snapshot->credentials[i], error);
    }
    return built;
}

void captures_release(struct snapshot *snapshot)
{
    index_release(&snapshot->captures_by_host);
    free(snapshot->captures);
    capture_records_release(&snapshot->capture_records);
}

static const struct index_node *first_on_host(const struct snapshot *snapshot,
                                              const struct destination *destination)
{
    return index_first(&snapshot->captures_by_host, NULL, slice_of(destination->host.name));
}

static bool is_for(const struct capture *capture, const struct agent *agent)
{
    const char *name = capture->record->agent;
    return !name || text_equal(name, agent_name(agent)) || text_equal(name, agent->login_holder);
}

bool captures_cover(const struct snapshot *snapshot, const struct agent *agent,
                    const struct destination *destination)
{
    for (const struct index_node *node = first_on_host(snapshot, destination); node;
         node = index_next(&snapshot->captures_by_host, node)) {
        const struct capture *capture = node->value;
        if (is_for(capture, agent) &&
            (!capture->pattern.port || capture->pattern.port == destination->port))
            return true;
    }
    return false;
}

static enum match match_capture(struct inquiry *inquiry, const struct capture *capture)
{
    if (!is_for(capture, inquiry->agent) ||
        !pattern_covers(&capture->pattern, inquiry->request->destination))
        return MATCH_NO;
    return path_match_endpoint(&inquiry->path, capture->pattern.path);
}

bool captures_take_request(struct inquiry *inquiry)
{
    const struct snapshot *snapshot = inquiry->snapshot;
    for (const struct index_node *node = first_on_host(snapshot, inquiry->request->destination);
         node; node = index_next(&snapshot->captures_by_host, node)) {
        if (match_capture(inquiry, node->value) == MATCH_YES)
            return true;
    }
    return false;
}

/* One for this agent alone comes first, and so takes a field that both name. */
static void note_capture(struct decision *decision, const struct capture_record *capture)
{
    size_t at = decision->capture_count++;
    for (; at && capture->agent; at--)
        decision->captures[at] = decision->captures[at - 1];
    decision->captures[at] = capture;
}

bool captures_decide(struct inquiry *inquiry, struct decision *decision)
{
    const struct snapshot *snapshot = inquiry->snapshot;
    for (const struct index_node *node = first_on_host(snapshot, inquiry->request->destination);
         node; node = index_next(&snapshot->captures_by_host, node)) {
        const struct capture *capture = node->value;
        enum match match = match_capture(inquiry, capture);
        if (match == MATCH_NO)
            continue;
        if (match == MATCH_AMBIGUOUS)
            return explain_ambiguous_path(decision);
        if (inquiry->request->kind == REQUEST_WEBSOCKET)
            return explain_uncapturable(decision, "a WebSocket's messages are not read for them");
        if (decision->capture_count == DECISION_CAPTURES_MAX)
            return explain_uncapturable(decision, "more than two captures name it");
        note_capture(decision, capture->record);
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
    const struct snapshot *snapshot = inquiry->snapshot;
    for (const struct index_node *node = first_on_host(snapshot, inquiry->request->destination);
         node; node = index_next(&snapshot->captures_by_host, node)) {
        const struct capture *capture = node->value;
        if (match_capture(inquiry, capture) != MATCH_NO && !was_noted(before, capture->record))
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
    for (const struct credential *item = inquiry->agent->captured; item;
         item = item->next_captured) {
        for (size_t i = 0; item->stands_for_capture && i < item->entry_count; i++) {
            if (pattern_covers(&item->entries[i].pattern, inquiry->request->destination))
                visit(context, &item->entries[i]);
        }
    }
}
