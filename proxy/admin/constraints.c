/*
 * What must hold of the policy once a batch is applied. Each record that the batch sets is checked
 * by itself, against the stored records that the store's index finds near it, and against the
 * batch's other records, which are sorted for that. So the cost grows with the batch alone.
 */
#include <stdlib.h>
#include <string.h>

#include "proxy/admin/internal.h"
#include "proxy/base/text.h"
#include "proxy/oidc/jwks.h"
#include "proxy/policy/model/secret_record.h"
#include "proxy/store/index.h"

static bool blame(struct batch *batch, const struct batch_entry *entry)
{
    batch->error->op = entry->op;
    /* What is missing here is something that the record refers to, and not the record itself. */
    if (batch->error->code == ADMIN_NOT_FOUND)
        batch->error->code = ADMIN_INVALID;
    return entry->place && error_prefix(&batch->error->text, "%s", entry->place);
}

static bool is_pending(const struct batch_entry *entry, const struct record_type *type)
{
    return entry->type == type && entry->is_checked && entry->after;
}

/* Whether a stored record no longer counts, since the batch removes it or sets it anew. */
static bool is_superseded(const struct batch *batch, const struct record_type *type,
                          const struct record *stored)
{
    const struct batch_entry *entry = batch_peek(batch, type, stored->name);
    return entry && (entry->is_checked || entry->is_removed);
}

/* Sorts a buffer that holds structs of one size, and returns their number. */
static size_t sort_items(struct buffer *items, size_t size,
                         int (*order)(const void *, const void *))
{
    size_t count = items->failed ? 0 : buffer_length(items) / size;
    if (count)
        qsort(buffer_bytes(items), count, size, order);
    return count;
}

#define APPEND_ITEM(items, item) buffer_append(items, (struct slice){(char *)&(item), sizeof(item)})

/* Agents */

struct granted_variable {
    const char *variable, *name;
    size_t position;
};

static int order_held(const void *left, const void *right)
{
    const struct granted_variable *a = left;
    const struct granted_variable *b = right;
    int order = strcmp(a->variable, b->variable);
    return order ? order : (a->position > b->position) - (a->position < b->position);
}

/* NULL, with the batch's error set, unless the secret may be granted. */
static const struct secret_record *find_grantable(struct batch *batch, const char *name)
{
    struct error *error = &batch->error->text;
    const struct batch_entry *entry = batch_get(batch, &secret_record_type, name);
    const struct secret_record *secret = entry ? (const struct secret_record *)entry->after : NULL;
    if (secret && secret->guard_only)
        error_set(error, "the secret %s is guard-only, so it cannot be granted", name);
    else if (secret && secret->captured.agent)
        error_set(error, "the secret %s was captured for one agent, so it cannot be granted", name);
    else
        return secret;
    return NULL;
}

/* An issuer may have two secrets for one variable, of which each agent gets one. */
static bool check_grantable(struct batch *batch, const struct text_list *secrets)
{
    for (size_t i = 0; i < secrets->count; i++) {
        if (!find_grantable(batch, secrets->items[i]))
            return false;
    }
    return true;
}

/* Of an agent, or of an identity, whose agents get all of its secrets. */
static bool check_grants(struct batch *batch, const struct batch_entry *holder)
{
    struct error *error = &batch->error->text;
    const struct text_list *secrets = record_secrets(holder->type, holder->after);
    SCOPED(buffer_release) struct buffer items = BUFFER_UP_TO(STORE_SIZE_MAX);
    for (size_t i = 0; i < secrets->count; i++) {
        const char *name = secrets->items[i];
        const struct secret_record *secret = find_grantable(batch, name);
        if (!secret)
            return false;
        const struct granted_variable item = {secret->env, name, i};
        APPEND_ITEM(&items, item);
    }
    size_t count = sort_items(&items, sizeof(struct granted_variable), order_held);
    const struct granted_variable *held = (void *)buffer_bytes(&items);
    for (size_t i = 1; i < count; i++) {
        if (text_equal(held[i - 1].variable, held[i].variable))
            return error_set(error,
                             "the %s %s would get both %s and %s in the variable %s; give one "
                             "of them another --env",
                             holder->type->noun, holder->name, held[i - 1].name, held[i].name,
                             held[i].variable);
    }
    return !items.failed || batch_lacks_memory(batch);
}

/* One that has expired has given its addresses up, and is checked again if it is renewed. */
static bool holds_addresses(const struct batch *batch, const struct agent_record *agent)
{
    return agent->keyless && !record_is_expired(agent->expires_ms, batch->now_ms);
}

/* An address must identify one keyless agent at most. */
struct keyless_range {
    struct cidr cidr;
    const char *text;
    const struct record *agent;
    const struct batch_entry *entry; /* NULL for a stored one */
};

