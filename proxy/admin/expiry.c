#include "proxy/admin/expiry.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "proxy/base/clock.h"
#include "proxy/base/text.h"
#include "proxy/state/meter.h"
#include "proxy/store/follower.h"

enum {
    /* Others wait for the home's lock meanwhile. */
    REMOVALS_PER_CHANGE = 128,
    METERS_TIDIED_EVERY_MS = 10 * 60 * 1000,
};

/* What is kept of an agent that has an owner. */
struct owned_agent {
    char *name; /* first, so that a pointer to a name is a key of the tree */
    int64_t expires_ms;
    struct subject_meter meter; /* with no name unless it was enrolled */
};

struct expiry {
    const struct home *home;
    struct store_follower *follower; /* NULL until there is an owner */
    void *agents;                    /* a tree of tsearch(3) */
    int64_t due_ms;                  /* no agent expires before this */
    int64_t tidy_ms;                 /* when the meters of subjects are next looked at */
};

static void free_agent(void *item)
{
    struct owned_agent *agent = item;
    if (agent)
        free(agent->name);
    free(agent);
}

struct expiry *expiry_new(const struct home *home)
{
    struct expiry *expiry = malloc(sizeof *expiry);
    if (expiry)
        *expiry = (struct expiry){home, .due_ms = INT64_MAX};
    return expiry;
}

void expiry_free(struct expiry **expiry)
{
    if (!*expiry)
        return;
    store_follower_free(&(*expiry)->follower);
    tdestroy((*expiry)->agents, free_agent);
    free(*expiry);
    *expiry = NULL;
}

/* Following */

static bool forget_all(void *context, struct error *error)
{
    (void)error;
    struct expiry *expiry = context;
    tdestroy(expiry->agents, free_agent);
    expiry->agents = NULL;
    return true;
}

static void forget(struct expiry *expiry, const char *name)
{
    struct owned_agent *const *found = tfind(&name, &expiry->agents, text_order);
    struct owned_agent *agent = found ? *found : NULL;
    if (!agent)
        return;
    if (agent->meter.name[0])
        expiry->tidy_ms = 0;
    tdelete(agent, &expiry->agents, text_order);
    free_agent(agent);
}

/* A limit that cannot be read keeps no counts either. */
static int64_t longest_window_ms(const char *rate_text, const char *token_budget)
{
    struct rate rate = {0}, budget = {0};
    (void)!rate_parse(rate_text, &rate, ERROR_IGNORED);
    (void)!token_budget_parse(token_budget, &budget, ERROR_IGNORED);
    return MAX(rate.window_ms, budget.window_ms);
}

static bool remember(struct expiry *expiry, const struct agent_record *record, struct error *error)
{
    struct owned_agent *agent = allocate_zeroed(1, sizeof *agent, error);
    if (!agent || !record_set_text(&agent->name, record->record.name, error) ||
        !tsearch(agent, &expiry->agents, text_order)) {
        free_agent(agent);
        return error_no_memory(error);
    }
    agent->expires_ms = record->expires_ms ? record->expires_ms : INT64_MAX;
    if (record->subject_uid)
        meter_name(&agent_record_type, &record->record, agent->meter.name);
    expiry->due_ms = MIN(expiry->due_ms, agent->expires_ms);
    return true;
}

/* A damaged agent is the operator's to remove. */
static bool note_change(void *context, enum store_table table, struct slice key, struct slice value,
                        struct error *error)
{
    char name[RECORD_NAME_LENGTH_MAX + 1];
    if (table != STORE_AGENTS || !slice_to_string(key, name, sizeof name))
        return true;
    forget(context, name);
    SCOPED(agent_record_release) struct agent_record agent = {0};
    return !value.data ||
           !record_decode(&agent_record_type, key, value, &agent.record, ERROR_IGNORED) ||
           !agent_record_has_owner(&agent) || remember(context, &agent, error);
}

