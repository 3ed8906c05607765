#include "proxy/policy/eval/waiver.h"

#include "proxy/base/text.h"
#include "proxy/policy/eval/identity.h"
#include "proxy/policy/eval/match_ctx.h"

struct search {
    struct inquiry *then, *now;
    const struct rule_record *holder; /* of the earlier policy */
    const char *person;
    bool lacks_pass;
};

static void visit_entries(const struct inquiry *inquiry, entry_visitor *visit,
                          struct search *search)
{
    snapshot_visit_entries(inquiry->snapshot, inquiry->agent, inquiry->request->destination, visit,
                           search);
}

static void take_pass(void *context, const struct entry *entry)
{
    struct search *search = context;
    if (entry->rule && text_equal(entry->rule->record.uid, search->holder->record.uid))
        search->person = match_ctx_find_pass(search->now, entry->rule);
}

static void examine_holder(void *context, const struct entry *entry)
{
    struct search *search = context;
    if (search->lacks_pass || !match_ctx_is_held_by(search->then, entry))
        return;
    search->holder = entry->rule;
    search->person = NULL;
    visit_entries(search->now, take_pass, search);
    search->lacks_pass = !search->person;
}

const char *waiver_find(const struct snapshot *before, const struct agent *agent,
                        const struct snapshot *current, const struct policy_request *request,
                        int64_t now_ms)
{
    const struct agent *same = identify_again(current, agent);
    if (!same)
        return NULL;
    SCOPED(match_ctx_end) struct inquiry then = match_ctx_begin(before, agent, request, now_ms);
    SCOPED(match_ctx_end) struct inquiry now = match_ctx_begin(current, same, request, now_ms);
    if (match_ctx_apply_rules(&now).ask.state == ASK_HOLDS)
        return NULL;
    struct search search = {.then = &then, .now = &now};
    visit_entries(&then, examine_holder, &search);
    return search.holder ? search.person : match_ctx_find_pass(&now, NULL);
}