static int order_ranges(const void *left, const void *right)
{
    const struct cidr *a = left;
    const struct cidr *b = right;
    int order = memcmp(a->first.bytes, b->first.bytes, sizeof a->first.bytes);
    return order ? order : (int)a->bits - (int)b->bits;
}

static bool read_range(const struct agent_record *agent, size_t index, struct keyless_range *range,
                       struct error *error)
{
    range->text = agent->sources.items[index];
    range->agent = &agent->record;
    return cidr_parse(slice_of(range->text), &range->cidr, error);
}

static bool check_apart(const struct keyless_range *range, const struct keyless_range *other,
                        struct error *error)
{
    return range->agent == other->agent || !cidr_overlaps(&range->cidr, &other->cidr) ||
           error_set(error, "--from overlaps %s, which identifies the keyless agent %s",
                     other->text, other->agent->name);
}

static bool check_against_stored_ranges(struct batch *batch, const struct keyless_range *range)
{
    struct error *error = &batch->error->text;
    SCOPED(agent_records_release) struct agent_records near = {0};
    if (!agent_records_load_near(batch->txn, &range->cidr, &near, error))
        return batch_fail(batch, ADMIN_UNAVAILABLE);
    for (size_t i = 0; i < near.count; i++) {
        const struct agent_record *agent = &near.items[i];
        if (!holds_addresses(batch, agent) ||
            is_superseded(batch, &agent_record_type, &agent->record))
            continue;
        for (size_t k = 0; k < agent->sources.count; k++) {
            struct keyless_range other = {0};
            if (!read_range(agent, k, &other, error) || !check_apart(range, &other, error))
                return false;
        }
    }
    return true;
}

/* Two ranges are apart or one holds the other, so in order each need only meet the last outer one.
 */
static bool check_addresses(struct batch *batch)
{
    struct error *error = &batch->error->text;
    SCOPED(buffer_release) struct buffer items = BUFFER_UP_TO(STORE_SIZE_MAX);
    for (const struct batch_entry *entry = batch->first; entry; entry = entry->next) {
        const struct agent_record *agent = (const struct agent_record *)entry->after;
        if (!is_pending(entry, &agent_record_type) || !holds_addresses(batch, agent))
            continue;
        for (size_t i = 0; i < agent->sources.count; i++) {
            struct keyless_range range = {.entry = entry};
            if (!read_range(agent, i, &range, error) || !check_against_stored_ranges(batch, &range))
                return blame(batch, entry);
            APPEND_ITEM(&items, range);
        }
    }
    size_t count = sort_items(&items, sizeof(struct keyless_range), order_ranges);
    const struct keyless_range *ranges = (void *)buffer_bytes(&items);
    for (size_t i = 1, outer = 0; i < count; i++) {
        if (!check_apart(&ranges[i], &ranges[outer], error))
            return blame(batch, ranges[i].entry);
        if (!cidr_overlaps(&ranges[i].cidr, &ranges[outer].cidr))
            outer = i;
    }
    return !items.failed || batch_lacks_memory(batch);
}

/* Secrets */

static bool check_against_stored_secrets(struct batch *batch, const struct secret_record *secret)
{
    struct error *error = &batch->error->text;
    SCOPED(secret_records_release) struct secret_records near = {0};
    if (!secret_records_load_near(batch->txn, secret, &near, error))
        return batch_fail(batch, ADMIN_UNAVAILABLE);
    for (size_t i = 0; i < near.count; i++) {
        const struct secret_record *other = &near.items[i];
        /* An agent has a say in what is captured, and so could stand in the operator's way. */
        if (!other->captured.agent && !text_equal(other->record.name, secret->record.name) &&
            !is_superseded(batch, &secret_record_type, &other->record) &&
            !secret_check_pair(secret, other, error))
            return false;
    }
    return true;
}

bool secret_check_against_stored(struct store_txn *txn, const struct secret_record *secret,
                                 struct error *error)
{
    struct admin_error cause;
    return check_against_stored_secrets(&(struct batch){.txn = txn, .error = &cause}, secret) ||
           error_set(error, "%s", cause.text.text);
}

/* The batch's secrets are filed and looked up by the same fingerprints as the store's. */
struct secret_term {
    char bytes[FINGERPRINT_SIZE];
    bool is_query;
    const struct batch_entry *entry;
};

struct term_list {
    struct fingerprint_key key;
    struct buffer items, filed, sought;
};

static void term_list_release(struct term_list *terms)
{
    buffer_release(&terms->items);
    buffer_release(&terms->filed);
    buffer_release(&terms->sought);
    explicit_bzero(&terms->key, sizeof terms->key);
}

