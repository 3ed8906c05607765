#include "proxy/policy/snapshot/edit.h"

#include <stdlib.h>
#include <string.h>

#include "proxy/base/text.h"
#include "proxy/policy/snapshot/internal.h"
#include "tokenizer/swap/placeholder.h"

#define NO_SCOPE SLICE("")

struct snapshot_edit {
    struct snapshot *snapshot;
    struct buffer guard_changes; /* of struct guard_change, each with a reference */
    /* The names of agents whose grants and references are to be looked at, and of secrets whose
     * holders' are. */
    struct text_list agents, secrets;
    bool has_failed; /* for want of memory */
};

/* The indexes */

static void table_retain(const void *table)
{
    atomic_fetch_add_explicit(&((struct grant_table *)table)->references, 1, memory_order_relaxed);
}

static void table_release(const void *table)
{
    struct grant_table *self = (struct grant_table *)table;
    if (atomic_fetch_sub_explicit(&self->references, 1, memory_order_acq_rel) > 1)
        return;
    compiled_release(self->agent);
    free(self);
}

/* The oldest first, and the overlay's after the stored ones. */
static int order_rules(const void *left, const void *right)
{
    const struct rule *a = left;
    const struct rule *b = right;
    if (a->base.overlay_rank != b->base.overlay_rank)
        return a->base.overlay_rank < b->base.overlay_rank ? -1 : 1;
    return rule_record_order(&a->own, &b->own);
}

static int order_entries(const void *a, const void *b)
{
    return order_rules(compiled_of(&((const struct entry *)a)->rule->record),
                       compiled_of(&((const struct entry *)b)->rule->record));
}

static int order_names(const void *a, const void *b)
{
    return strcmp(compiled_record(a)->name, compiled_record(b)->name);
}

static int order_by_capture(const void *a, const void *b)
{
    int order = slice_compare(slice_of(((const struct credential *)a)->own.captured.capture),
                              slice_of(((const struct credential *)b)->own.captured.capture));
    return order ? order : order_names(a, b);
}

/* Where an order could sway a decision, it does not depend on the order in which records came. */
static const struct index_type index_types[INDEX_COUNT] = {
    [RECORD_SECRET] = {.retain = compiled_retain, .release = compiled_release},
    [RECORD_AGENT] = {.retain = compiled_retain, .release = compiled_release},
    [RECORD_RULE] = {.retain = compiled_retain, .release = compiled_release},
    [RECORD_CAPTURE] = {.retain = compiled_retain, .release = compiled_release},
    [GRANTS_BY_AGENT] = {.retain = table_retain, .release = table_release},
    [RULES_BY_AGENT] = {.order = order_rules},
    [RULES_BY_HOST] = {.order = order_entries},
    [CAPTURES_BY_HOST] = {.order = order_names},
    [SECRETS_BY_HOLDER] = {.order = order_by_capture},
    [SECRETS_BY_TAIL] = {.order = order_names},
    [SECRETS_BY_HEADER_SLOT] = {.ignores_case = true},
    [SECRETS_BY_TOKEN_HOST] = {.order = order_names},
    [SECRETS_BY_RETURN] = {.order = order_names},
};

/* One function files a record and takes it out again, so the two cannot disagree. */
struct filing {
    struct snapshot_edit *edit;
    bool is_removal;
};

static void file(struct filing filing, int index, struct slice scope, struct slice key,
                 const void *value)
{
    struct index *target = &filing.edit->snapshot->indexes[index];
    const struct index_entry entry = {scope, key, value};
    filing.edit->has_failed |= !(filing.is_removal ? index_remove : index_add)(target, entry);
}

static void count_feature(struct filing filing, enum snapshot_feature feature, bool is_present)
{
    size_t *count = &filing.edit->snapshot->features[feature];
    *count = filing.is_removal ? *count - is_present : *count + is_present;
}

/* `name` may be NULL. */
static void mark(struct snapshot_edit *edit, struct text_list *list, const char *name)
{
    edit->has_failed |= name && !text_list_append(list, name);
}

