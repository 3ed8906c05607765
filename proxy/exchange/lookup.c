#include "proxy/exchange/lookup.h"

#include <stdio.h>
#include <string.h>

#include "proxy/base/clock.h"
#include "proxy/inspect/findings.h"
#include "proxy/policy/eval/decide.h"
#include "proxy/policy/eval/identity.h"
#include "tokenizer/scan/detect.h"

/* Some encodings survive the loss of case, and others only show while it is kept. */
static bool is_clean(const struct scan_rules *rules, const char *name)
{
    return scan_host(rules, slice_of(name)) == SCAN_CLEAN &&
           scan_text(rules, slice_of(name)) == SCAN_CLEAN;
}

/* Case and dots hide where in a name a secret lies, so only the last two labels are kept. */
void lookup_mask_host(const struct scan_rules *rules, struct host *host)
{
    if (is_clean(rules, host->name))
        return;
    size_t kept = strlen(host->name);
    for (int dots = 0; kept > 0 && dots < 2;)
        dots += host->name[--kept] == '.';
    if (!kept || !is_clean(rules, host->name + kept))
        kept = strlen(host->name);
    memset(host->name, '*', kept);
}

static enum reason judge_name(const struct snapshot *snapshot, const struct agent *agent,
                              const char *name, struct findings *findings)
{
    struct finder finder = {.findings = findings, .place = PLACE_HOST};
    const struct scan_rules rules = {.shared = snapshot_matcher(snapshot),
                                     .short_values = snapshot_short_matcher(snapshot),
                                     .guards_issued = true,
                                     .sink = finder_sink(&finder)};
    if (!is_clean(&rules, name))
        return REASON_SECRET_LEAK;
    struct host host;
    if (!host_parse(slice_of(name), &host))
        return REASON_HOST_NOT_ALLOWED;
    if (strcmp(host.name, OWN_HOST_NAME) == 0)
        return REASON_NONE;
    return decide_name(snapshot, agent, &host);
}

static void record(const struct lookup *lookup, const struct snapshot *snapshot,
                   struct audit_writer *audit, struct audit_request outcome)
{
    const struct scan_rules rules = guarded_in_records(snapshot);
    struct destination shown = {0};
    (void)snprintf(shown.host.name, sizeof shown.host.name, "%s", lookup->name);
    lookup_mask_host(&rules, &shown.host);
    detect_mask(&rules, shown.host.name, strlen(shown.host.name));
    struct host canonical;
    if (host_parse(slice_of(shown.host.name), &canonical))
        shown.host = canonical;

    char id[AUDIT_ID_SIZE];
    audit_new_id(id);
    outcome.id = id;
    outcome.client = lookup->peer;
    outcome.method = slice_of(lookup->type);
    outcome.destination = &shown;
    outcome.protocol = "DNS";
    outcome.verdict = VERDICT_REFUSED;
    audit_unsent(audit, &outcome);
}

bool lookup_judge(const struct lookup *lookup, const struct snapshot *snapshot,
                  struct audit_writer *audit)
{
    int64_t now_ms = clock_wall_ms();
    const struct identity identity =
        identify_without_key(snapshot, lookup->listener_agent, &lookup->peer.ip, now_ms);
    SCOPED(findings_release) struct findings findings = {0};
    enum reason reason = identity.agent
                             ? judge_name(snapshot, identity.agent, lookup->name, &findings)
                             : identity.reason;
    struct audit_finding found[FINDINGS_MAX];
    if (reason)
        record(lookup, snapshot, audit,
               (struct audit_request){
                   .time_ms = now_ms,
                   .agent = identity.name,
                   .subject = identity.subject,
                   .reason = reason,
                   .detail = identity.agent ? "a lookup, which went no further" : identity.detail,
                   .findings = found,
                   .finding_count = findings_for_record(&findings, found),
               });
    return identity.agent != NULL;
}
