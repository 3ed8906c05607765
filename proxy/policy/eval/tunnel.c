#include "proxy/policy/eval/captures.h"
#include "proxy/policy/eval/explain.h"

struct survey {
    const struct entry *tunnel, *deny;
    bool needs_reading;
    struct ruling ruling;
};

static void examine(void *context, const struct entry *entry)
{
    struct survey *survey = context;
    if (entry->credential || entry->rule->require_json.count) {
        survey->needs_reading = true;
    } else if (entry->pattern.use == PATTERN_DENY) {
        survey->deny = entry;
    } else if (entry->rule->tunnel) {
        survey->tunnel = entry;
        ruling_take_switches(&survey->ruling, entry);
    }
}

bool decide_tunnel(const struct snapshot *snapshot, const struct agent *agent,
                   const struct destination *destination, struct decision *decision)
{
    /* Nobody will see which scheme, method or path is used, so any deny or ask counts. */
    struct survey survey = {0};
    struct destination named = *destination;
    named.scheme = SCHEME_HTTP;
    snapshot_visit_entries(snapshot, agent, &named, examine, &survey);
    named.scheme = SCHEME_HTTPS;
    snapshot_visit_entries(snapshot, agent, &named, examine, &survey);
    if (!survey.tunnel || survey.needs_reading || captures_cover(snapshot, agent, destination))
        return false;

    *decision = (struct decision){.permit = survey.ruling.permit};
    explain_label(decision, survey.deny ? survey.deny : survey.tunnel);
    if (agent->record->paused)
        explain_paused_agent(decision);
    else if (survey.deny)
        explain_closed_tunnel(decision);
    return true;
}