static void file_secret(struct filing filing, const struct credential *credential)
{
    const struct secret_record *secret = credential->record;
    struct slice placeholder = credential->placeholder;
    file(filing, SECRETS_BY_TAIL, NO_SCOPE,
         slice_drop(placeholder, placeholder.length - PLACEHOLDER_LENGTH_MIN), credential);
    for (size_t i = 0; i < credential->slot_count; i++) {
        const struct slot *slot = &credential->slots[i];
        count_feature(filing, FEATURE_TARGET_SLOT,
                      slot->kind == SLOT_QUERY || slot->kind == SLOT_PATH);
        if (credential->named_slots && slot->kind == SLOT_HEADER)
            file(filing, SECRETS_BY_HEADER_SLOT, NO_SCOPE, slot->name, credential);
    }
    for (size_t i = 0; i < secret->returned_by.count; i++) {
        struct slice note = slice_of(secret->returned_by.items[i]);
        file(filing, SECRETS_BY_RETURN, NO_SCOPE, slice_cut(&note, ' '), credential);
    }
    if (credential->token_endpoint.port)
        file(filing, SECRETS_BY_TOKEN_HOST, NO_SCOPE,
             slice_of(credential->token_endpoint.host.name), credential);
    if (secret->captured.agent)
        file(filing, SECRETS_BY_HOLDER, NO_SCOPE, slice_of(secret->captured.agent), credential);
    mark(filing.edit, &filing.edit->agents, secret->captured.agent);
    count_feature(filing, FEATURE_RETURN, secret->returned_by.count);
    count_feature(filing, FEATURE_BODY_RULE, secret->require_json.count);
    count_feature(filing, FEATURE_ACTION_RULE, secret->actions.count || secret->token_budget);
    count_feature(filing, FEATURE_UNASKED_INJECTION, credential->key.kind->always_injects);
}

/*
 * An issued agent's ranges, and all addresses of an enrolled one, are shared by many and only limit
 * where a key works. They identify nobody, and so are not filed.
 */
static void file_agent(struct filing filing, const struct agent *agent)
{
    const struct agent_record *record = agent->record;
    bool is_owned = !record->keyless && agent_record_has_owner(record);
    struct slice scope = record->keyless ? SCOPE_KEYLESS : NO_SCOPE;
    for (size_t i = 0; i < record->sources.count; i++) {
        const struct cidr *range = &agent->sources[i];
        if (is_owned && (record->identity || range->bits != CIDR_BITS))
            continue;
        uint32_t *count = &filing.edit->snapshot->range_lengths[range->bits];
        *count = filing.is_removal ? *count - 1 : *count + 1;
        file(filing, AGENTS_BY_SOURCE, is_owned ? SCOPE_ISSUED : scope,
             (struct slice){(const char *)range, sizeof *range}, agent);
    }
    mark(filing.edit, &filing.edit->agents, agent_name(agent));
}

static void file_rule(struct filing filing, const struct rule *rule)
{
    struct slice scope = slice_of(rule->own.agent);
    file(filing, RULES_BY_AGENT, scope, SLICE(""), rule);
    for (size_t i = 0; i < rule->entry_count; i++)
        file(filing, RULES_BY_HOST, scope, slice_of(rule->entries[i].pattern.host.name),
             &rule->entries[i]);
    count_feature(filing, FEATURE_BODY_RULE, rule->own.require_json.count);
    count_feature(filing, FEATURE_ACTION_RULE, rule->own.actions.count);
    mark(filing.edit, &filing.edit->agents, rule->own.agent);
}

/* Its name comes last, since a removal from that index may free it. */
static void file_record(struct filing filing, const struct compiled *record)
{
    const struct capture *capture = (const struct capture *)record;
    enum record_type_id id = record->type->id;
    if (id == RECORD_SECRET)
        file_secret(filing, (const struct credential *)record);
    else if (id == RECORD_AGENT)
        file_agent(filing, (const struct agent *)record);
    else if (id == RECORD_RULE)
        file_rule(filing, (const struct rule *)record);
    else
        file(filing, CAPTURES_BY_HOST, slice_of(capture->own.agent),
             slice_of(capture->pattern.host.name), capture);

    struct buffer *changes = &filing.edit->guard_changes;
    const struct guard_change change = {record, filing.is_removal};
    if (record->guarded_count) {
        buffer_append(changes, (struct slice){(const char *)&change, sizeof change});
        filing.edit->has_failed |= changes->failed;
        compiled_retain(changes->failed ? NULL : record);
    }
    /* Other indexes borrow the record from this one, so after a failure it must stay there. */
    if (!filing.is_removal || !filing.edit->has_failed)
        file(filing, (int)id, NO_SCOPE, slice_of(compiled_record(record)->name), record);
}

