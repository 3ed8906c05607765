#include "proxy/policy/snapshot/compiled.h"

#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "proxy/base/text.h"
#include "proxy/policy/model/action.h"
#include "proxy/policy/model/kind.h"
#include "proxy/policy/model/methods.h"
#include "proxy/policy/model/rate.h"
#include "proxy/policy/model/requirement.h"
#include "tokenizer/shape/shape.h"
#include "tokenizer/swap/placeholder.h"

#define RECORD_FOLLOWS(type) (offsetof(type, own) == sizeof(struct compiled))
_Static_assert(RECORD_FOLLOWS(struct credential) && RECORD_FOLLOWS(struct agent) &&
                   RECORD_FOLLOWS(struct rule) && RECORD_FOLLOWS(struct capture),
               "a record and its compiled form lead to each other");

struct guarded_adder {
    struct compiled *compiled;
    bool has_failed;
};

static void add_guarded(void *context, const struct matcher_entry *entry)
{
    struct guarded_adder *adder = context;
    struct compiled *compiled = adder->compiled;
    struct matcher_entry *all =
        reallocarray(compiled->guarded, compiled->guarded_count + 1, sizeof *all);
    adder->has_failed |= !all;
    if (!all)
        return;
    compiled->guarded = all;
    struct matcher_entry *added = &all[compiled->guarded_count++];
    *added = *entry;
    added->value = secret_retain(entry->value);
    added->owner = compiled;
    compiled->has_short_part |= shape_has_short_part(entry->value);
}

/* Secrets */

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
    credential->named_slots = allocate_zeroed(count + more->count, sizeof(struct slot), error);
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
    credential->entries = allocate_zeroed(credential->entry_count, sizeof(struct entry), error);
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

static void hash_text(crypto_generichash_state *state, const char *text)
{
    text = text ? text : "";
    crypto_generichash_update(state, (const unsigned char *)text, strlen(text) + 1);
}

static void find_group(struct credential *credential)
{
    const struct secret_record *secret = credential->record;
    const struct text_list *const lists[] = {&secret->hosts, &secret->companions, &secret->slots,
                                             &secret->methods, &secret->minting};
    const bool switches[] = {secret->allow_private, secret->mask_leaks, secret->allow_foreign,
                             secret->paused};
    crypto_generichash_state state;
    crypto_generichash_init(&state, NULL, 0, GROUP_SIZE);
    crypto_generichash_update(&state, (const unsigned char *)switches, sizeof switches);
    hash_text(&state, credential->key.kind->name);
    hash_text(&state, secret->preset);
    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        crypto_generichash_update(&state, (const unsigned char *)&lists[i]->count, sizeof(size_t));
        for (size_t k = 0; k < lists[i]->count; k++)
            hash_text(&state, lists[i]->items[k]);
    }
    crypto_generichash_final(&state, credential->group, GROUP_SIZE);
}

static void find_token_endpoint(struct credential *credential)
{
    const struct kind *kind = credential->key.kind;
    const char *url = kind->sdk_token_url ? kind->sdk_token_url(credential->key.options) : NULL;
    struct slice authority;
    struct slice target;
    if (url && url_parse(slice_of(url), &credential->token_endpoint, &authority, &target))
        credential->token_path = slice_cut(&target, '?');
}

static bool compile_secret(struct credential *credential, struct error *error)
{
    const struct secret_record *record = credential->record = &credential->own;
    struct guarded_adder adder = {.compiled = &credential->base};
    credential->placeholder = slice_of(record->placeholder);
    if (record->captured.agent && !record->hosts.count)
        return error_set(error, "it was captured, but has no endpoint");
    if (!placeholder_check(credential->placeholder, error) || !kind_check(record, error) ||
        !requirements_check(&record->require_json, error) ||
        !action_globs_check_form(&record->actions, error) ||
        !token_budget_parse(record->token_budget, &(struct rate){0}, error) ||
        !minting_list_parse(&credential->minting, &record->minting, error) ||
        !prepare_slots(credential, error) || !prepare_destinations(credential, error) ||
        !secret_record_each_guarded(record, add_guarded, &adder, error) ||
        !kind_key_read(&credential->key, record, record->value, error))
        return false;
    find_group(credential);
    find_token_endpoint(credential);
    return !adder.has_failed || error_no_memory(error);
}

/* Agents */

static bool compile_agent(struct agent *agent, struct error *error)
{
    const struct agent_record *record = agent->record = &agent->own;
    size_t name_size = sizeof AGENT_KEY_PREFIX + strlen(record->record.name);
    agent->key_name = allocate_zeroed(name_size, 1, error);
    agent->sources = allocate_zeroed(record->sources.count, sizeof *agent->sources, error);
    agent->granted = allocate_zeroed(record->secrets.count, sizeof(char *), error);
    if (!agent->key_name || !agent->sources || !agent->granted ||
        !agent_record_check(record, error))
        return false;
    for (size_t i = 0; i < record->sources.count; i++) {
        if (!cidr_parse(slice_of(record->sources.items[i]), &agent->sources[i], error))
            return false;
    }
    for (size_t i = 0; i < record->secrets.count; i++)
        agent->granted[i] = record->secrets.items[i];
    qsort(agent->granted, record->secrets.count, sizeof(char *), text_order);

    (void)snprintf(agent->key_name, name_size, AGENT_KEY_PREFIX "%s", record->record.name);
    struct guarded_adder adder = {.compiled = &agent->base};
    add_guarded(&adder,
                &(struct matcher_entry){agent->key_name, record->key, .source = VALUE_ISSUED});
    return !adder.has_failed || error_no_memory(error);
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
    return agent->record->key;
}

