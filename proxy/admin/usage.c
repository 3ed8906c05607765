#include "proxy/admin/usage.h"

#include "proxy/base/clock.h"
#include "proxy/base/text.h"
#include "proxy/policy/model/kind.h"
#include "proxy/state/meter.h"
#include "proxy/state/sync_state.h"

static bool add_spent(const struct home *home, const struct record_type *type,
                      const struct record *record, const char *token_budget,
                      struct properties *properties, struct error *error)
{
    struct rate budget;
    uint64_t spent = 0;
    if (!token_budget_parse(token_budget, &budget, error) ||
        (token_budget && !meter_read_tokens(home, type, record, budget, &spent, error)))
        return false;
    properties_add(properties, (struct property){"tokens_spent", PROPERTY_NUMBER,
                                                 .number = token_budget ? (int64_t)spent : -1});
    return true;
}

/* Nothing that is shown changes from one round to the next, so an entity tag does not either. */
static bool add_sync(const struct home *home, const struct secret_record *secret,
                     struct properties *properties, struct error *error)
{
    struct sync_state state;
    if (!sync_state_get(home, secret->record.uid, &state, error))
        return false;
    const struct staleness stale = sync_state_judge(&state, secret->rotated_ms, clock_wall_ms());
    properties_add(properties,
                   (struct property){"synced", PROPERTY_SWITCH, .on = state.uid[0] != '\0'});
    properties_add(properties,
                   (struct property){"stale_since", PROPERTY_MOMENT, .wall_ms = stale.since_ms});
    properties_add(properties, (struct property){"stale_cause", PROPERTY_TEXT,
                                                 .text = sync_problem_text(stale.problem)});
    struct property *status = properties_find(properties, "status");
    if (stale.since_ms && (text_equal(status->text, "active") || secret->guard_only))
        status->text = "stale";
    return true;
}

static bool add_secret_usage(const struct home *home, const struct secret_record *secret,
                             struct properties *properties, struct error *error)
{
    int64_t used = 0;
    if (secret->uses && !meter_read_uses(home, &secret->record, &used, error))
        return false;
    int64_t left = used < secret->uses ? secret->uses - used : 0;
    properties_add(properties, (struct property){"uses_left", PROPERTY_NUMBER,
                                                 .number = secret->uses ? left : -1});
    int64_t value_expires_ms = kind_value_expiry_ms(secret);
    if (value_expires_ms && (!secret->expires_ms || value_expires_ms < secret->expires_ms))
        properties_find(properties, "expires")->wall_ms = value_expires_ms;
    struct property *status = properties_find(properties, "status");
    if (text_equal(status->text, "active") && record_is_expired(value_expires_ms, clock_wall_ms()))
        status->text = "expired";
    else if (text_equal(status->text, "active") && secret->uses && !left)
        status->text = "exhausted";
    return add_spent(home, &secret_record_type, &secret->record, secret->token_budget, properties,
                     error) &&
           add_sync(home, secret, properties, error);
}

bool describe_usage(const struct home *home, const struct record_type *type,
                    const struct record *record, struct properties *properties, struct error *error)
{
    if (type == &secret_record_type)
        return add_secret_usage(home, (const struct secret_record *)record, properties, error);
    return type != &agent_record_type ||
           add_spent(home, type, record, ((const struct agent_record *)record)->token_budget,
                     properties, error);
}

void secret_holders_release(struct secret_holders *holders)
{
    text_list_clear(&holders->agents);
    text_list_clear(&holders->issuers);
    text_list_clear(&holders->identities);
}

bool describe_holders(struct store_txn *txn, const struct secret_record *secret,
                      struct secret_holders *holders, struct properties *properties,
                      struct error *error)
{
    const char *name = secret->record.name;
    properties_add(properties, (struct property){"agents", PROPERTY_LIST, .list = &holders->agents,
                                                 .absent = "none"});
    properties_add(properties,
                   (struct property){"issuers", PROPERTY_LIST, .list = &holders->issuers});
    properties_add(properties,
                   (struct property){"identities", PROPERTY_LIST, .list = &holders->identities});
    return record_list_linked(&agent_record_type, txn, LINK_SECRET, name, &holders->agents,
                              error) &&
           record_list_linked(&operator_record_type, txn, LINK_SECRET, name, &holders->issuers,
                              error) &&
           record_list_linked(&identity_record_type, txn, LINK_SECRET, name, &holders->identities,
                              error) &&
           (!secret->captured.agent || text_list_append(&holders->agents, secret->captured.agent) ||
            error_no_memory(error));
}
