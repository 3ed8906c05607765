#include <stdlib.h>
#include <string.h>

#include "proxy/policy/snapshot/tables.h"
#include "tokenizer/swap/placeholder.h"

/*
 * Secrets that differ only in name, value, expiry and limits are of one group. Among those of a
 * group that an agent holds, the longest-lived stands for all in the index of hosts, so that a
 * thousand keys for one API cost a request no more than one does.
 */
struct groups {
    size_t *of_credential;
    const struct credential **standing; /* by group, for the agent at hand */
};

static int compare_lists(const struct text_list *a, const struct text_list *b)
{
    int order = (a->count > b->count) - (a->count < b->count);
    for (size_t i = 0; !order && i < a->count; i++)
        order = strcmp(a->items[i], b->items[i]);
    return order;
}

static int switches_of(const struct secret_record *secret)
{
    return secret->allow_private | secret->mask_leaks << 1 | secret->allow_foreign << 2 |
           secret->paused << 3;
}

static int compare_groups(const void *left, const void *right)
{
    const struct secret_record *a = (*(const struct credential *const *)left)->record;
    const struct secret_record *b = (*(const struct credential *const *)right)->record;
    int order = compare_lists(&a->hosts, &b->hosts);
    order = order ? order : strcmp(kind_of(a)->name, kind_of(b)->name);
    order = order ? order : compare_lists(&a->companions, &b->companions);
    order = order ? order : compare_lists(&a->slots, &b->slots);
    order = order ? order : compare_lists(&a->methods, &b->methods);
    order = order ? order : compare_lists(&a->minting, &b->minting);
    order = order ? order : slice_compare(slice_of(a->preset), slice_of(b->preset));
    return order ? order : switches_of(a) - switches_of(b);
}

static bool sort_into_groups(const struct snapshot *snapshot, struct groups *groups)
{
    size_t count = snapshot->secret_records.count;
    groups->of_credential = calloc(count + 1, sizeof(size_t));
    groups->standing = calloc(count + 1, sizeof(const struct credential *));
    if (!groups->of_credential || !groups->standing)
        return false;

    const struct credential **sorted = groups->standing;
    for (size_t i = 0; i < count; i++)
        sorted[i] = &snapshot->credentials[i];
    qsort(sorted, count, sizeof(const struct credential *), compare_groups);
    for (size_t i = 0, group = 0; i < count; i++) {
        group += i && compare_groups(&sorted[i - 1], &sorted[i]) != 0;
        groups->of_credential[sorted[i] - snapshot->credentials] = group;
    }
    memset(sorted, 0, count * sizeof(const struct credential *));
    return true;
}

static bool out_of_memory(struct error *error)
{
    return error_set(error, "out of memory");
}

static bool add_entry(struct snapshot *snapshot, const struct agent *agent,
                      const struct entry *entry)
{
    return index_add(&snapshot->entries_by_host, agent, slice_of(entry->pattern.host.name), entry);
}

static bool add_credential(struct snapshot *snapshot, const struct credential *credential)
{
    for (size_t i = 0; i < credential->slot_count; i++) {
        const struct slot *slot = &credential->slots[i];
        snapshot->has_target_slots |= slot->kind == SLOT_QUERY || slot->kind == SLOT_PATH;
        if (credential->named_slots && slot->kind == SLOT_HEADER &&
            !index_get(&snapshot->header_slots, NULL, slot->name) &&
            !index_add(&snapshot->header_slots, NULL, slot->name, slot))
            return false;
    }
    snapshot->has_requirements |= credential->record->require_json.count > 0;
    snapshot->has_unasked_joins |= credential->key.kind->joins_unasked;
    struct slice name = slice_of(credential->record->record.name);
    struct slice tail = slice_drop(credential->placeholder,
                                   credential->placeholder.length - PLACEHOLDER_LENGTH_MIN);
    return index_add(&snapshot->credentials_by_name, NULL, name, credential) &&
           index_add(&snapshot->credentials_by_tail, NULL, tail, credential);
}

static bool outlives(const struct credential *a, const struct credential *b)
{
    return b->record->expires_ms &&
           !record_is_expired(a->record->expires_ms, b->record->expires_ms);
}

static const struct credential **standing_for(const struct snapshot *snapshot,
                                              struct groups *groups,
                                              const struct credential *credential)
{
    return &groups->standing[groups->of_credential[credential - snapshot->credentials]];
}

static bool add_grants(struct snapshot *snapshot, const struct agent *agent, struct groups *groups,
                       struct error *error)
{
    const struct text_list *names = &agent->record->secrets;
    for (size_t i = 0; i < names->count; i++) {
        struct slice name = slice_of(names->items[i]);
        const struct credential *granted = index_get(&snapshot->credentials_by_name, NULL, name);
        if (!granted)
            return error_set(error, "the agent %s is granted a secret that does not exist",
                             agent_name(agent));
        if (!index_add(&snapshot->credentials_by_name, agent, name, granted))
            return out_of_memory(error);
        const struct credential **standing = standing_for(snapshot, groups, granted);
        if (!*standing || outlives(granted, *standing))
            *standing = granted;
    }
    return true;
}

