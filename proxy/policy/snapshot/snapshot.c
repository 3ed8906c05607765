#include "proxy/policy/snapshot/snapshot.h"

#include <stdio.h>
#include <stdlib.h>

#include "proxy/base/text.h"
#include "proxy/policy/eval/captures.h"
#include "proxy/policy/model/methods.h"
#include "proxy/policy/model/requirement.h"
#include "proxy/policy/snapshot/guarded.h"
#include "proxy/policy/snapshot/returns.h"
#include "proxy/policy/snapshot/tables.h"
#include "proxy/policy/snapshot/tokens.h"
#include "tokenizer/swap/placeholder.h"

/* Zeroed, and never NULL for a count of 0. */
static void *allocate(size_t count, size_t size, struct error *error)
{
    void *memory = calloc(count ? count : 1, size);
    if (!memory)
        error_set(error, "out of memory");
    return memory;
}

static bool read_records(struct snapshot *snapshot, struct store_txn *txn, struct error *error)
{
    snapshot->generation = store_generation(txn);
    return secret_records_load(txn, &snapshot->secret_records, error) &&
           agent_records_load(txn, &snapshot->agent_records, error) &&
           rule_records_load(txn, &snapshot->rule_records, error) &&
           capture_records_load(txn, &snapshot->capture_records, error);
}

static bool prepare_slots(struct credential *credential, struct error *error)
{
    const struct text_list *texts = &credential->record->slots;
    const char *const *names = (const char *const *)texts->items;
    size_t count = texts->count;
    if (!count) {
        names = kind_of(credential->record)->slots;
        while (names && names[count])
            count++;
    }
    if (!count) {
        credential->slots = slot_defaults(&credential->slot_count);
        return true;
    }
    const struct text_list *more = &credential->record->captured.endpoint_slots;
    credential->named_slots = allocate(count + more->count, sizeof(struct slot), error);
    if (!credential->named_slots)
        return false;
    credential->slots = credential->named_slots;
    credential->slot_count = count + more->count;
    for (size_t i = 0; i < credential->slot_count; i++) {
        const char *text = i < count ? names[i] : more->items[i - count];
        if (!slot_parse(slice_of(text), &credential->named_slots[i], error))
            return false;
    }
    return true;
}

static bool prepare_destinations(struct credential *credential, struct error *error)
{
    const struct text_list *hosts = &credential->record->hosts;
    const struct text_list *companions = &credential->record->companions;
    credential->entry_count = hosts->count + companions->count;
    credential->entries = allocate(credential->entry_count, sizeof(struct entry), error);
    if (!credential->entries)
        return false;
    for (size_t i = 0; i < credential->entry_count; i++) {
        struct entry *entry = &credential->entries[i];
        entry->is_companion = i >= hosts->count;
        const char *text =
            entry->is_companion ? companions->items[i - hosts->count] : hosts->items[i];
        entry->credential = credential;
        if (!pattern_parse(slice_of(text), PATTERN_SECRET, &entry->pattern, error))
            return false;
    }
    return methods_check(&credential->record->methods, error);
}

static bool prepare_credentials(struct snapshot *snapshot, const struct master_key *key,
                                struct error *error)
{
    const struct secret_records *records = &snapshot->secret_records;
    snapshot->credentials = allocate(records->count, sizeof(struct credential), error);
    if (!snapshot->credentials)
        return false;
    for (size_t i = 0; i < records->count; i++) {
        const struct secret_record *record = &records->items[i];
        struct credential *credential = &snapshot->credentials[i];
        credential->record = record;
        credential->placeholder = slice_of(record->placeholder);
        if (!placeholder_check(credential->placeholder, error) || !kind_check(record, error) ||
            !requirements_check(&record->require_json, error) ||
            !minting_list_parse(&credential->minting, &record->minting, error) ||
            !prepare_slots(credential, error) || !prepare_destinations(credential, error))
            return error_prefix(error, "the secret %s", record->record.name);
        if (!kind_key_open(&credential->key, record, 0, key, error) ||
            !old_keys_open(&credential->old, record, key, error))
            return false;
    }
    return true;
}

