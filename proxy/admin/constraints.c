#include "proxy/admin/constraints.h"

#include <string.h>

#include "proxy/base/text.h"
#include "proxy/policy/model/secret_check.h"

/* `variables` has those of the agent's earlier secrets, in their order. */
static bool check_grant(const struct agent_record *agent, const struct secret_record *secret,
                        struct text_list *variables, struct error *error)
{
    if (secret->guard_only)
        return error_set(error, "the secret %s is guard-only, so it cannot be granted",
                         secret->record.name);
    if (secret->captured.agent)
        return error_set(error, "the secret %s was captured for one agent, so it cannot be granted",
                         secret->record.name);
    for (size_t i = 0; i < variables->count; i++) {
        if (strcmp(variables->items[i], secret->env) == 0)
            return error_set(error,
                             "the agent %s would get both %s and %s in the variable %s; give one "
                             "of them another --env",
                             agent->record.name, agent->secrets.items[i], secret->record.name,
                             secret->env);
    }
    return text_list_append(variables, secret->env) || error_set(error, "out of memory");
}

/* Whether the agent can hold its secrets together. `edited`, unless NULL, stands for its namesake.
 */
static bool check_grants(struct store_txn *txn, const struct agent_record *agent,
                         const struct secret_record *edited, struct error *error)
{
    SCOPED(text_list_clear) struct text_list variables = {0};
    for (size_t i = 0; i < agent->secrets.count; i++) {
        const char *name = agent->secrets.items[i];
        bool is_edited = edited && strcmp(name, edited->record.name) == 0;
        SCOPED(secret_record_release) struct secret_record stored = {0};
        if ((!is_edited && !secret_record_get(txn, name, &stored, error)) ||
            !check_grant(agent, is_edited ? edited : &stored, &variables, error))
            return false;
    }
    return true;
}

static bool check_apart(const struct cidr *range, const struct agent_record *other,
                        struct error *error)
{
    for (size_t i = 0; i < other->sources.count; i++) {
        struct cidr theirs;
        if (!cidr_parse(slice_of(other->sources.items[i]), &theirs, error))
            return false;
        if (cidr_overlaps(range, &theirs))
            return error_set(error, "--from overlaps %s, which identifies the keyless agent %s",
                             other->sources.items[i], other->record.name);
    }
    return true;
}

static bool check_addresses(struct store_txn *txn, const struct agent_record *agent,
                            struct error *error)
{
    for (size_t i = 0; agent->keyless && i < agent->sources.count; i++) {
        struct cidr range;
        SCOPED(agent_records_release) struct agent_records others = {0};
        if (!cidr_parse(slice_of(agent->sources.items[i]), &range, error) ||
            !agent_records_load_near(txn, &range, &others, error))
            return false;
        for (size_t k = 0; k < others.count; k++) {
            const struct agent_record *other = &others.items[k];
            if (other->keyless && !text_equal(other->record.name, agent->record.name) &&
                !check_apart(&range, other, error))
                return false;
        }
    }
    return true;
}

bool agent_record_put(struct store_txn *txn, const struct agent_record *agent, struct error *error)
{
    return record_check_owner(&agent_record_type, txn, &agent->record, error) &&
           agent_record_check(agent, error) && check_grants(txn, agent, NULL, error) &&
           check_addresses(txn, agent, error) &&
           record_write(&agent_record_type, txn, &agent->record, error);
}

bool secret_check_against_stored(struct store_txn *txn, const struct secret_record *secret,
                                 struct error *error)
{
    SCOPED(secret_records_release) struct secret_records others = {0};
    if (!secret_records_load_near(txn, secret, &others, error))
        return false;
    for (size_t i = 0; i < others.count; i++) {
        const struct secret_record *other = &others.items[i];
        /* An agent has a say in what is captured, and so could stand in the operator's way. */
        if (!other->captured.agent && !text_equal(other->record.name, secret->record.name) &&
            !secret_check_pair(secret, other, error))
            return false;
    }
    return true;
}

