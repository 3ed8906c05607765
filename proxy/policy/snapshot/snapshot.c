#include "proxy/policy/snapshot/internal.h"

#include <stdlib.h>
#include <string.h>

#include "proxy/base/text.h"
#include "tokenizer/swap/placeholder.h"

#define NO_SCOPE SLICE("")

struct snapshot *snapshot_retain(struct snapshot *snapshot)
{
    atomic_fetch_add_explicit(&snapshot->references, 1, memory_order_relaxed);
    return snapshot;
}

void snapshot_release(struct snapshot **snapshot)
{
    struct snapshot *self = *snapshot;
    *snapshot = NULL;
    if (!self || atomic_fetch_sub_explicit(&self->references, 1, memory_order_acq_rel) > 1)
        return;
    for (size_t i = 0; i < INDEX_COUNT; i++)
        index_release(&self->indexes[i]);
    guard_set_release(&self->guarded);
    compiled_release(self->overlaid);
    free(self);
}

bool snapshot_is_shared(const struct snapshot *snapshot)
{
    return atomic_load(&snapshot->references) > 1;
}

uint64_t snapshot_generation(const struct snapshot *snapshot)
{
    return snapshot->generation;
}

const struct overlay *snapshot_overlay(const struct snapshot *snapshot)
{
    return snapshot->overlay;
}

bool snapshot_has(const struct snapshot *snapshot, enum snapshot_feature feature)
{
    return snapshot->features[feature] > 0;
}

const struct matcher *snapshot_matcher(const struct snapshot *snapshot)
{
    return guard_set_matcher(snapshot->guarded, MATCHER_SHARED);
}

const struct matcher *snapshot_short_matcher(const struct snapshot *snapshot)
{
    return guard_set_matcher(snapshot->guarded, MATCHER_SHORT);
}

struct scan_rules guarded_in_records(const struct snapshot *snapshot)
{
    return (struct scan_rules){.shared = snapshot_matcher(snapshot),
                               .own = snapshot_short_matcher(snapshot),
                               .guards_issued = true,
                               .credentials = CREDENTIALS_REFUSED};
}

/* By name */

const struct agent *snapshot_agent(const struct snapshot *snapshot, struct slice name)
{
    return index_get(&snapshot->indexes[RECORD_AGENT], name);
}

const struct credential *snapshot_credential(const struct snapshot *snapshot, struct slice name)
{
    return index_get(&snapshot->indexes[RECORD_SECRET], name);
}

const struct secret_record *snapshot_secret(const struct snapshot *snapshot, struct slice name)
{
    const struct credential *credential = snapshot_credential(snapshot, name);
    return credential ? credential->record : NULL;
}

const struct secret *snapshot_secret_value(const struct snapshot *snapshot, struct slice name)
{
    const struct credential *credential = snapshot_credential(snapshot, name);
    return credential && credential->key.kind == &static_kind ? credential->key.parts[0] : NULL;
}

const struct credential *snapshot_grant(const struct snapshot *snapshot, const struct agent *agent,
                                        const char *name)
{
    const struct credential *credential = snapshot_credential(snapshot, slice_of(name));
    return credential && agent_holds(agent, credential->record) ? credential : NULL;
}

struct secret_walk {
    void (*visit)(void *context, const struct secret_record *secret);
    void *context;
};

static void visit_secret(void *context, const void *credential)
{
    const struct secret_walk *walk = context;
    walk->visit(walk->context, ((const struct credential *)credential)->record);
}

void snapshot_each_secret(const struct snapshot *snapshot,
                          void (*visit)(void *context, const struct secret_record *secret),
                          void *context)
{
    index_each(&snapshot->indexes[RECORD_SECRET], visit_secret,
               &(struct secret_walk){visit, context});
}

void snapshot_each_rule(const struct snapshot *snapshot, const struct agent *agent,
                        void (*visit)(void *context, const struct rule_record *rule), void *context)
{
    const struct index *index = &snapshot->indexes[RULES_BY_AGENT];
    const struct index_entry *own = index_first(index, slice_of(agent_name(agent)), SLICE(""));
    const struct index_entry *common = index_first(index, NO_SCOPE, SLICE(""));
    while (own || common) {
        const struct index_entry **older =
            !common || (own && index->type->order(own->value, common->value) < 0) ? &own : &common;
        visit(context, &((const struct rule *)(*older)->value)->own);
        *older = index_next(index, *older);
    }
}

