#include "proxy/admin/timed_approvals.h"

#include <stdlib.h>
#include <string.h>

#include "proxy/admin/internal.h"
#include "proxy/base/clock.h"
#include "proxy/base/text.h"
#include "proxy/policy/eval/decide.h"
#include "proxy/policy/model/exemption.h"
#include "tokenizer/base/duration.h"
#include "tokenizer/base/encode.h"
#include "tokenizer/crypto/hmac.h"

enum {
    ID_BYTES = 8
};

/* It borrows from the records. */
struct timed_approval {
    char id[2 * ID_BYTES + 1];
    const char *agent, *subject;    /* the second is NULL unless it enrolled */
    const struct rule_record *rule; /* NULL if it is for the agent's --ask-unlisted */
    const char *stored;             /* its item in that rule's list, or that agent's */
    struct exemption exemption;
};

struct timed_approvals {
    struct agent_records agents;
    struct rule_records rules;
    struct buffer memory;
    struct timed_approval *items; /* within that, in order of id */
    size_t count;
};

static void timed_approvals_release(struct timed_approvals *all)
{
    agent_records_release(&all->agents);
    rule_records_release(&all->rules);
    buffer_release(&all->memory);
}

/* The stored text has the time at which it ends, so a later yes has another id. */
static bool make_id(const struct record *holder, struct timed_approval *approval)
{
    SCOPED(buffer_release) struct buffer digest = BUFFER_UP_TO(HASH_SIZE_MAX);
    SCOPED(buffer_release) struct buffer id = BUFFER_UP_TO(sizeof approval->id);
    hmac_append(&digest, HASH_SHA256, slice_of(holder->uid), slice_of(approval->stored));
    hex_encode(&id, slice_take(buffer_view(&digest), ID_BYTES));
    return !digest.failed && !id.failed &&
           slice_to_string(buffer_view(&id), approval->id, sizeof approval->id);
}

/* NULL if that agent has been removed, which leaves its exemptions for nobody. */
static const struct agent_record *find_agent(const struct agent_records *agents, struct slice uid)
{
    static const struct agent_record bearer = {.record.name = SEALED_AGENT_NAME};
    for (size_t i = 0; i < agents->count; i++) {
        if (slice_equal(uid, slice_of(agents->items[i].record.uid)))
            return &agents->items[i];
    }
    return slice_equal(uid, SLICE(SEALED_AGENT_UID)) ? &bearer : NULL;
}

/* `rule` is NULL if the holder is an agent. */
static void gather(struct timed_approvals *all, const struct record *holder,
                   const struct rule_record *rule, const struct text_list *exemptions,
                   int64_t now_ms)
{
    for (size_t i = 0; i < exemptions->count; i++) {
        struct timed_approval found = {.rule = rule,
                                       .stored = exemptions->items[i],
                                       .exemption = exemption_read(exemptions->items[i])};
        if (now_ms >= found.exemption.end_ms)
            continue;
        const struct agent_record *agent = rule
                                               ? find_agent(&all->agents, found.exemption.agent_uid)
                                               : (const struct agent_record *)holder;
        if (!agent)
            continue;
        found.agent = agent->record.name;
        found.subject = agent->subject;
        all->memory.failed |= !make_id(holder, &found);
        buffer_append(&all->memory, (struct slice){(const char *)&found, sizeof found});
    }
}

static int order_by_id(const void *a, const void *b)
{
    return strcmp(((const struct timed_approval *)a)->id, ((const struct timed_approval *)b)->id);
}