static bool prepare_agent(struct agent *agent, const struct master_key *key, struct error *error)
{
    const struct text_list *sources = &agent->record->sources;
    agent->sources = allocate(sources->count, sizeof(struct cidr), error);
    if (!agent->sources)
        return false;
    for (size_t i = 0; i < sources->count; i++) {
        if (!cidr_parse(slice_of(sources->items[i]), &agent->sources[i], error))
            return error_prefix(error, "the agent %s", agent_name(agent));
    }
    (void)snprintf(agent->key_name, sizeof agent->key_name, AGENT_KEY_PREFIX "%s",
                   agent_name(agent));
    agent->key = agent_record_open(agent->record, key, error);
    return agent->key != NULL;
}

static bool prepare_agents(struct snapshot *snapshot, const struct master_key *key,
                           struct error *error)
{
    const struct agent_records *records = &snapshot->agent_records;
    snapshot->agents = allocate(records->count, sizeof(struct agent), error);
    if (!snapshot->agents)
        return false;
    for (size_t i = 0; i < records->count; i++) {
        snapshot->agents[i].record = &records->items[i];
        if (snapshot->overlay &&
            text_equal(snapshot->overlay->agent, records->items[i].record.name))
            snapshot->agents[i].login_holder = snapshot->overlay->login_holder;
        if (!prepare_agent(&snapshot->agents[i], key, error))
            return false;
    }
    return true;
}

static bool add_rule(struct snapshot *snapshot, const struct rule_record *rule, struct error *error)
{
    struct pattern own;
    if (!rule_record_pattern(rule, &own, error))
        return false;
    snapshot->rules[snapshot->rule_count++] = (struct entry){.pattern = own, .rule = rule};
    size_t count = rule_record_implied(rule, &own, NULL);
    struct pattern *implied = count ? allocate(count, sizeof *implied, error) : NULL;
    if (!implied)
        return !count;
    rule_record_implied(rule, &own, implied);
    for (size_t i = 0; i < count; i++)
        snapshot->rules[snapshot->rule_count++] =
            (struct entry){implied[i], rule, .is_implied = true};
    free(implied);
    return true;
}

static bool prepare_rules(struct snapshot *snapshot, struct error *error)
{
    const struct rule_records *records = &snapshot->rule_records;
    size_t count = records->count;
    for (size_t i = 0; i < records->count; i++) {
        const struct rule_record *rule = &records->items[i];
        struct pattern own;
        if (!rule_record_pattern(rule, &own, error) || !methods_check(&rule->methods, error))
            return error_prefix(error, "the rule %s", rule->record.name);
        count += rule_record_implied(rule, &own, NULL);
    }
    snapshot->rules = allocate(count, sizeof(struct entry), error);
    bool prepared = snapshot->rules != NULL;
    for (size_t i = 0; prepared && i < records->count; i++)
        prepared = add_rule(snapshot, &records->items[i], error);
    return prepared;
}

static void destroy(struct snapshot *snapshot)
{
    guarded_release(snapshot);
    captures_release(snapshot);
    tables_release(snapshot);
    tokens_release(snapshot);
    for (size_t i = 0; snapshot->credentials && i < snapshot->secret_records.count; i++) {
        kind_key_release(&snapshot->credentials[i].key);
        old_keys_release(&snapshot->credentials[i].old);
        minting_list_release(&snapshot->credentials[i].minting);
        free(snapshot->credentials[i].entries);
        free(snapshot->credentials[i].named_slots);
    }
    for (size_t i = 0; snapshot->agents && i < snapshot->agent_records.count; i++) {
        secret_free(&snapshot->agents[i].key);
        free(snapshot->agents[i].sources);
    }
    free(snapshot->credentials);
    free(snapshot->agents);
    free(snapshot->rules);
    secret_records_release(&snapshot->secret_records);
    agent_records_release(&snapshot->agent_records);
    rule_records_release(&snapshot->rule_records);
    free(snapshot);
}