/* Whether the grant tables that were made with one version of a secret hold for the other. */
static bool grants_alike(const struct credential *a, const struct credential *b)
{
    return b && memcmp(a->group, b->group, GROUP_SIZE) == 0 &&
           a->record->expires_ms == b->record->expires_ms;
}

/* `record` is NULL to remove what has the name. */
static bool replace(struct snapshot_edit *edit, const struct record_type *type, struct slice name,
                    const struct compiled *record, struct error *error)
{
    const struct compiled *old = index_get(&edit->snapshot->indexes[type->id], name);
    const struct credential *secret = type == &secret_record_type ? (const void *)old : NULL;
    if (secret && !secret->record->captured.agent && !grants_alike(secret, (const void *)record))
        mark(edit, &edit->secrets, secret->record->record.name);
    if (old)
        file_record((struct filing){edit, true}, old);
    if (record && !edit->has_failed)
        file_record((struct filing){edit, false}, record);
    return !edit->has_failed || error_no_memory(error);
}

/* Records */

static void compiled_free(struct compiled **record)
{
    compiled_release(*record);
    *record = NULL;
}

/* It is not yet compiled. NULL without memory. */
static struct compiled *copy_of(const struct record_type *type, const struct record *record,
                                struct error *error)
{
    struct compiled *copy = compiled_new(type);
    if (!copy || !record_copy(type, compiled_record(copy), record)) {
        error_no_memory(error);
        compiled_free(&copy);
    }
    return copy;
}

/* `record` is NULL for one that is gone, and otherwise not yet compiled. */
static bool set_stored(struct snapshot_edit *edit, const struct record_type *type,
                       struct slice name, struct compiled *record, struct error *error)
{
    struct snapshot *snapshot = edit->snapshot;
    const struct overlay *overlay = snapshot->overlay;
    if (record && !compile(record, error))
        return false;
    if (overlay && type == &agent_record_type && slice_equal(name, slice_of(overlay->agent))) {
        compiled_retain(record);
        compiled_release(snapshot->overlaid);
        snapshot->overlaid = record;
        return true;
    }
    bool is_set_aside = record && type == &capture_record_type &&
                        overlay_has_capture(overlay, &((struct capture *)record)->own);
    return replace(edit, type, name, is_set_aside ? NULL : record, error);
}

bool snapshot_edit_set(struct snapshot_edit *edit, const struct record_type *type,
                       struct slice name, struct slice text, struct error *error)
{
    if (!text.data)
        return set_stored(edit, type, name, NULL, error);
    SCOPED(compiled_free) struct compiled *record = compiled_new(type);
    return (record || error_no_memory(error)) &&
           record_decode(type, name, text, compiled_record(record), error) &&
           set_stored(edit, type, name, record, error);
}

bool snapshot_edit_add(struct snapshot_edit *edit, const struct record_type *type,
                       struct record_array records, struct error *error)
{
    for (size_t i = 0; i < records.count; i++) {
        const struct record *record = record_at(type, records, i);
        SCOPED(compiled_free) struct compiled *copy = copy_of(type, record, error);
        if (!copy || !set_stored(edit, type, slice_of(record->name), copy, error))
            return false;
    }
    return true;
}

/* The overlay. It is small, so each edit applies all of it afresh. */