static bool add_destinations(struct snapshot *snapshot, const struct agent *agent,
                             struct groups *groups)
{
    const struct text_list *names = &agent->record->secrets;
    for (size_t i = 0; i < names->count; i++) {
        const struct credential **standing =
            standing_for(snapshot, groups, tables_grant(snapshot, agent, names->items[i]));
        for (size_t k = 0; *standing && k < (*standing)->entry_count; k++) {
            if (!add_entry(snapshot, agent, &(*standing)->entries[k]))
                return false;
        }
        *standing = NULL;
    }
    return true;
}

static bool add_agents(struct snapshot *snapshot, struct groups *groups, struct error *error)
{
    if (!sort_into_groups(snapshot, groups))
        return out_of_memory(error);
    for (size_t i = 0; i < snapshot->agent_records.count; i++) {
        const struct agent *agent = &snapshot->agents[i];
        if (!add_grants(snapshot, agent, groups, error))
            return false;
        if (!add_destinations(snapshot, agent, groups) ||
            !index_add(&snapshot->agents_by_name, NULL, slice_of(agent_name(agent)), agent))
            return out_of_memory(error);
    }
    return true;
}

/* From the newest, so that a look-up meets the oldest first. */
static bool add_rules(struct snapshot *snapshot, struct error *error)
{
    for (size_t i = snapshot->rule_count; i--;) {
        const struct rule_record *rule = snapshot->rules[i].rule;
        const struct agent *agent = snapshot_agent(snapshot, slice_of(rule->agent));
        if (rule->agent && !agent)
            return error_set(error, "the rule %s is for an agent that does not exist",
                             rule->record.name);
        snapshot->has_requirements |= rule->require_json.count > 0;
        if (!add_entry(snapshot, agent, &snapshot->rules[i]))
            return out_of_memory(error);
    }
    return true;
}

/* A range comes before those within it. */
static int compare_ranges(const void *left, const void *right)
{
    const struct cidr *a = &((const struct keyless_range *)left)->range;
    const struct cidr *b = &((const struct keyless_range *)right)->range;
    int order = memcmp(a->first.bytes, b->first.bytes, sizeof a->first.bytes);
    return order ? order : (int)a->bits - (int)b->bits;
}

static bool drop_nested_ranges(struct snapshot *snapshot, struct error *error)
{
    struct keyless_range *ranges = snapshot->keyless;
    size_t kept = 0;
    for (size_t i = 0; i < snapshot->keyless_count; i++) {
        if (!kept || !cidr_overlaps(&ranges[kept - 1].range, &ranges[i].range))
            ranges[kept++] = ranges[i];
        else if (ranges[kept - 1].agent != ranges[i].agent)
            return error_set(error, "the keyless agents %s and %s share an address",
                             agent_name(ranges[kept - 1].agent), agent_name(ranges[i].agent));
    }
    snapshot->keyless_count = kept;
    return true;
}

static bool add_keyless_ranges(struct snapshot *snapshot, struct error *error)
{
    size_t most = 1;
    for (size_t i = 0; i < snapshot->agent_records.count; i++)
        most += snapshot->agent_records.items[i].sources.count;
    snapshot->keyless = calloc(most, sizeof *snapshot->keyless);
    if (!snapshot->keyless)
        return out_of_memory(error);

    for (size_t i = 0; i < snapshot->agent_records.count; i++) {
        const struct agent *agent = &snapshot->agents[i];
        for (size_t k = 0; agent->record->keyless && k < agent->record->sources.count; k++)
            snapshot->keyless[snapshot->keyless_count++] =
                (struct keyless_range){agent->sources[k], agent};
    }
    qsort(snapshot->keyless, snapshot->keyless_count, sizeof *snapshot->keyless, compare_ranges);
    return drop_nested_ranges(snapshot, error);
}

bool tables_build(struct snapshot *snapshot, struct error *error)
{
    snapshot->header_slots.ignore_case = true;
    for (size_t i = 0; i < snapshot->secret_records.count; i++) {
        if (!add_credential(snapshot, &snapshot->credentials[i]))
            return out_of_memory(error);
    }
    struct groups groups = {0};
    bool added = add_agents(snapshot, &groups, error);
    free(groups.of_credential);
    free(groups.standing);
    return added && add_rules(snapshot, error) && add_keyless_ranges(snapshot, error);
}

void tables_release(struct snapshot *snapshot)
{
    index_release(&snapshot->agents_by_name);
    index_release(&snapshot->credentials_by_name);
    index_release(&snapshot->credentials_by_tail);
    index_release(&snapshot->entries_by_host);
    index_release(&snapshot->header_slots);
    index_release(&snapshot->returns_by_host);
    free(snapshot->keyless);
}