/* With its records alone. */
static struct snapshot *start(struct store_txn *txn, const struct overlay *overlay,
                              struct error *error)
{
    struct snapshot *snapshot = allocate(1, sizeof *snapshot, error);
    if (!snapshot)
        return NULL;
    atomic_init(&snapshot->references, 1);
    snapshot->overlay = overlay;
    if (read_records(snapshot, txn, error) && overlay_apply(snapshot, error))
        return snapshot;
    destroy(snapshot);
    return NULL;
}

static struct snapshot *complete(struct snapshot *snapshot, const struct master_key *key,
                                 struct error *error)
{
    if (!snapshot)
        return NULL;
    if (prepare_credentials(snapshot, key, error) && prepare_agents(snapshot, key, error) &&
        prepare_rules(snapshot, error) && tables_build(snapshot, error) &&
        captures_build(snapshot, error) && tokens_load(snapshot, key, error) &&
        returns_build(snapshot, error) && guarded_build(snapshot, error))
        return snapshot;
    destroy(snapshot);
    return NULL;
}

struct snapshot *snapshot_load(const struct home *home, struct error *error)
{
    return snapshot_load_with(home, NULL, error);
}

struct snapshot *snapshot_load_with(const struct home *home, const struct overlay *overlay,
                                    struct error *error)
{
    struct store_txn *txn = store_begin(home_store(home), STORE_READ, error);
    struct snapshot *snapshot = txn ? start(txn, overlay, error) : NULL;
    store_abort(&txn);
    return complete(snapshot, home_master_key(home), error);
}

struct snapshot *snapshot_preview(struct store_txn *txn, const struct master_key *key,
                                  struct error *error)
{
    return complete(start(txn, NULL, error), key, error);
}

struct snapshot *snapshot_retain(struct snapshot *snapshot)
{
    atomic_fetch_add_explicit(&snapshot->references, 1, memory_order_relaxed);
    return snapshot;
}

void snapshot_release(struct snapshot **snapshot)
{
    if (*snapshot &&
        atomic_fetch_sub_explicit(&(*snapshot)->references, 1, memory_order_acq_rel) == 1)
        destroy(*snapshot);
    *snapshot = NULL;
}

bool snapshot_is_shared(const struct snapshot *snapshot)
{
    return atomic_load(&snapshot->references) > 1;
}

uint64_t snapshot_generation(const struct snapshot *snapshot)
{
    return snapshot->generation;
}

const struct matcher *snapshot_matcher(const struct snapshot *snapshot)
{
    return snapshot->matcher;
}

const struct matcher *snapshot_short_matcher(const struct snapshot *snapshot)
{
    return snapshot->short_matcher;
}

const struct agent *snapshot_agent(const struct snapshot *snapshot, struct slice name)
{
    return index_get(&snapshot->agents_by_name, NULL, name);
}

const struct secret_record *snapshot_secret(const struct snapshot *snapshot, struct slice name)
{
    const struct credential *credential = index_get(&snapshot->credentials_by_name, NULL, name);
    return credential ? credential->record : NULL;
}

const struct secret *snapshot_secret_value(const struct snapshot *snapshot, struct slice name)
{
    const struct credential *credential = index_get(&snapshot->credentials_by_name, NULL, name);
    return credential && credential->key.kind == &static_kind ? credential->key.parts[0] : NULL;
}

const struct secret_records *snapshot_secrets(const struct snapshot *snapshot)
{
    return &snapshot->secret_records;
}

const struct rule_records *snapshot_rules(const struct snapshot *snapshot)
{
    return &snapshot->rule_records;
}

const struct agent_record *agent_record_of(const struct agent *agent)
{
    return agent->record;
}

const char *agent_name(const struct agent *agent)
{
    return agent->record->record.name;
}

const struct secret *agent_key(const struct agent *agent)
{
    return agent->key;
}

const char *agent_login_holder(const struct agent *agent)
{
    return agent->login_holder;
}
