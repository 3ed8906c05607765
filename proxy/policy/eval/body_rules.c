#include "proxy/policy/eval/body_rules.h"

#include <stdio.h>

#include "proxy/policy/eval/explain.h"
#include "proxy/policy/model/requirement.h"

struct fault {
    const char *requirement, *problem; /* both NULL if there is none */
};

/* A body that is yet to be read has no fault so far. */
static struct fault find_fault(const struct policy_request *request, const struct text_list *list)
{
    const char *problem = NULL;
    if (request->body == BODY_ABSENT)
        problem = "is missing";
    else if (request->body == BODY_OVERSIZE)
        problem = "is longer than 1 MiB";
    else if (request->body == BODY_WHOLE)
        problem = requirement_find_fault_in_head(&request->message);
    if (problem)
        return (struct fault){list->items[0], problem};
    for (size_t i = 0; request->body != BODY_UNREAD && i < list->count; i++) {
        problem = requirement_find_fault(list->items[i], &request->message);
        if (problem)
            return (struct fault){list->items[i], problem};
    }
    return (struct fault){0};
}

static bool refuse(struct decision *decision, struct fault fault, const struct entry *entry)
{
    (void)snprintf(decision->message, sizeof decision->message,
                   "This request needs a JSON body with %s, and the body %s.", fault.requirement,
                   fault.problem);
    explain_label(decision, entry);
    decision->reason = REASON_BODY_NOT_ALLOWED;
    return false;
}

/* It closes, so it binds each spelling of its endpoint. Those below take other bodies. */
static bool binds(struct inquiry *inquiry, const struct entry *entry)
{
    return entry->rule && entry->rule->require_json.count &&
           methods_close(&entry->rule->methods, inquiry->methods) &&
           path_match_endpoint(&inquiry->path, entry->pattern.path) != MATCH_NO;
}

struct survey {
    struct inquiry *inquiry;
    bool bound;
    const struct entry *met, *failed;
    struct fault fault;
    uint64_t digest;
};

static void survey_rules(struct survey *survey, entry_visitor *visit)
{
    const struct inquiry *inquiry = survey->inquiry;
    snapshot_visit_entries(inquiry->snapshot, inquiry->agent, inquiry->request->destination, visit,
                           survey);
}

static void try_rule(void *context, const struct entry *entry)
{
    struct survey *survey = context;
    struct inquiry *inquiry = survey->inquiry;
    if (survey->met || !binds(inquiry, entry))
        return;
    survey->bound = true;
    struct fault fault = find_fault(inquiry->request, &entry->rule->require_json);
    if (fault.problem && !survey->failed) {
        survey->failed = entry;
        survey->fault = fault;
    }
    if (!fault.problem && methods_open(&entry->rule->methods, inquiry->methods) &&
        path_match(&inquiry->path, entry->pattern.path, false) == MATCH_YES)
        survey->met = entry;
}

static const struct credential *carried(const struct inquiry *inquiry,
                                        const struct decision *decision, size_t index)
{
    return snapshot_grant(inquiry->snapshot, inquiry->agent, decision->secret_names[index]);
}

bool demands_judge(struct inquiry *inquiry, struct decision *decision)
{
    if (!snapshot_has(inquiry->snapshot, FEATURE_BODY_RULE))
        return true;
    struct survey survey = {.inquiry = inquiry};
    survey_rules(&survey, try_rule);
    if (survey.failed && !survey.met)
        return refuse(decision, survey.fault, survey.failed);
    if (survey.met && !decision->secret_count && decision->ask.state == ASK_NONE)
        explain_label(decision, survey.met);

    for (size_t i = 0; i < decision->secret_count; i++) {
        const struct credential *credential = carried(inquiry, decision, i);
        if (!credential || !credential->record->require_json.count)
            continue;
        survey.bound = true;
        struct fault fault = find_fault(inquiry->request, &credential->record->require_json);
        if (fault.problem)
            return refuse(decision, fault, credential->entries);
    }
    decision->judges_body = survey.bound;
    decision->needs_body |= survey.bound && inquiry->request->body == BODY_UNREAD;
    return true;
}

/* All that is hashed is the operator's, so no peer can make two digests collide. */
static uint64_t digest_of_list(const struct text_list *list)
{
    uint64_t digest = 0;
    for (size_t i = 0; i < list->count; i++)
        digest += slice_hash(slice_of(list->items[i]));
    return digest * (digest + 1);
}

static void digest_rule(void *context, const struct entry *entry)
{
    struct survey *survey = context;
    if (binds(survey->inquiry, entry))
        survey->digest += digest_of_list(&entry->rule->require_json);
}

static uint64_t digest_of_demands(struct inquiry *inquiry, const struct decision *decision)
{
    struct survey survey = {.inquiry = inquiry};
    survey_rules(&survey, digest_rule);
    for (size_t i = 0; i < decision->secret_count; i++) {
        const struct credential *credential = carried(inquiry, decision, i);
        survey.digest += credential ? digest_of_list(&credential->record->require_json) : 0;
    }
    return survey.digest;
}

bool demands_have_changed(struct inquiry *now, const struct snapshot *before,
                          const struct agent *agent_before, const struct decision *decision)
{
    if (now->snapshot == before || !snapshot_has(now->snapshot, FEATURE_BODY_RULE))
        return false;
    SCOPED(match_ctx_end)
    struct inquiry then = match_ctx_begin(before, agent_before, now->request, now->now_ms);
    uint64_t digest = digest_of_demands(now, decision);
    return digest && digest != digest_of_demands(&then, decision);
}