static bool follow(struct expiry *expiry, struct error *error)
{
    SCOPED(store_abort)
    struct store_txn *txn = store_begin(home_store(expiry->home), STORE_READ, error);
    bool is_needed = expiry->follower != NULL;
    if (!txn ||
        (!is_needed && !(store_note_any_key(txn, STORE_OPERATORS, SLICE(""), &is_needed, error) &&
                         store_note_any_key(txn, STORE_IDENTITIES, SLICE(""), &is_needed, error))))
        return false;
    const struct store_observer observer = {forget_all, note_change, expiry};
    return !is_needed || store_follow(txn, &expiry->follower, &observer, error);
}

/* Removing */

struct due_agents {
    int64_t now_ms, next_ms;
    struct admin_op ops[REMOVALS_PER_CHANGE];
    size_t count;
};

static void collect_if_due(const void *node, VISIT visit, void *context)
{
    const struct owned_agent *agent = *(struct owned_agent *const *)node;
    struct due_agents *due = context;
    if (visit != postorder && visit != leaf)
        return;
    due->next_ms = MIN(due->next_ms, agent->expires_ms);
    if (agent->expires_ms <= due->now_ms && due->count < COUNT_OF(due->ops))
        due->ops[due->count++] =
            (struct admin_op){ADMIN_EXPIRE, &agent_record_type, .name = agent->name};
}

static bool remove_due(struct expiry *expiry, bool *has_removed, struct text_list *warnings,
                       struct error *error)
{
    static const struct actor actor = {"system:expiry", .role = OPERATOR_ADMIN};
    *has_removed = false;
    if (clock_wall_ms() < expiry->due_ms)
        return true;
    struct due_agents due = {clock_wall_ms(), .next_ms = INT64_MAX};
    twalk_r(expiry->agents, collect_if_due, &due);
    expiry->due_ms = due.next_ms;
    SCOPED(admin_result_release) struct admin_result result = {0};
    struct admin_error cause;
    if (!admin_apply(&(struct admin){.home = expiry->home}, &actor, due.ops, due.count, false,
                     &result, &cause))
        return error_set(error, "%s", cause.text.text);
    *has_removed = result.has_changed;
    return text_list_add_all(warnings, &result.warnings) || error_no_memory(error);
}

/* The meters of subjects */

static void collect_meter(const void *node, VISIT visit, void *names)
{
    const struct owned_agent *agent = *(struct owned_agent *const *)node;
    if ((visit == postorder || visit == leaf) && agent->meter.name[0])
        buffer_append(names, (struct slice){agent->meter.name, sizeof agent->meter});
}

/* A subject that has no agent may enrol again, under any identity's limits. */
static bool tidy_meters(struct expiry *expiry, struct error *error)
{
    expiry->tidy_ms = clock_steady_ms() + METERS_TIDIED_EVERY_MS;
    SCOPED(identity_records_release) struct identity_records identities = {0};
    SCOPED(store_abort)
    struct store_txn *txn = store_begin(home_store(expiry->home), STORE_READ, error);
    if (!txn || !record_load_all(&identity_record_type, txn, &identities.all, error))
        return false;
    store_abort(&txn);
    int64_t window_ms = 0;
    for (size_t i = 0; i < identities.count; i++) {
        const struct identity_record *identity = &identities.items[i];
        window_ms = MAX(window_ms, longest_window_ms(identity->rate, identity->token_budget));
    }
    SCOPED(buffer_release) struct buffer in_use = BUFFER_UP_TO(STORE_SIZE_MAX);
    twalk_r(expiry->agents, collect_meter, &in_use);
    if (in_use.failed)
        return error_no_memory(error);
    return meters_tidy_subjects(expiry->home, (void *)buffer_bytes(&in_use),
                                buffer_length(&in_use) / sizeof(struct subject_meter), window_ms,
                                error);
}

bool expiry_sweep(struct expiry *expiry, struct text_list *warnings, struct error *error)
{
    for (bool has_removed = true; has_removed;) {
        if (!follow(expiry, error) || !remove_due(expiry, &has_removed, warnings, error))
            return false;
    }
    return clock_steady_ms() < expiry->tidy_ms || tidy_meters(expiry, error);
}