static void move_terms(struct term_list *terms, const struct batch_entry *entry, bool is_query)
{
    struct buffer *from = is_query ? &terms->sought : &terms->filed;
    for (size_t at = 0; !from->failed && at < buffer_length(from); at += FINGERPRINT_SIZE) {
        struct secret_term term = {.is_query = is_query, .entry = entry};
        memcpy(term.bytes, buffer_bytes(from) + at, FINGERPRINT_SIZE);
        APPEND_ITEM(&terms->items, term);
    }
    terms->items.failed |= from->failed;
    buffer_clear(from);
}

static bool add_terms(struct term_list *terms, const struct batch_entry *entry, struct error *error)
{
    const struct secret_record *secret = (const struct secret_record *)entry->after;
    if (!secret_record_fingerprints(secret, &terms->key, &terms->filed, &terms->sought, error))
        return false;
    move_terms(terms, entry, false);
    move_terms(terms, entry, true);
    return true;
}

static int order_terms(const void *left, const void *right)
{
    const struct secret_term *a = left;
    const struct secret_term *b = right;
    int order = memcmp(a->bytes, b->bytes, FINGERPRINT_SIZE);
    return order ? order : a->is_query - b->is_query;
}

static bool check_secrets_apart(struct batch *batch)
{
    struct error *error = &batch->error->text;
    SCOPED(term_list_release)
    struct term_list terms = {store_index_key(batch->txn), BUFFER_UP_TO(SIZE_MAX / 2),
                              BUFFER_UP_TO(STORE_SIZE_MAX), BUFFER_UP_TO(STORE_SIZE_MAX)};
    for (const struct batch_entry *entry = batch->first; entry; entry = entry->next) {
        if (is_pending(entry, &secret_record_type) && !add_terms(&terms, entry, error))
            return blame(batch, entry);
    }
    size_t count = sort_items(&terms.items, sizeof(struct secret_term), order_terms);
    const struct secret_term *all = (void *)buffer_bytes(&terms.items);
    /* Of the terms that are equal, those that are filed come first, from `start`. */
    for (size_t i = 0, start = 0; i < count; i++) {
        if (memcmp(all[i].bytes, all[start].bytes, FINGERPRINT_SIZE) != 0)
            start = i;
        for (size_t k = start; all[i].is_query && !all[k].is_query; k++) {
            if (all[k].entry != all[i].entry &&
                !secret_check_pair((const struct secret_record *)all[i].entry->after,
                                   (const struct secret_record *)all[k].entry->after, error))
                return blame(batch, all[i].entry);
        }
    }
    return !terms.items.failed || batch_lacks_memory(batch);
}

static bool mark_holder(struct batch *batch, const struct batch_entry *secret,
                        const struct record_type *type, const char *name)
{
    struct batch_entry *holder = batch_get(batch, type, name);
    if (!holder || !record_set_text(&holder->place, secret->place, &batch->error->text))
        return false;
    if (((const struct secret_record *)secret->after)->guard_only &&
        text_list_has(record_secrets(type, holder->after), secret->name))
        return error_set(&batch->error->text,
                         "%s cannot be --guard-only while the %s %s is granted it", secret->name,
                         type->noun, name);
    holder->has_new_secrets = type != &operator_record_type;
    holder->op = secret->op;
    return true;
}

/* Marks the stored holders, so that each is checked once however many of its secrets change. */
static bool mark_holders(struct batch *batch, const struct batch_entry *entry,
                         const struct record_type *type)
{
    const struct secret_record *before = (const struct secret_record *)entry->before;
    const struct secret_record *secret = (const struct secret_record *)entry->after;
    /* Nothing else of a secret matters to its holders, of which there may be very many. */
    if (!before || (text_equal(before->env, secret->env) && !secret->guard_only))
        return true;
    struct record_array holders = {0};
    bool is_marked = batch_load_linked(batch, type, LINK_SECRET, entry->name, &holders);
    for (size_t i = 0; is_marked && i < holders.count; i++) {
        const struct record *holder = record_at(type, holders, i);
        is_marked =
            is_superseded(batch, type, holder) || mark_holder(batch, entry, type, holder->name);
    }
    record_release_all(type, &holders);
    return is_marked;
}

static bool check_secret(struct batch *batch, const struct batch_entry *entry)
{
    const struct secret_record *before = (const struct secret_record *)entry->before;
    const struct secret_record *secret = (const struct secret_record *)entry->after;
    struct error *error = &batch->error->text;
    if (before && text_equal(before->record.uid, secret->record.uid) &&
        !slice_equal(slice_of(before->kind), slice_of(secret->kind)))
        return error_set(error, "its \"kind\" cannot change, since its value was made for that");
    /* A variable may have become reserved since it was chosen, which must not stop a rotation. */
    bool keeps_variable = before && text_equal(before->env, secret->env);
    return secret_check(secret, error) &&
           (keeps_variable || variable_check_free(secret->env, error)) &&
           login_check(&secret->login, error) && check_against_stored_secrets(batch, secret) &&
           mark_holders(batch, entry, &agent_record_type) &&
           mark_holders(batch, entry, &operator_record_type) &&
           mark_holders(batch, entry, &identity_record_type);
}