static bool load(struct store_txn *txn, int64_t now_ms, struct timed_approvals *all,
                 struct error *error)
{
    all->memory = BUFFER_UP_TO(STORE_SIZE_MAX);
    if (!record_load_all(&agent_record_type, txn, &all->agents.all, error) ||
        !record_load_all(&rule_record_type, txn, &all->rules.all, error))
        return false;
    for (size_t i = 0; i < all->agents.count; i++)
        gather(all, &all->agents.items[i].record, NULL, &all->agents.items[i].exemptions, now_ms);
    for (size_t i = 0; i < all->rules.count; i++) {
        const struct rule_record *rule = &all->rules.items[i];
        gather(all, &rule->record, rule, &rule->exemptions, now_ms);
    }
    if (all->memory.failed)
        return error_no_memory(error);
    all->items = (void *)buffer_bytes(&all->memory);
    all->count = buffer_length(&all->memory) / sizeof *all->items;
    if (all->count)
        qsort(all->items, all->count, sizeof *all->items, order_by_id);
    return true;
}

static const char *name_rule(const struct timed_approval *approval)
{
    return approval->rule ? approval->rule->record.name : RULE_ASK_UNLISTED;
}

static bool add_item(cJSON *list, const struct timed_approval *approval)
{
    char host[EXEMPTION_DESTINATION_SIZE], expires[MOMENT_TEXT_SIZE];
    moment_format(approval->exemption.end_ms, expires);
    cJSON *item = cJSON_CreateObject();
    if (!cJSON_AddItemToArray(list, item)) {
        cJSON_Delete(item);
        return false;
    }
    return slice_to_string(approval->exemption.destination, host, sizeof host) &&
           cJSON_AddStringToObject(item, "id", approval->id) &&
           cJSON_AddStringToObject(item, "agent", approval->agent) &&
           cJSON_AddStringToObject(item, "rule", name_rule(approval)) &&
           cJSON_AddStringToObject(item, "pattern",
                                   approval->rule ? approval->rule->pattern : host) &&
           cJSON_AddStringToObject(item, "host", host) &&
           cJSON_AddStringToObject(item, "decided_by", approval->exemption.person) &&
           cJSON_AddStringToObject(item, "expires", expires);
}

cJSON *timed_approvals_list(const struct home *home, struct error *error)
{
    SCOPED(timed_approvals_release) struct timed_approvals all = {0};
    SCOPED(store_abort) struct store_txn *txn = store_begin(home_store(home), STORE_READ, error);
    if (!txn || !load(txn, clock_wall_ms(), &all, error))
        return NULL;
    cJSON *list = cJSON_CreateArray();
    for (size_t i = 0; list && i < all.count; i++) {
        if (!add_item(list, &all.items[i]))
            json_free(&list);
    }
    if (!list)
        error_no_memory(error);
    return list;
}

static bool revoke_one(struct batch *batch, const struct timed_approval *approval)
{
    const struct batch_entry *entry =
        approval->rule ? batch_edit(batch, &rule_record_type, approval->rule->record.name)
                       : batch_edit(batch, &agent_record_type, approval->agent);
    if (!entry)
        return false;
    text_list_remove(approval->rule ? &((struct rule_record *)entry->after)->exemptions
                                    : &((struct agent_record *)entry->after)->exemptions,
                     approval->stored);
    SCOPED(buffer_release) struct buffer summary = BUFFER_UP_TO(STORE_SIZE_MAX);
    buffer_printf(&summary, "agent=%s rule=%s host=%.*s decided_by=%s", approval->agent,
                  name_rule(approval), SLICE_ARGS(approval->exemption.destination),
                  approval->exemption.person);
    if (approval->subject)
        buffer_printf(&summary, " subject=%s", approval->subject);
    return batch_log(batch, approval->id, &summary);
}

bool stage_revoke(struct batch *batch, const struct admin_op *op)
{
    SCOPED(timed_approvals_release) struct timed_approvals all = {0};
    if (!load(batch->txn, batch->now_ms, &all, &batch->error->text))
        return batch_fail(batch, ADMIN_UNAVAILABLE);
    for (size_t i = 0; i < all.count; i++) {
        if (slice_equal_nocase(slice_of(all.items[i].id), slice_of(op->name)))
            return revoke_one(batch, &all.items[i]);
    }
    error_set(&batch->error->text, "no timed approval with that id is in force; 'coatcheck "
                                   "approval grants' lists those that are");
    return batch_fail(batch, ADMIN_NOT_FOUND);
}