/* `agent` is NULL if it was removed. Nothing is added then, and its command is shut out. */
static bool overlay_records(struct snapshot_edit *edit, const struct record_type *type,
                            struct record_array records, struct agent_record *agent,
                            struct error *error)
{
    for (size_t i = 0; i < records.count; i++) {
        const struct record *record = record_at(type, records, i);
        struct slice name = slice_of(record->name);
        const struct compiled *present = index_get(&edit->snapshot->indexes[type->id], name);
        if (present && !present->overlay_rank) /* A stored record keeps its name. */
            continue;
        SCOPED(compiled_free) struct compiled *copy = agent ? copy_of(type, record, error) : NULL;
        if (agent && !copy)
            return false;
        if (copy)
            copy->overlay_rank = 1 + i;
        if (copy && type == &secret_record_type)
            edit->has_failed |= !text_list_add(&agent->secrets, record->name) ||
                                !text_list_add_all(&((struct credential *)copy)->own.returned_by,
                                                   &agent->returned_by);
        if ((copy && !compile(copy, error)) || !replace(edit, type, name, copy, error))
            return false;
    }
    return true;
}

static bool apply_overlay(struct snapshot_edit *edit, struct error *error)
{
    const struct snapshot *snapshot = edit->snapshot;
    const struct overlay *overlay = snapshot->overlay;
    if (!overlay || !overlay->agent)
        return true;
    SCOPED(compiled_free) struct compiled *copy = NULL;
    struct agent_record *agent = NULL;
    if (snapshot->overlaid) {
        copy = copy_of(&agent_record_type, compiled_record(snapshot->overlaid), error);
        if (!copy)
            return false;
        ((struct agent *)copy)->login_holder = overlay->login_holder;
        ((struct agent *)copy)->run_actions = &overlay->actions;
        agent = &((struct agent *)copy)->own;
        agent->strict |= overlay->strict;
        agent->ask_unlisted |= overlay->ask_unlisted;
        agent->records_steps |= overlay->records_steps;
    }
    /* The operator may have removed or closed a secret since the run began. */
    for (size_t i = 0; agent && i < overlay->grants.count; i++) {
        const struct credential *stored =
            snapshot_credential(snapshot, slice_of(overlay->grants.items[i]));
        if (stored && !stored->base.overlay_rank && !stored->record->guard_only)
            edit->has_failed |= !text_list_add(&agent->secrets, overlay->grants.items[i]);
    }
    return overlay_records(edit, &secret_record_type, overlay->secrets.all, agent, error) &&
           overlay_records(edit, &rule_record_type, overlay->rules.all, agent, error) &&
           (overlay->keeps_real_login ||
            overlay_records(edit, &capture_record_type, overlay->captures.all, agent, error)) &&
           (!copy || compile(copy, error)) &&
           replace(edit, &agent_record_type, slice_of(overlay->agent), copy, error);
}

/* Grants */

struct held_secret {
    const struct credential *credential;
    uint32_t position; /* in the agent's list */
};

/* By group, and within one the longest-lived first, and then the one that was granted first. */
static int order_held(const void *left, const void *right)
{
    const struct held_secret *a = left;
    const struct held_secret *b = right;
    int order = memcmp(a->credential->group, b->credential->group, GROUP_SIZE);
    uint64_t a_ends = (uint64_t)a->credential->record->expires_ms - 1; /* so 0 is the latest */
    uint64_t b_ends = (uint64_t)b->credential->record->expires_ms - 1;
    order = order ? order : (a_ends < b_ends) - (a_ends > b_ends);
    return order ? order : (a->position > b->position) - (a->position < b->position);
}

/* Of those for one host, the one that was granted last comes first. */
static int order_hosts(const void *left, const void *right)
{
    const struct granted_host *a = left;
    const struct granted_host *b = right;
    if (a->hash != b->hash)
        return a->hash < b->hash ? -1 : 1;
    if (a->secret != b->secret)
        return a->secret > b->secret ? -1 : 1;
    return (a->entry < b->entry) - (a->entry > b->entry);
}

