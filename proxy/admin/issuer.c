/* What an issuer may do to agents. Nothing here lets it hand on more than it was given. */
#include "proxy/admin/internal.h"
#include "proxy/base/text.h"
#include "proxy/policy/model/action.h"

enum {
    ISSUED_LIFETIME_MAX_MS = 24 * 60 * 60 * 1000
};

/* A field that is added to agents is closed to issuers until it is listed here. */
static const char *const open_fields[] = {"secrets", "from",   "keyless", "expires", "key",
                                          "strict",  "tokens", "rate",    "actions"};

static bool is_open_field(const char *key)
{
    for (size_t i = 0; i < COUNT_OF(open_fields); i++) {
        if (text_equal(key, open_fields[i]))
            return true;
    }
    return false;
}

static bool check_fields(const struct agent_record *agent, struct error *error)
{
    const struct agent_record blank = {0};
    for (size_t i = 0; i < agent_record_type.field_count; i++) {
        const struct record_field *field = &agent_record_type.fields[i];
        if (!is_open_field(field->key) && !record_same_field(field, &agent->record, &blank.record))
            return error_set(error, "an issuer may not set \"%s\"", field->key);
    }
    /* Every other action only limits, but this one stands in for an allow. */
    if (action_globs_families(&agent->actions) & FAMILY_FETCHES)
        return error_set(error, "an issuer may not set a fetch: action, which allows its hosts");
    return true;
}

static bool check_addresses(const struct agent_record *agent, struct error *error)
{
    for (size_t i = 0; agent->keyless && i < agent->sources.count; i++) {
        struct cidr range;
        if (cidr_parse(slice_of(agent->sources.items[i]), &range, ERROR_IGNORED) &&
            range.bits != CIDR_BITS)
            return error_set(error, "an issuer's keyless agent is known by single addresses, and "
                                    "not by a range");
    }
    return true;
}

static bool check_new_agent(const struct batch *batch, const struct agent_record *agent,
                            struct error *error)
{
    if (agent_name_is_ephemeral(slice_of(agent->record.name)))
        return error_set(error, "that name is kept for 'coatcheck run'");
    if (!agent->expires_ms || agent->expires_ms > batch->now_ms + ISSUED_LIFETIME_MAX_MS)
        return error_set(error, "an issuer's agent must expire within 24 hours; give it a ttl");
    /* A secret that does not exist reads the same, so that an issuer learns no names. */
    for (size_t i = 0; i < agent->secrets.count; i++) {
        if (!text_list_has(&batch->issuer->secrets, agent->secrets.items[i]))
            return error_set(error, "the issuer %s may grant only the secrets that it was given",
                             batch->actor->name);
    }
    return check_fields(agent, error) && check_addresses(agent, error);
}

bool issuer_check(struct batch *batch, const struct admin_op *op)
{
    struct error *error = &batch->error->text;
    if (op->verb == ADMIN_ADD)
        return check_new_agent(batch, (const struct agent_record *)op->record, error) ||
               batch_fail(batch, ADMIN_DENIED);
    const struct batch_entry *entry = batch_get(batch, &agent_record_type, op->name);
    if (!entry)
        return false;
    if (text_equal(((const struct agent_record *)entry->after)->issued_by, batch->actor->name))
        return true;
    error_set(error, "the agent %s was not issued by %s", op->name, batch->actor->name);
    return batch_fail(batch, ADMIN_DENIED);
}

bool stage_issue(struct batch *batch, const struct admin_op *op)
{
    SCOPED(agent_record_release) struct agent_record agent = {0};
    if (!record_copy(op->type, &agent.record, op->record) ||
        !record_set_text(&agent.issued_by, batch->actor->name, &batch->error->text))
        return batch_lacks_memory(batch);
    int64_t last_ms = batch->issuer->expires_ms;
    if (last_ms && agent.expires_ms > last_ms) {
        agent.expires_ms = last_ms;
        if (!batch_warn(batch, "the agent expires sooner than was asked, with its issuer"))
            return false;
    }
    struct admin_op issued = *op;
    issued.record = &agent.record;
    return stage_add(batch, &issued);
}
