#include "proxy/policy/snapshot/tables.h"

#include <string.h>

#include "tokenizer/swap/placeholder.h"

static bool covers(const struct pattern *pattern, const struct destination *destination)
{
    if (destination->port)
        return pattern_covers(pattern, destination);
    struct destination own = {pattern->has_scheme ? pattern->scheme : SCHEME_HTTPS,
                              destination->host, pattern->port};
    if (!own.port)
        own.port = scheme_default_port(own.scheme);
    return pattern_covers(pattern, &own);
}

/* An entry is filed under its host, its wildcard's parent, or for `*` the empty name. */
void tables_visit_entries(const struct snapshot *snapshot, const struct agent *agent,
                          const struct destination *destination, entry_visitor *visit,
                          void *context)
{
    const struct index *index = &snapshot->entries_by_host;
    const void *const scopes[] = {agent, NULL};
    for (struct slice name = slice_of(destination->host.name);; slice_cut(&name, '.')) {
        for (size_t i = 0; i < COUNT_OF(scopes); i++) {
            for (const struct index_node *node = index_first(index, scopes[i], name); node;
                 node = index_next(index, node)) {
                const struct entry *entry = node->value;
                if (covers(&entry->pattern, destination))
                    visit(context, entry);
            }
        }
        if (!name.length)
            return;
    }
}

const struct credential *tables_grant(const struct snapshot *snapshot, const struct agent *agent,
                                      const char *name)
{
    return index_get(&snapshot->credentials_by_name, agent, slice_of(name));
}

const struct credential *tables_next_placeholder(const struct snapshot *snapshot,
                                                 struct slice *rest)
{
    const struct index *index = &snapshot->credentials_by_tail;
    for (size_t end = PLACEHOLDER_LENGTH_MIN; end <= rest->length; end++) {
        struct slice tail = {rest->data + end - PLACEHOLDER_LENGTH_MIN, PLACEHOLDER_LENGTH_MIN};
        for (const struct index_node *node = index_first(index, NULL, tail); node;
             node = index_next(index, node)) {
            const struct credential *credential = node->value;
            if (placeholder_length_at_end(slice_take(*rest, end), credential->placeholder)) {
                *rest = slice_drop(*rest, end);
                return credential;
            }
        }
    }
    return NULL;
}

const struct agent *tables_keyless_agent(const struct snapshot *snapshot, const struct ip *ip)
{
    size_t low = 0;
    size_t high = snapshot->keyless_count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        const struct keyless_range *candidate = &snapshot->keyless[middle];
        if (cidr_contains(&candidate->range, ip))
            return candidate->agent;
        if (memcmp(ip->bytes, candidate->range.first.bytes, sizeof ip->bytes) < 0)
            high = middle;
        else
            low = middle + 1;
    }
    return NULL;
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
