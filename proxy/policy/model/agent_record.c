#include "proxy/policy/model/agent_record.h"

#include <string.h>

#include "proxy/policy/model/action.h"
#include "proxy/policy/model/cidr.h"
#include "proxy/policy/model/rate.h"
#include "tokenizer/base/encode.h"

#define AT(member) .offset = offsetof(struct agent_record, member)

bool agent_sources_are_same(const char *a, const char *b)
{
    struct cidr first, second;
    return cidr_parse(slice_of(a), &first, ERROR_IGNORED) &&
           cidr_parse(slice_of(b), &second, ERROR_IGNORED) && first.bits == second.bits &&
           ip_equal(&first.first, &second.first);
}

/* Asking is wider than refusing, but narrower than watching, which it overrules. */
static bool narrows_unlisted(const struct record_field *field, const struct record *before,
                             const struct record *after)
{
    (void)field;
    return agent_record_unlisted((const struct agent_record *)after) <=
           agent_record_unlisted((const struct agent_record *)before);
}

/* A pause is local, so that no routine `policy apply` can end one. */
static const struct record_field fields[] = {
    {"secrets", FIELD_LIST, AT(secrets), narrows_by_removing, "none"},
    {"from", FIELD_LIST, AT(sources), narrows_as_filter, "any",
     .same_item = agent_sources_are_same},
    {"expires", FIELD_TIME, AT(expires_ms), narrows_as_limit, "never"},
    {"keyless", FIELD_FLAG, AT(keyless), narrows_if_cleared},
    {"key", FIELD_SECRET, AT(key), narrows_always, .is_local = true},
    {"returned_by", FIELD_LIST, AT(returned_by), .is_local = true},
    {"strict", FIELD_FLAG, AT(strict), narrows_if_set},
    {"watch", FIELD_FLAG, AT(watch), narrows_if_cleared},
    {"ask_unlisted", FIELD_FLAG, AT(ask_unlisted), narrows_unlisted},
    {"paused", FIELD_FLAG, AT(paused), narrows_if_set, .is_local = true},
    {"rate", FIELD_OPTIONAL_TEXT, AT(rate), narrows_as_rate},
    {"tokens", FIELD_OPTIONAL_TEXT, AT(token_budget), narrows_as_token_budget},
    {"actions", FIELD_LIST, AT(actions), narrows_as_action_limit},
    {"record_steps", FIELD_FLAG, AT(records_steps)},
    {"passes", FIELD_LIST, AT(exemptions), narrows_by_removing, .is_local = true},
    {"issued_by", FIELD_OPTIONAL_TEXT, AT(issued_by), .is_local = true},
    {"identity", FIELD_OPTIONAL_TEXT, AT(identity), .is_local = true},
    {"subject", FIELD_OPTIONAL_TEXT, AT(subject), .is_local = true},
    {"subject_uid", FIELD_OPTIONAL_TEXT, AT(subject_uid), .is_local = true},
    {"edited", FIELD_FLAG, AT(is_edited), narrows_if_set, .is_local = true},
};

const struct record_type agent_record_type = {RECORD_AGENT, "agent", sizeof(struct agent_record),
                                              fields, COUNT_OF(fields)};

enum unlisted agent_record_unlisted(const struct agent_record *agent)
{
    if (agent->ask_unlisted)
        return UNLISTED_ASKED;
    return agent->watch ? UNLISTED_WATCHED : UNLISTED_REFUSED;
}

bool agent_name_is_ephemeral(struct slice name)
{
    unsigned char number[sizeof(uint32_t)];
    return slice_starts_with(name, SLICE(EPHEMERAL_PREFIX)) &&
           hex_decode(number, sizeof number, slice_drop(name, SLICE(EPHEMERAL_PREFIX).length));
}

bool agent_record_has_owner(const struct agent_record *agent)
{
    return agent->issued_by || agent->identity;
}

bool agent_record_init(struct agent_record *agent, const char *name, int64_t now_ms,
                       struct error *error)
{
    *agent = (struct agent_record){0};
    return record_check_name("agent", name, error) &&
           record_init(&agent->record, name, now_ms, error) && agent_record_rotate(agent, error);
}

bool agent_record_rotate(struct agent_record *agent, struct error *error)
{
    char text[AGENT_KEY_LENGTH + 1];
    if (!record_random_text(text, sizeof text, error))
        return false;
    secret_free(&agent->key);
    agent->key = secret_new(slice_of(text));
    explicit_bzero(text, sizeof text);
    return agent->key || error_no_memory(error);
}

bool agent_record_check(const struct agent_record *agent, struct error *error)
{
    if (!agent->key)
        return error_set(error, "it has no key");
    if (agent->keyless && !agent->sources.count)
        return error_set(error, "a --keyless agent is known by its address, so it needs --from");
    return agent_record_check_limits(agent, error);
}

bool agent_record_check_limits(const struct agent_record *agent, struct error *error)
{
    struct rate rate;
    struct cidr range;
    bool is_sound = rate_parse(agent->rate, &rate, error) &&
                    token_budget_parse(agent->token_budget, &rate, error) &&
                    action_globs_check_form(&agent->actions, error);
    for (size_t i = 0; is_sound && i < agent->sources.count; i++)
        is_sound = cidr_parse(slice_of(agent->sources.items[i]), &range, error);
    return is_sound;
}

void agent_record_release(struct agent_record *agent)
{
    record_release(&agent_record_type, &agent->record);
}

void agent_records_release(struct agent_records *agents)
{
    record_release_all(&agent_record_type, &agents->all);
}
