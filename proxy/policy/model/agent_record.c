#include "proxy/policy/model/agent_record.h"

#include <string.h>

#include "proxy/policy/model/cidr.h"
#include "proxy/policy/model/rate.h"

#define AT(member) offsetof(struct agent_record, member)

static const struct record_field fields[] = {
    {"secrets", FIELD_LIST, AT(secrets), NULL},
    {"from", FIELD_LIST, AT(sources), NULL},
    {"expires", FIELD_TIME, AT(expires_ms), NULL},
    {"keyless", FIELD_FLAG, AT(keyless), NULL},
    {"key", FIELD_SECRET, AT(key), NULL},
    {"returned_by", FIELD_LIST, AT(returned_by), NULL},
    {"strict", FIELD_FLAG, AT(strict), NULL},
    {"watch", FIELD_FLAG, AT(watch), NULL},
    {"ask_unlisted", FIELD_FLAG, AT(ask_unlisted), NULL},
    {"paused", FIELD_FLAG, AT(paused), NULL},
    {"rate", FIELD_OPTIONAL_TEXT, AT(rate), NULL},
    {"passes", FIELD_LIST, AT(passes), NULL},
};

const struct record_type agent_record_type = {RECORD_AGENT, "agent", sizeof(struct agent_record),
                                              fields, COUNT_OF(fields)};

enum unlisted agent_record_unlisted(const struct agent_record *agent)
{
    if (agent->ask_unlisted)
        return UNLISTED_ASKED;
    return agent->watch ? UNLISTED_WATCHED : UNLISTED_REFUSED;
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
    return agent->key || error_set(error, "out of memory");
}

bool agent_record_check(const struct agent_record *agent, struct error *error)
{
    if (!agent->key)
        return error_set(error, "it has no key");
    if (agent->keyless && !agent->sources.count)
        return error_set(error, "a --keyless agent is known by its address, so it needs --from");
    struct rate rate;
    struct cidr range;
    bool is_sound = rate_parse(agent->rate, &rate, error);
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
