/* What an issuer may do to agents. Nothing here lets it hand on more than it was given. */
#include "proxy/admin/internal.h"
#include "proxy/admin/policy_item.h"
#include "proxy/base/text.h"
#include "proxy/policy/model/action.h"

enum {
    ISSUED_LIFETIME_MAX_MS = 24 * 60 * 60 * 1000,
    /* So that an issuer can fill neither the store nor a worker's memory. */
    ISSUED_AGENTS_MAX = 10 * 1000,
    ISSUED_ADDRESSES_MAX = 16,
    ISSUED_ACTIONS_MAX = 64,
    ISSUED_ITEM_MAX = 8 * 1024,
};

/*
 * A field that is added to agents is closed to issuers until it is listed here. `keyless` is closed
 * since it claims an address: a client there that waits to be asked for its key would pass for the
 * issuer's agent. `key` is always made here, and no front end takes one.
 */
static const char *const open_fields[] = {"secrets", "from",   "expires", "key",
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

static bool check_size(const struct agent_record *agent, struct error *error)
{
    if (agent->sources.count > ISSUED_ADDRESSES_MAX || agent->actions.count > ISSUED_ACTIONS_MAX)
        return error_set(error, "an issuer's agent has at most %d addresses and %d actions",
                         ISSUED_ADDRESSES_MAX, ISSUED_ACTIONS_MAX);
    SCOPED(buffer_release) struct buffer item = BUFFER_UP_TO(ISSUED_ITEM_MAX);
    policy_append_item(&item, &agent_record_type, &agent->record);
    return !item.failed || error_set(error, "the settings of an issuer's agent take at most %d KiB",
                                     ISSUED_ITEM_MAX / 1024);
}

/* The index cannot tell which have expired, but keyd removes those within seconds. */
static bool check_room(struct batch *batch)
{
    SCOPED(text_list_clear) struct text_list names = {0};
    if (!record_list_linked(&agent_record_type, batch->txn, LINK_ISSUER, batch->actor->name, &names,
                            &batch->error->text))
        return batch_fail(batch, ADMIN_UNAVAILABLE);
    /* Each earlier operation of the batch may have added one. */
    if (names.count + batch->op < ISSUED_AGENTS_MAX)
        return true;
    error_set(&batch->error->text, "an issuer has at most %d agents at a time; remove some",
              ISSUED_AGENTS_MAX);
    return batch_fail(batch, ADMIN_CONFLICT);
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
    return check_fields(agent, error) && check_size(agent, error);
}

bool issuer_check(struct batch *batch, const struct admin_op *op)
{
    struct error *error = &batch->error->text;
    if (op->verb == ADMIN_ADD)
        return check_new_agent(batch, (const struct agent_record *)op->record, error)
                   ? check_room(batch)
                   : batch_fail(batch, ADMIN_DENIED);
    const struct batch_entry *entry = batch_find(batch, &agent_record_type, op->name);
    if (!entry)
        return false;
    const struct agent_record *agent = (const struct agent_record *)entry->after;
    if (agent && text_equal(agent->issued_by, batch->actor->name))
        return true;
    /* Another's agent reads the same as none. */
    error_set(error, "the issuer %s has no agent %s", batch->actor->name, op->name);
    return batch_fail(batch, ADMIN_NOT_FOUND);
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
