#include "proxy/policy/eval/internal.h"
#include "proxy/policy/model/requirement.h"

struct body_fault {
    const char *requirement, *problem; /* both NULL if there is none */
};

/* A body that is yet to be read has no fault so far. */
static struct body_fault find_fault(const struct policy_request *request,
                                    const struct text_list *list)
{
    const char *problem = NULL;
    if (request->body == BODY_ABSENT)
        problem = "is missing";
    else if (request->body == BODY_OVERSIZE)
        problem = "is longer than 1 MiB";
    else if (request->body == BODY_WHOLE)
        problem = requirement_find_fault_in_head(&request->message);
    if (problem)
        return (struct body_fault){list->items[0], problem};
    for (size_t i = 0; request->body != BODY_UNREAD && i < list->count; i++) {
        problem = requirement_find_fault(list->items[i], &request->message);
        if (problem)
            return (struct body_fault){list->items[i], problem};
    }
    return (struct body_fault){0};
}

static bool refuse(struct decision *decision, struct body_fault fault, const struct entry *entry)
{
    explain_label(decision, entry);
    return explain(decision, REASON_BODY_NOT_ALLOWED,
                   "This request needs a JSON body with %s, and the body %s.", fault.requirement,
                   fault.problem);
}

/*
 * A requirement binds every spelling of its endpoint, or an agent could get around it by another.
 * It does not bind the paths below that, which take other bodies.
 */
static bool binds(struct match_ctx *ctx, const struct entry *entry)
{
    return entry->rule && entry->rule->require_json.count &&
           methods_close(&entry->rule->methods, ctx->methods) &&
           path_match_endpoint(&ctx->path, entry->pattern.path) != MATCH_NO;
}

struct body_rule_search {
    struct match_ctx *ctx;
    bool bound;
    const struct entry *met, *failed;
    struct body_fault fault;
    uint64_t digest;
};

static void try_rule(void *context, const struct entry *entry)
{
    struct body_rule_search *search = context;
    struct match_ctx *ctx = search->ctx;
    if (search->met || !binds(ctx, entry))
        return;
    search->bound = true;
    struct body_fault fault = find_fault(ctx->request, &entry->rule->require_json);
    if (fault.problem && !search->failed) {
        search->failed = entry;
        search->fault = fault;
    }
    if (!fault.problem && methods_open(&entry->rule->methods, ctx->methods) &&
        path_match(&ctx->path, entry->pattern.path, false) == MATCH_YES)
        search->met = entry;
}

bool body_rules_judge(struct match_ctx *ctx, struct decision *decision)
{
    if (!snapshot_has(ctx->snapshot, FEATURE_BODY_RULE))
        return true;
    struct body_rule_search search = {.ctx = ctx};
    match_ctx_visit(ctx, try_rule, &search);
    if (search.failed && !search.met)
        return refuse(decision, search.fault, search.failed);
    if (search.met && !decision->grant.secret_count && decision->grant.ask.state == ASK_NONE)
        explain_label(decision, search.met);

    for (size_t i = 0; i < decision->grant.secret_count; i++) {
        const struct credential *credential = decision->grant.credentials[i];
        if (!credential || !credential->record->require_json.count)
            continue;
        search.bound = true;
        struct body_fault fault = find_fault(ctx->request, &credential->record->require_json);
        if (fault.problem)
            return refuse(decision, fault, credential->entries);
    }
    decision->judges_body = search.bound;
    decision->grant.body_rules = search.bound ? body_rules_digest(ctx, &decision->grant) : 0;
    decision->needs_body |= search.bound && ctx->request->body == BODY_UNREAD;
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
    struct body_rule_search *search = context;
    if (binds(search->ctx, entry))
        search->digest += digest_of_list(&entry->rule->require_json);
}

uint64_t body_rules_digest(struct match_ctx *ctx, const struct grant *grant)
{
    if (!snapshot_has(ctx->snapshot, FEATURE_BODY_RULE))
        return 0;
    struct body_rule_search search = {.ctx = ctx};
    match_ctx_visit(ctx, digest_rule, &search);
    for (size_t i = 0; i < grant->secret_count; i++) {
        const struct credential *present =
            snapshot_grant(ctx->snapshot, ctx->agent, grant->secret_names[i]);
        search.digest += present ? digest_of_list(&present->record->require_json) : 0;
    }
    return search.digest;
}