/* Captures */

struct pending_capture {
    const struct capture_record *capture;
    const struct batch_entry *entry;
};

static int order_captures(const void *left, const void *right)
{
    return slice_compare(slice_of(((const struct pending_capture *)left)->capture->agent),
                         slice_of(((const struct pending_capture *)right)->capture->agent));
}

/* `count` captures for the same agents, of which the last is compared with the others. */
static bool check_capture_apart(struct batch *batch, const struct pending_capture *all,
                                size_t count)
{
    const struct capture_record *capture = all[count - 1].capture;
    SCOPED(capture_records_release) struct capture_records stored = {0};
    if (!batch_load_linked(batch, &capture_record_type, LINK_AGENT, capture->agent, &stored.all))
        return false;
    bool has_conflict = false;
    for (size_t i = 0; i < stored.count; i++)
        has_conflict |= !is_superseded(batch, &capture_record_type, &stored.items[i].record) &&
                        capture_record_conflicts(&stored.items[i], capture);
    for (size_t i = 0; i + 1 < count; i++)
        has_conflict |= capture_record_conflicts(all[i].capture, capture);
    return !has_conflict || error_set(&batch->error->text,
                                      "two are for %s, and for the same agents", capture->pattern);
}

static bool check_captures_apart(struct batch *batch)
{
    SCOPED(buffer_release) struct buffer items = BUFFER_UP_TO(STORE_SIZE_MAX);
    for (const struct batch_entry *entry = batch->first; entry; entry = entry->next) {
        const struct pending_capture item = {(const struct capture_record *)entry->after, entry};
        if (is_pending(entry, &capture_record_type))
            APPEND_ITEM(&items, item);
    }
    size_t count = sort_items(&items, sizeof(struct pending_capture), order_captures);
    const struct pending_capture *all = (void *)buffer_bytes(&items);
    for (size_t i = 0, start = 0; i < count; i++) {
        if (order_captures(&all[start], &all[i]))
            start = i;
        if (!check_capture_apart(batch, &all[start], i + 1 - start))
            return blame(batch, all[i].entry);
    }
    return !items.failed || batch_lacks_memory(batch);
}

/* Identities */

/* Only what verifies tokens is kept of its keys, so nothing else of them reaches the log. */
static bool check_identity(struct batch *batch, const struct batch_entry *entry)
{
    struct error *error = &batch->error->text;
    struct identity_record *identity = (struct identity_record *)entry->after;
    if (!identity_record_check(identity, error) || !check_grants(batch, entry))
        return false;
    if (!identity->jwks)
        return true;
    SCOPED(buffer_release) struct buffer keys = BUFFER_UP_TO(JWKS_REDUCED_MAX + 1);
    if (!jwks_reduce(slice_of(identity->jwks), &keys, error))
        return error_prefix(error, "jwks");
    const char *text = buffer_string(&keys);
    return keys.failed ? batch_lacks_memory(batch) : record_set_text(&identity->jwks, text, error);
}

static bool check_entry(struct batch *batch, const struct batch_entry *entry)
{
    struct error *error = &batch->error->text;
    const void *record = entry->after;
    if (entry->type == &secret_record_type)
        return check_secret(batch, entry);
    if (entry->type == &agent_record_type)
        return agent_record_check(record, error) && check_grants(batch, entry);
    if (entry->type == &identity_record_type)
        return check_identity(batch, entry);
    if (entry->type == &operator_record_type)
        return operator_record_check(record, error) &&
               check_grantable(batch, record_secrets(entry->type, record));
    const char *agent = record_agent(entry->type, record);
    return (entry->type == &rule_record_type ? rule_record_check(record, error)
                                             : capture_record_check(record, error)) &&
           (!agent || batch_require(batch, &agent_record_type, agent));
}

bool batch_check(struct batch *batch)
{
    for (const struct batch_entry *entry = batch->first; entry; entry = entry->next) {
        if (is_pending(entry, entry->type) && !check_entry(batch, entry))
            return blame(batch, entry);
    }
    for (const struct batch_entry *entry = batch->first; entry; entry = entry->next) {
        if (entry->has_new_secrets && !check_grants(batch, entry))
            return blame(batch, entry);
    }
    return check_addresses(batch) && check_secrets_apart(batch) && check_captures_apart(batch);
}
