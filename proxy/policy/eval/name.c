#include "proxy/policy/eval/decide.h"
#include "proxy/policy/snapshot/snapshot.h"

struct survey {
    bool opened, closed;
};

static void examine(void *context, const struct entry *entry)
{
    struct survey *survey = context;
    const struct pattern *pattern = &entry->pattern;
    if (pattern->use != PATTERN_DENY || entry->rule->action == RULE_ASK)
        survey->opened |= !entry->is_implied;
    else if (!pattern->has_scheme && !pattern->port && !pattern->path.length &&
             !entry->rule->methods.count)
        survey->closed = true;
}

enum reason decide_name(const struct snapshot *snapshot, const struct agent *agent,
                        const struct host *host)
{
    if (agent->record->paused)
        return REASON_AGENT_PAUSED;
    /* A client that cannot resolve a name never sends the request that would be asked about. */
    struct survey survey = {.opened = agent_record_unlisted(agent->record) != UNLISTED_REFUSED};
    snapshot_visit_entries(snapshot, agent, &(struct destination){.host = *host}, examine, &survey);
    if (survey.closed)
        return REASON_RULE_DENIED;
    return survey.opened ? REASON_NONE : REASON_HOST_NOT_ALLOWED;
}