/* By destination */

struct entry_walk {
    const struct destination *destination;
    entry_visitor *visit;
    void *context;
};

static void visit_if_covers(const struct entry_walk *walk, const struct entry *entry)
{
    const struct pattern *pattern = &entry->pattern;
    const struct destination *destination = walk->destination;
    struct destination any;
    if (!destination->port) {
        any = (struct destination){pattern->has_scheme ? pattern->scheme : SCHEME_HTTPS,
                                   destination->host, pattern->port};
        any.port = any.port ? any.port : scheme_default_port(any.scheme);
        destination = &any;
    }
    if (pattern_covers(pattern, destination))
        walk->visit(walk->context, entry);
}

static void visit_rules(const struct snapshot *snapshot, struct slice scope, struct slice host,
                        const struct entry_walk *walk)
{
    INDEX_FOREACH (found, &snapshot->indexes[RULES_BY_HOST], scope, host)
        visit_if_covers(walk, found->value);
}

static void visit_grants(const struct snapshot *snapshot, const struct grant_table *table,
                         struct slice host, const struct entry_walk *walk)
{
    uint32_t hash = slice_hash(host);
    size_t low = 0;
    for (size_t high = table->count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (table->hosts[middle].hash < hash)
            low = middle + 1;
        else
            high = middle;
    }
    for (; low < table->count && table->hosts[low].hash == hash; low++) {
        const struct granted_host *granted = &table->hosts[low];
        const char *name = table->agent->record->secrets.items[granted->secret];
        const struct entry *entry =
            &snapshot_credential(snapshot, slice_of(name))->entries[granted->entry];
        if (slice_equal(slice_of(entry->pattern.host.name), host))
            visit_if_covers(walk, entry);
    }
}

void snapshot_visit_entries(const struct snapshot *snapshot, const struct agent *agent,
                            const struct destination *destination, entry_visitor *visit,
                            void *context)
{
    const struct entry_walk walk = {destination, visit, context};
    struct slice scope = slice_of(agent_name(agent));
    const struct grant_table *grants = index_get(&snapshot->indexes[GRANTS_BY_AGENT], scope);
    bool has_rules = index_first(&snapshot->indexes[RULES_BY_AGENT], scope, SLICE(""));
    for (struct slice host = slice_of(destination->host.name);; slice_cut(&host, '.')) {
        if (has_rules)
            visit_rules(snapshot, scope, host, &walk);
        if (grants)
            visit_grants(snapshot, grants, host, &walk);
        visit_rules(snapshot, NO_SCOPE, host, &walk);
        if (!host.length)
            return;
    }
}

/* The secrets of one capture have the same destinations and slots. */
void snapshot_visit_captured(const struct snapshot *snapshot, const struct agent *agent,
                             const struct destination *destination, entry_visitor *visit,
                             void *context)
{
    const char *const holders[] = {agent_name(agent), agent->login_holder};
    for (size_t i = 0; i < COUNT_OF(holders) && holders[i]; i++) {
        const char *visited = NULL;
        INDEX_FOREACH (found, &snapshot->indexes[SECRETS_BY_HOLDER], NO_SCOPE,
                       slice_of(holders[i])) {
            const struct credential *credential = found->value;
            if (visited && text_equal(credential->record->captured.capture, visited))
                continue;
            visited = credential->record->captured.capture;
            for (size_t k = 0; k < credential->entry_count; k++) {
                if (pattern_covers(&credential->entries[k].pattern, destination))
                    visit(context, &credential->entries[k]);
            }
        }
    }
}

