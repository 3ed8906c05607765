/*
 * An issuer or an identity owns the agents that it made. They never keep what it has lost, and the
 * log names each one that follows it.
 */
#include <stdio.h>

#include "proxy/admin/inherit.h"

/* Whether the owner's field has changed, and not only to let more through. */
static bool is_tightened(const struct batch_entry *owner, const char *key)
{
    const struct record_field *field = record_find_field(owner->type, slice_of(key));
    return field && !record_same_field(field, owner->before, owner->after) &&
           !field->narrows(field, owner->after, owner->before);
}

/* Those limits of an identity that the batch tightens. They are borrowed. False if it has none. */
static bool find_new_limits(const struct batch_entry *owner, struct agent_record *limits)
{
    *limits = (struct agent_record){0};
    if (owner->type != &identity_record_type)
        return false;
    const struct identity_record *identity = (const struct identity_record *)owner->after;
    if (is_tightened(owner, "from"))
        limits->sources = identity->sources;
    if (is_tightened(owner, "actions"))
        limits->actions = identity->actions;
    limits->rate = is_tightened(owner, "rate") ? identity->rate : NULL;
    limits->token_budget = is_tightened(owner, "tokens") ? identity->token_budget : NULL;
    limits->strict = is_tightened(owner, "strict");
    return limits->sources.count || limits->actions.count || limits->rate || limits->token_budget ||
           limits->strict;
}

/* When the owner's agents must have ended, if the batch brings that forward; else 0. */
static int64_t earlier_end(const struct batch *batch, const struct batch_entry *owner)
{
    if (owner->type == &identity_record_type) {
        const struct identity_record *identity = (const struct identity_record *)owner->after;
        return is_tightened(owner, "lifetime") ? batch->now_ms + identity_lifetime_ms(identity) : 0;
    }
    int64_t before_ms = ((const struct operator_record *)owner->before)->expires_ms;
    int64_t after_ms = ((const struct operator_record *)owner->after)->expires_ms;
    return !before_ms || after_ms < before_ms ? after_ms : 0;
}

static void narrow_grants(const struct batch *batch, const struct batch_entry *owner,
                          struct agent_record *agent)
{
    const struct text_list *held = record_secrets(owner->type, owner->before);
    /* A secret that an admin has added to the agent was never the owner's. */
    for (size_t i = 0; i < held->count; i++) {
        if (!text_list_has(record_secrets(owner->type, owner->after), held->items[i]))
            (void)text_list_remove(&agent->secrets, held->items[i]);
    }
    int64_t last_ms = earlier_end(batch, owner);
    if (last_ms && (!agent->expires_ms || agent->expires_ms > last_ms))
        agent->expires_ms = last_ms;
}

static bool loses_agents(const struct batch_entry *owner)
{
    if (!owner->after || !owner->before)
        return !owner->after;
    return owner->type == &operator_record_type &&
           ((const struct operator_record *)owner->before)->role !=
               ((const struct operator_record *)owner->after)->role;
}

static bool has_narrowed(const struct batch *batch, const struct batch_entry *owner)
{
    const struct record_field *secrets = record_find_field(owner->type, SLICE("secrets"));
    return owner->before &&
           (earlier_end(batch, owner) || find_new_limits(owner, &(struct agent_record){0}) ||
            !narrows_by_adding(secrets, owner->before, owner->after));
}

/* It counts the agent, unless that stays as it is. */
static bool update_agent(struct batch *batch, const struct batch_entry *owner, const char *name,
                         size_t *count)
{
    const struct batch_entry *entry = batch_peek(batch, &agent_record_type, name);
    if (entry && entry->is_removed)
        return true;
    entry = batch_edit(batch, &agent_record_type, name);
    if (!entry)
        return false;
    struct agent_record *agent = (struct agent_record *)entry->after;
    struct agent_record limits;
    const char *emptied = NULL;
    if (!loses_agents(owner)) {
        narrow_grants(batch, owner, agent);
        if (find_new_limits(owner, &limits) && !narrow_limits(agent, &limits, &emptied))
            return batch_lacks_memory(batch);
    }
    bool ends = loses_agents(owner) || emptied;
    if (!ends && !batch_entry_is_changed(entry))
        return true;
    ++*count;
    return batch_note_side_effect(batch, ends ? "removed" : "narrowed", entry) &&
           (!ends || batch_remove(batch, &agent_record_type, name));
}

/* `policy apply` prints its differences, and these agents are in no file. */
static bool note_difference(struct batch *batch, const struct batch_entry *owner, size_t count)
{
    char line[2 * RECORD_NAME_LENGTH_MAX];
    (void)snprintf(line, sizeof line, "%c %zu agent%s of the %s %s",
                   loses_agents(owner) ? '-' : '~', count, count == 1 ? "" : "s", owner->type->noun,
                   owner->name);
    return text_list_append(&batch->result->differences, line) || batch_lacks_memory(batch);
}

static bool follow_owner(struct batch *batch, const struct batch_entry *owner)
{
    if (!loses_agents(owner) && !has_narrowed(batch, owner))
        return true;
    enum record_link link = owner->type == &operator_record_type ? LINK_ISSUER : LINK_IDENTITY;
    SCOPED(agent_records_release) struct agent_records agents = {0};
    size_t count = 0;
    bool is_done = batch_load_linked(batch, &agent_record_type, link, owner->name, &agents.all);
    for (size_t i = 0; is_done && i < agents.count; i++)
        is_done = update_agent(batch, owner, agents.items[i].record.name, &count);
    return is_done && (!batch->is_policy || !count || note_difference(batch, owner, count)) &&
           batch_log_side_effects(batch, batch->is_policy ? POLICY_LOGGED_NAME : owner->name);
}

bool batch_follow_owners(struct batch *batch)
{
    for (const struct batch_entry *entry = batch->first; entry; entry = entry->next) {
        bool is_owner =
            entry->type == &operator_record_type || entry->type == &identity_record_type;
        if (is_owner && entry->is_stored && batch_entry_is_changed(entry) &&
            !follow_owner(batch, entry))
            return false;
    }
    return true;
}