bool agent_holds(const struct agent *agent, const struct secret_record *secret)
{
    const char *holder = secret->captured.agent;
    if (holder)
        return text_equal(holder, agent_name(agent)) || text_equal(holder, agent->login_holder);
    size_t count = agent->record->secrets.count;
    return count &&
           bsearch(&secret->record.name, agent->granted, count, sizeof(char *), text_order);
}

bool agent_may_come_from(const struct agent *agent, const struct ip *ip)
{
    if (!ip)
        return true;
    for (size_t i = 0; i < agent->record->sources.count; i++) {
        if (cidr_contains(&agent->sources[i], ip))
            return true;
    }
    return !agent->record->sources.count;
}

/* Rules and captures */

static bool compile_rule(struct rule *rule, struct error *error)
{
    const struct rule_record *record = &rule->own;
    struct pattern own;
    if (!rule_record_pattern(record, &own, error) || !methods_check(&record->methods, error))
        return false;
    size_t count = rule_record_implied(record, &own, NULL);
    struct pattern *implied = allocate_zeroed(count, sizeof *implied, error);
    rule->entries = implied ? allocate_zeroed(1 + count, sizeof *rule->entries, error) : NULL;
    if (rule->entries) {
        rule_record_implied(record, &own, implied);
        rule->entries[rule->entry_count++] = (struct entry){.pattern = own, .rule = record};
        for (size_t i = 0; i < count; i++)
            rule->entries[rule->entry_count++] =
                (struct entry){implied[i], record, .is_implied = true};
    }
    free(implied);
    return rule->entries != NULL;
}

static bool compile_capture(struct capture *capture, struct error *error)
{
    if (!capture_record_check(&capture->own, error) ||
        !capture_parse_pattern(capture->own.pattern, &capture->pattern, error))
        return false;
    /* An agent must not get the tokens by asking an https:// endpoint over plain HTTP. */
    capture->pattern.has_scheme &= capture->pattern.scheme == SCHEME_HTTP;
    return true;
}

/* All four */

struct compiled *compiled_new(const struct record_type *type)
{
    static const size_t sizes[] = {
        [RECORD_SECRET] = sizeof(struct credential),
        [RECORD_AGENT] = sizeof(struct agent),
        [RECORD_RULE] = sizeof(struct rule),
        [RECORD_CAPTURE] = sizeof(struct capture),
    };
    struct compiled *compiled = calloc(1, sizes[type->id]);
    if (compiled) {
        atomic_init(&compiled->references, 1);
        compiled->type = type;
    }
    return compiled;
}

bool compile(struct compiled *compiled, struct error *error)
{
    enum record_type_id id = compiled->type->id;
    bool is_compiled = id == RECORD_SECRET  ? compile_secret((struct credential *)compiled, error)
                       : id == RECORD_AGENT ? compile_agent((struct agent *)compiled, error)
                       : id == RECORD_RULE  ? compile_rule((struct rule *)compiled, error)
                                            : compile_capture((struct capture *)compiled, error);
    return is_compiled ||
           error_prefix(error, "the %s %s", compiled->type->noun, compiled_record(compiled)->name);
}

struct record *compiled_record(const struct compiled *compiled)
{
    return (struct record *)(compiled + 1);
}

const struct compiled *compiled_of(const struct record *record)
{
    return (const struct compiled *)record - 1;
}

void compiled_retain(const void *compiled)
{
    if (compiled)
        atomic_fetch_add_explicit(&((struct compiled *)compiled)->references, 1,
                                  memory_order_relaxed);
}

void compiled_release(const void *compiled)
{
    struct compiled *self = (struct compiled *)compiled;
    if (!self || atomic_fetch_sub_explicit(&self->references, 1, memory_order_acq_rel) > 1)
        return;
    if (self->type->id == RECORD_SECRET) {
        struct credential *credential = (struct credential *)self;
        kind_key_release(&credential->key);
        minting_list_release(&credential->minting);
        free(credential->entries);
        free(credential->named_slots);
    } else if (self->type->id == RECORD_AGENT) {
        struct agent *agent = (struct agent *)self;
        free(agent->key_name);
        free(agent->sources);
        free(agent->granted);
    } else if (self->type->id == RECORD_RULE) {
        free(((struct rule *)self)->entries);
    }
    for (size_t i = 0; i < self->guarded_count; i++)
        secret_free(&(struct secret *){(struct secret *)self->guarded[i].value});
    free(self->guarded);
    record_release(self->type, compiled_record(self));
    free(self);
}