static bool check_holders(struct store_txn *txn, const struct secret_record *secret,
                          struct error *error)
{
    const char *name = secret->record.name;
    SCOPED(secret_record_release) struct secret_record before = {0};
    SCOPED(agent_records_release) struct agent_records holders = {0};
    bool is_stored = false;
    if (!record_find(&secret_record_type, txn, name, &before.record, &is_stored, error))
        return false;
    /* Nothing else of a secret matters to its holders, of which there may be very many. */
    if (is_stored && text_equal(before.env, secret->env) && !secret->guard_only)
        return true;
    if (!record_load_linked(&agent_record_type, txn, LINK_SECRET, name, &holders.all, error))
        return false;
    if (holders.count && secret->guard_only)
        return error_set(error, "%s cannot be --guard-only while the agent %s is granted it", name,
                         holders.items[0].record.name);
    for (size_t i = 0; i < holders.count; i++) {
        if (!check_grants(txn, &holders.items[i], secret, error))
            return false;
    }
    return true;
}

bool secret_record_put(struct store_txn *txn, const struct secret_record *secret,
                       struct error *error)
{
    return record_check_owner(&secret_record_type, txn, &secret->record, error) &&
           secret_check(secret, error) && secret_check_against_stored(txn, secret, error) &&
           check_holders(txn, secret, error) &&
           record_write(&secret_record_type, txn, &secret->record, error);
}

/* `agent` is NULL if the record is for all. */
static bool put_for_agent(const struct record_type *type, struct store_txn *txn,
                          const struct record *record, const char *agent, struct error *error)
{
    return (!agent || record_require(&agent_record_type, txn, agent, error)) &&
           record_check_owner(type, txn, record, error) && record_write(type, txn, record, error);
}

bool rule_record_put(struct store_txn *txn, const struct rule_record *rule, struct error *error)
{
    return rule_record_check(rule, error) &&
           put_for_agent(&rule_record_type, txn, &rule->record, rule->agent, error);
}

bool capture_record_put(struct store_txn *txn, const struct capture_record *capture,
                        struct error *error)
{
    return capture_record_check(capture, error) &&
           put_for_agent(&capture_record_type, txn, &capture->record, capture->agent, error);
}

bool secret_record_delete(struct store_txn *txn, const char *name, struct error *error)
{
    SCOPED(agent_records_release) struct agent_records holders = {0};
    bool is_deleted =
        record_delete(&secret_record_type, txn, name, error) &&
        record_load_linked(&agent_record_type, txn, LINK_SECRET, name, &holders.all, error);
    for (size_t i = 0; is_deleted && i < holders.count; i++) {
        text_list_remove(&holders.items[i].secrets, name);
        is_deleted = record_write(&agent_record_type, txn, &holders.items[i].record, error);
    }
    return is_deleted;
}

static bool delete_linked(const struct record_type *type, struct store_txn *txn,
                          enum record_link link, const char *name, struct error *error)
{
    struct record_array linked = {0};
    bool is_deleted = record_load_linked(type, txn, link, name, &linked, error);
    for (size_t i = 0; is_deleted && i < linked.count; i++)
        is_deleted = record_delete(type, txn, record_at(type, linked, i)->name, error);
    record_release_all(type, &linked);
    return is_deleted;
}

bool agent_record_delete(struct store_txn *txn, const char *name, struct error *error)
{
    return record_delete(&agent_record_type, txn, name, error) &&
           delete_linked(&capture_record_type, txn, LINK_AGENT, name, error) &&
           delete_linked(&secret_record_type, txn, LINK_AGENT, name, error) &&
           delete_linked(&rule_record_type, txn, LINK_AGENT, name, error);
}

bool rule_record_delete(struct store_txn *txn, const char *id, struct error *error)
{
    return record_delete(&rule_record_type, txn, id, error);
}

bool capture_record_delete(struct store_txn *txn, const char *id, struct error *error)
{
    return record_delete(&capture_record_type, txn, id, error) &&
           delete_linked(&secret_record_type, txn, LINK_CAPTURE, id, error);
}