/* `held` is sorted. NULL without memory. */
static struct grant_table *table_new(const struct agent *agent, struct held_secret *held,
                                     size_t count)
{
    size_t groups = 0;
    size_t hosts = 0;
    for (size_t i = 0; i < count; i++) {
        const struct credential *credential = held[i].credential;
        if (groups &&
            memcmp(credential->group, held[groups - 1].credential->group, GROUP_SIZE) == 0)
            continue;
        held[groups++] = held[i];
        hosts += credential->entry_count;
    }
    struct grant_table *table = calloc(1, sizeof *table + hosts * sizeof *table->hosts);
    if (!table)
        return NULL;
    atomic_init(&table->references, 1);
    compiled_retain(agent);
    table->agent = agent;
    for (size_t i = 0; i < groups; i++) {
        for (uint32_t k = 0; k < held[i].credential->entry_count; k++) {
            struct slice host = slice_of(held[i].credential->entries[k].pattern.host.name);
            table->hosts[table->count++] =
                (struct granted_host){slice_hash(host), held[i].position, k};
        }
    }
    qsort(table->hosts, table->count, sizeof *table->hosts, order_hosts);
    return table;
}

static bool add_grants(struct snapshot_edit *edit, const struct agent *agent,
                       enum snapshot_extent extent, struct error *error)
{
    const struct text_list *names = &agent->record->secrets;
    struct held_secret *held = calloc(names->count, sizeof *held);
    size_t count = 0;
    for (uint32_t i = 0; held && i < names->count; i++) {
        held[count] =
            (struct held_secret){snapshot_grant(edit->snapshot, agent, names->items[i]), i};
        count += held[count].credential && !held[count].credential->record->captured.agent;
    }
    if (held)
        qsort(held, count, sizeof *held, order_held);
    struct grant_table *table = held ? table_new(agent, held, count) : NULL;
    free(held);
    if (!table)
        return error_no_memory(error);
    file((struct filing){edit, false}, GRANTS_BY_AGENT, NO_SCOPE, slice_of(agent_name(agent)),
         table);
    table_release(table);
    return count == names->count || extent == SNAPSHOT_PART ||
           error_set(error, "the agent %s is granted a secret that does not exist",
                     agent_name(agent));
}

/* What was left to a name would pass to the next agent that is given it. */
static bool check_nothing_left(const struct snapshot *snapshot, struct slice name,
                               struct error *error)
{
    const struct index_entry *rule =
        index_first(&snapshot->indexes[RULES_BY_AGENT], name, SLICE(""));
    const struct compiled *secret = index_get(&snapshot->indexes[SECRETS_BY_HOLDER], name);
    if (rule)
        return error_set(error, "the rule %s is for an agent that does not exist",
                         compiled_record(rule->value)->name);
    /* A preset's login is held only within a run of that preset, by the run's agent. */
    return !secret || slice_starts_with(name, SLICE(LOGIN_HOLDER_PREFIX)) ||
           error_set(error, "the captured secret %s has no agent", compiled_record(secret)->name);
}

static bool settle_agent(struct snapshot_edit *edit, struct slice name, enum snapshot_extent extent,
                         struct error *error)
{
    const struct agent *agent = snapshot_agent(edit->snapshot, name);
    const struct grant_table *old = index_get(&edit->snapshot->indexes[GRANTS_BY_AGENT], name);
    if (old)
        file((struct filing){edit, true}, GRANTS_BY_AGENT, NO_SCOPE, name, old);
    if (!agent)
        return extent == SNAPSHOT_PART || check_nothing_left(edit->snapshot, name, error);
    return !agent->record->secrets.count || add_grants(edit, agent, extent, error);
}

static void mark_if_holder(void *context, const void *value)
{
    struct snapshot_edit *edit = context;
    const struct agent *agent = value;
    const struct text_list *held = &agent->record->secrets;
    for (size_t i = 0; i < held->count; i++) {
        if (bsearch(&held->items[i], edit->secrets.items, edit->secrets.count, sizeof(char *),
                    text_order)) {
            mark(edit, &edit->agents, agent_name(agent));
            return;
        }
    }
}

