#include "proxy/policy/model/agent_record.h"

#include <string.h>

#include "proxy/policy/model/capture_record.h"
#include "proxy/policy/model/cidr.h"
#include "proxy/policy/model/rate.h"
#include "proxy/policy/model/record_codec.h"
#include "proxy/policy/model/rule_record.h"

#define AT(member) offsetof(struct agent_record, member)
#define ROLE_KEY "key of the agent"

static const struct record_field fields[] = {
    {"secrets", FIELD_LIST, AT(secrets), NULL},
    {"from", FIELD_LIST, AT(sources), NULL},
    {"expires", FIELD_TIME, AT(expires_ms), NULL},
    {"keyless", FIELD_FLAG, AT(keyless), NULL},
    {"key", FIELD_TEXT, AT(sealed_key), NULL},
    {"returned_by", FIELD_LIST, AT(returned_by), NULL},
    {"strict", FIELD_FLAG, AT(strict), NULL},
    {"watch", FIELD_FLAG, AT(watch), NULL},
    {"ask_unlisted", FIELD_FLAG, AT(ask_unlisted), NULL},
    {"paused", FIELD_FLAG, AT(paused), NULL},
    {"rate", FIELD_OPTIONAL_TEXT, AT(rate), NULL},
    {"passes", FIELD_LIST, AT(passes), NULL},
};

const struct record_type agent_record_type = {"agent", STORE_AGENTS, sizeof(struct agent_record),
                                              fields, COUNT_OF(fields)};

enum unlisted agent_record_unlisted(const struct agent_record *agent)
{
    if (agent->ask_unlisted)
        return UNLISTED_ASKED;
    return agent->watch ? UNLISTED_WATCHED : UNLISTED_REFUSED;
}

bool agent_record_init(struct agent_record *agent, const char *name, const struct master_key *key,
                       int64_t now_ms, struct error *error)
{
    *agent = (struct agent_record){0};
    return record_check_name("agent", name, error) &&
           record_init(&agent->record, name, now_ms, error) &&
           agent_record_rotate(agent, key, error);
}

bool agent_record_rotate(struct agent_record *agent, const struct master_key *key,
                         struct error *error)
{
    char text[AGENT_KEY_LENGTH + 1];
    if (!record_random_text(text, sizeof text, error))
        return false;
    SCOPED(secret_free) struct secret *value = secret_new(slice_of(text));
    explicit_bzero(text, sizeof text);
    if (!value)
        return error_set(error, "out of memory");
    return record_seal(&agent->record, ROLE_KEY, key, value, &agent->sealed_key, error);
}

struct secret *agent_record_open(const struct agent_record *agent, const struct master_key *key,
                                 struct error *error)
{
    return record_open(&agent->record, ROLE_KEY, key, agent->sealed_key, error);
}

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

bool agent_record_check_grants(struct store_txn *txn, const struct agent_record *agent,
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

static bool check_sources(struct store_txn *txn, const struct agent_record *agent,
                          struct error *error)
{
    if (agent->keyless && !agent->sources.count)
        return error_set(error, "a --keyless agent is known by its address, so it needs --from");
    SCOPED(agent_records_release) struct agent_records others = {0};
    if (agent->keyless && !agent_records_load(txn, &others, error))
        return false;

    for (size_t i = 0; i < agent->sources.count; i++) {
        struct cidr range;
        if (!cidr_parse(slice_of(agent->sources.items[i]), &range, error))
            return false;
        for (size_t k = 0; k < others.count; k++) {
            const struct agent_record *other = &others.items[k];
            if (other->keyless && strcmp(other->record.name, agent->record.name) != 0 &&
                !check_apart(&range, other, error))
                return false;
        }
    }
    return true;
}

bool agent_record_put(struct store_txn *txn, const struct agent_record *agent, struct error *error)
{
    struct rate rate;
    return record_check_owner(&agent_record_type, txn, &agent->record, error) &&
           rate_parse(agent->rate, &rate, error) &&
           agent_record_check_grants(txn, agent, NULL, error) && check_sources(txn, agent, error) &&
           record_write(&agent_record_type, txn, &agent->record, error);
}

bool agent_record_delete(struct store_txn *txn, const char *name, struct error *error)
{
    SCOPED(rule_records_release) struct rule_records rules = {0};
    if (!record_delete(&agent_record_type, txn, name, error) ||
        !capture_records_forget_agent(txn, name, error) || !rule_records_load(txn, &rules, error))
        return false;
    for (size_t i = 0; i < rules.count; i++) {
        const struct rule_record *rule = &rules.items[i];
        if (rule->agent && strcmp(rule->agent, name) == 0 &&
            !rule_record_delete(txn, rule->record.name, error))
            return false;
    }
    return true;
}

void agent_record_release(struct agent_record *agent)
{
    record_release(&agent_record_type, &agent->record);
}

bool agent_record_get(struct store_txn *txn, const char *name, struct agent_record *agent,
                      struct error *error)
{
    return record_get(&agent_record_type, txn, name, &agent->record, error);
}

bool agent_records_load(struct store_txn *txn, struct agent_records *agents, struct error *error)
{
    struct record_array array;
    bool loaded = record_load_all(&agent_record_type, txn, &array, error);
    *agents = (struct agent_records){array.items, array.count};
    return loaded;
}

void agent_records_release(struct agent_records *agents)
{
    record_release_all(&agent_record_type, (struct record_array){agents->items, agents->count});
    *agents = (struct agent_records){0};
}