const struct capture *snapshot_next_capture(const struct snapshot *snapshot,
                                            const struct agent *agent, const struct host *host,
                                            const struct index_entry **after)
{
    const struct index *index = &snapshot->indexes[CAPTURES_BY_HOST];
    const char *const scopes[] = {agent_name(agent), agent->login_holder, ""};
    const struct index_entry *last = *after;
    *after = last ? index_next(index, last) : NULL;
    /* At the end of one scope, it goes on with those that come after. */
    for (size_t i = 0; index->root && !*after && i < COUNT_OF(scopes); i++) {
        if (scopes[i] && !last)
            *after = index_first(index, slice_of(scopes[i]), slice_of(host->name));
        else if (scopes[i] && slice_equal(last->scope, slice_of(scopes[i])))
            last = NULL;
    }
    return *after ? (*after)->value : NULL;
}

static const void *step(const struct index *index, struct slice key,
                        const struct index_entry **after)
{
    *after = *after ? index_next(index, *after) : index_first(index, NO_SCOPE, key);
    return *after ? (*after)->value : NULL;
}

const struct credential *snapshot_next_minter(const struct snapshot *snapshot,
                                              const struct agent *agent, const struct host *host,
                                              const struct index_entry **after)
{
    for (;;) {
        const struct credential *found =
            step(&snapshot->indexes[SECRETS_BY_TOKEN_HOST], slice_of(host->name), after);
        if (!found || agent_holds(agent, found->record))
            return found;
    }
}

const struct secret_record *snapshot_next_return(const struct snapshot *snapshot, struct slice host,
                                                 const struct index_entry **after,
                                                 const char **note)
{
    const struct credential *found = step(&snapshot->indexes[SECRETS_BY_RETURN], host, after);
    *note = found ? (*after)->key.data : NULL;
    return found ? found->record : NULL;
}

/* By what a request holds */

const struct credential *snapshot_next_placeholder(const struct snapshot *snapshot,
                                                   struct slice *rest)
{
    for (size_t end = PLACEHOLDER_LENGTH_MIN; end <= rest->length; end++) {
        struct slice tail = {rest->data + end - PLACEHOLDER_LENGTH_MIN, PLACEHOLDER_LENGTH_MIN};
        INDEX_FOREACH (found, &snapshot->indexes[SECRETS_BY_TAIL], NO_SCOPE, tail) {
            const struct credential *credential = found->value;
            if (placeholder_length_at_end(slice_take(*rest, end), credential->placeholder)) {
                *rest = slice_drop(*rest, end);
                return credential;
            }
        }
    }
    return NULL;
}

bool snapshot_has_header_slot(const struct snapshot *snapshot, struct slice name)
{
    return index_get(&snapshot->indexes[SECRETS_BY_HEADER_SLOT], name) != NULL;
}

static const struct agent *find_by_source(const struct snapshot *snapshot, struct slice scope,
                                          struct source source, const struct agent *but)
{
    const struct index *index = &snapshot->indexes[AGENTS_BY_SOURCE];
    for (unsigned bits = CIDR_BITS + 1; index->root && bits--;) {
        if (!snapshot->range_lengths[bits])
            continue;
        const struct cidr range = cidr_widen(source.ip, bits);
        const struct slice key = {(const char *)&range, sizeof range};
        INDEX_FOREACH (found, index, scope, key) {
            const struct agent *agent = found->value;
            if (agent != but && !record_is_expired(agent->record->expires_ms, source.now_ms))
                return agent;
        }
    }
    return NULL;
}

/* No change lets two of them share an address. Should they all the same, it names neither. */
const struct agent *snapshot_keyless_agent(const struct snapshot *snapshot, struct source source)
{
    const struct agent *agent = find_by_source(snapshot, SCOPE_KEYLESS, source, NULL);
    return agent && !find_by_source(snapshot, SCOPE_KEYLESS, source, agent) ? agent : NULL;
}

const struct agent *snapshot_agent_from(const struct snapshot *snapshot, struct source source,
                                        const struct agent *but)
{
    const struct agent *keyless = find_by_source(snapshot, SCOPE_KEYLESS, source, but);
    return keyless ? keyless : find_by_source(snapshot, NO_SCOPE, source, but);
}

const struct agent *snapshot_issued_agent_at(const struct snapshot *snapshot, struct source source,
                                             const struct agent *but)
{
    return find_by_source(snapshot, SCOPE_ISSUED, source, but);
}