static bool settle_agents(struct snapshot_edit *edit, enum snapshot_extent extent,
                          struct error *error)
{
    text_list_sort(&edit->secrets);
    if (edit->secrets.count)
        index_each(&edit->snapshot->indexes[RECORD_AGENT], mark_if_holder, edit);
    text_list_sort(&edit->agents);
    for (size_t i = 0; i < edit->agents.count; i++) {
        const char *name = edit->agents.items[i];
        if (!(i && text_equal(name, edit->agents.items[i - 1])) &&
            !settle_agent(edit, slice_of(name), extent, error))
            return false;
    }
    return !edit->has_failed || error_no_memory(error);
}

/* Snapshots */

/* It takes `guarded`. `from` is NULL for an empty one. */
static struct snapshot *snapshot_copy(const struct snapshot *from, struct guard_set *guarded)
{
    struct snapshot *copy = calloc(1, sizeof *copy);
    if (!copy) {
        guard_set_release(&guarded);
        return NULL;
    }
    atomic_init(&copy->references, 1);
    copy->guarded = guarded;
    for (size_t i = 0; i < INDEX_COUNT; i++)
        copy->indexes[i] =
            from ? index_copy(&from->indexes[i]) : (struct index){&index_types[i], NULL};
    if (from) {
        copy->generation = from->generation;
        copy->overlay = from->overlay;
        copy->overlaid = from->overlaid;
        compiled_retain(copy->overlaid);
        memcpy(copy->features, from->features, sizeof copy->features);
        memcpy(copy->range_lengths, from->range_lengths, sizeof copy->range_lengths);
    }
    return copy;
}

struct snapshot_edit *snapshot_edit_begin(const struct snapshot *from,
                                          const struct overlay *overlay, struct error *error)
{
    struct snapshot_edit *edit = calloc(1, sizeof *edit);
    if (edit) {
        edit->guard_changes = BUFFER_UP_TO(SIZE_MAX / 2);
        edit->snapshot = snapshot_copy(from, guard_set_retain(from ? from->guarded : NULL));
    }
    if (edit && edit->snapshot) {
        edit->snapshot->overlay = overlay;
        return edit;
    }
    error_no_memory(error);
    free(edit);
    return NULL;
}

static const struct guard_change *guard_changes_of(const struct snapshot_edit *edit, size_t *count)
{
    *count = buffer_length(&edit->guard_changes) / sizeof(struct guard_change);
    return (const void *)buffer_view(&edit->guard_changes).data;
}

void snapshot_edit_free(struct snapshot_edit **edit)
{
    struct snapshot_edit *self = *edit;
    if (!self)
        return;
    size_t count = 0;
    const struct guard_change *changes = guard_changes_of(self, &count);
    for (size_t i = 0; i < count; i++)
        compiled_release(changes[i].record);
    buffer_release_public(&self->guard_changes);
    text_list_clear(&self->agents);
    text_list_clear(&self->secrets);
    snapshot_release(&self->snapshot);
    free(self);
    *edit = NULL;
}

struct snapshot *snapshot_edit_finish(struct snapshot_edit *edit, uint64_t generation,
                                      enum snapshot_extent extent, struct error *error)
{
    if (!apply_overlay(edit, error) || !settle_agents(edit, extent, error))
        return NULL;
    size_t count = 0;
    const struct guard_change *changes = guard_changes_of(edit, &count);
    struct snapshot *snapshot = edit->snapshot;
    struct guard_set *guarded = guard_set_apply(snapshot->guarded, changes, count);
    if (!guarded) {
        error_no_memory(error);
        return NULL;
    }
    guard_set_release(&snapshot->guarded);
    snapshot->guarded = guarded;
    snapshot->generation = generation;
    return snapshot_retain(snapshot);
}

size_t snapshot_unmerged(const struct snapshot *snapshot)
{
    return guard_set_unmerged(snapshot->guarded);
}

struct snapshot *snapshot_merge(const struct snapshot *snapshot)
{
    struct guard_set *merged = guard_set_merge(snapshot->guarded);
    return merged ? snapshot_copy(snapshot, merged) : NULL;
}

struct snapshot *snapshot_adopt(const struct snapshot *snapshot, const struct snapshot *merged)
{
    struct guard_set *adopted = guard_set_adopt(snapshot->guarded, merged->guarded);
    return adopted ? snapshot_copy(snapshot, adopted) : NULL;
}
