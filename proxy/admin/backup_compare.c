/* Loads a backup over the store, tells what that loses, and keeps what it must not take back. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "proxy/admin/internal.h"
#include "proxy/admin/policy_file.h"
#include "proxy/admin/restore.h"
#include "proxy/base/text.h"
#include "proxy/store/load.h"

struct inventory_item {
    char *identity; /* first, for text_order: the type's noun, and then as in a policy file */
    const struct record_type *type;
    struct record *record; /* NULL if it is damaged */
    char *name;
};

/* The store's records at one moment, in order of identity. */
struct inventory {
    struct store_txn *txn;
    const struct record_type *type; /* that is being read */
    struct inventory_item *items;
    size_t count;
    struct secret *ca; /* NULL if it is damaged */
};

struct backup_comparison {
    struct inventory home, backup;
    bool is_sound; /* the home has no damaged record */
    struct batch *batch;
    struct restoration *restoration;
};

static void inventory_release(struct inventory *inventory)
{
    for (size_t i = 0; i < inventory->count; i++) {
        struct inventory_item *item = &inventory->items[i];
        if (item->record)
            record_release(item->type, item->record);
        free(item->record);
        free(item->identity);
        free(item->name);
    }
    free(inventory->items);
    secret_free(&inventory->ca);
}

/* NULL without memory. */
static char *identify(const struct inventory_item *item)
{
    char *said = item->record ? policy_identity(item->type, item->record) : strdup(item->name);
    char *identity = NULL;
    if (said && asprintf(&identity, "%s %s", item->type->noun, said) < 0)
        identity = NULL;
    free(said);
    return identity;
}

static bool take_item(void *context, struct slice name, struct slice text, struct error *error)
{
    (void)text;
    struct inventory *inventory = context;
    const struct record_type *type = inventory->type;
    struct inventory_item *items =
        reallocarray(inventory->items, inventory->count + 1, sizeof *items);
    if (!items)
        return error_no_memory(error);
    inventory->items = items;
    struct inventory_item *item = &items[inventory->count++];
    *item = (struct inventory_item){
        .type = type,
        .record = calloc(1, type->size),
        .name = strndup(name.data, name.length),
    };
    if (!item->record || !item->name)
        return error_no_memory(error);
    struct error damage;
    if (!record_get(type, inventory->txn, item->name, item->record, &damage)) {
        free(item->record);
        item->record = NULL;
    }
    item->identity = identify(item);
    return item->identity || error_no_memory(error);
}

static bool take_inventory(struct inventory *inventory, struct error *error)
{
    for (size_t id = 0; id < RECORD_TYPE_COUNT; id++) {
        inventory->type = policy_sections[id].type;
        if (!store_each_key(inventory->txn, record_table(inventory->type), SLICE(""), take_item,
                            inventory, error))
            return false;
    }
    if (inventory->count)
        qsort(inventory->items, inventory->count, sizeof *inventory->items, text_order);
    inventory->ca = home_get_stored_ca(inventory->txn);
    return true;
}

static const struct inventory_item *find(const struct inventory *inventory, const char *identity)
{
    if (!inventory->count)
        return NULL;
    return bsearch(&identity, inventory->items, inventory->count, sizeof *inventory->items,
                   text_order);
}

/* What cannot be had again: a value, a key, and the latest refresh token. NULL for other fields. */
static const struct secret *credential_in(const struct record *record,
                                          const struct record_field *field)
{
    const void *place = record_field_at(record, field);
    if (text_equal(field->key, "refresh_tokens"))
        return ((const struct secret_list *)place)->items[0];
    bool is_credential = text_equal(field->key, "value") || text_equal(field->key, "key");
    return is_credential ? *(struct secret *const *)place : NULL;
}

/* Removing a secret also withdraws it from its holders, which is no change of its own. */
static bool lacks_only_removed_secrets(const struct backup_comparison *comparison,
                                       const struct inventory_item *now,
                                       const struct inventory_item *then)
{
    const struct text_list *held = record_secrets(now->type, now->record);
    const struct text_list *granted = record_secrets(then->type, then->record);
    size_t matched = 0;
    for (size_t i = 0; i < granted->count; i++) {
        SCOPED(buffer_release) struct buffer identity = BUFFER_UP_TO(STORE_SIZE_MAX);
        buffer_printf(&identity, "%s %s", secret_record_type.noun, granted->items[i]);
        if (matched < held->count && text_equal(held->items[matched], granted->items[i]))
            matched++;
        else if (identity.failed || find(&comparison->home, buffer_string(&identity)))
            return false;
    }
    return matched == held->count;
}

static bool has_another_token(const struct inventory_item *now, const struct inventory_item *then)
{
    return now->type == &operator_record_type &&
           !text_equal(((const struct operator_record *)now->record)->token_hash,
                       ((const struct operator_record *)then->record)->token_hash);
}

/*
 * Names the fields that would be lost, credentials first. True if all that counts is the same in
 * both.
 */
static bool compare_fields(const struct backup_comparison *comparison,
                           const struct inventory_item *now, const struct inventory_item *then,
                           struct buffer *lost)
{
    bool is_same = !has_another_token(now, then);
    buffer_append_text(lost, is_same ? "" : "token");
    const struct record_field *end = now->type->fields + now->type->field_count;
    for (const struct record_field *field = now->type->fields; field < end; field++) {
        const struct secret *present = credential_in(now->record, field);
        const struct secret *saved = credential_in(then->record, field);
        if (present == saved || secret_equal(present, saved))
            continue;
        is_same = false;
        if (present)
            buffer_printf(lost, "%s%s", buffer_length(lost) ? ", " : "", field->key);
    }
    for (const struct record_field *field = now->type->fields; field < end; field++) {
        bool counts = !field->is_local || text_equal(field->key, "paused") ||
                      text_equal(field->key, "placeholder");
        if (!counts || record_same_field(field, now->record, then->record))
            continue;
        is_same = false;
        if (!text_equal(field->key, "secrets") ||
            !lacks_only_removed_secrets(comparison, now, then))
            buffer_printf(lost, "%s%s", buffer_length(lost) ? ", " : "", field->key);
    }
    return is_same;
}

static bool note_loss(struct restoration *restoration, const char *what, const char *how,
                      const char *fields, struct error *error)
{
    SCOPED(buffer_release) struct buffer line = BUFFER_UP_TO(STORE_SIZE_MAX);
    buffer_printf(&line, "%s: %s%s", what, how, fields);
    return (!line.failed && text_list_append(&restoration->lost, buffer_string(&line))) ||
           error_no_memory(error);
}

/* The proxy itself removes these: an agent at once, and a captured token at the next login. */
static bool is_spent(const struct inventory_item *item, int64_t now_ms)
{
    const struct agent_record *agent = (const struct agent_record *)item->record;
    if (agent && item->type == &agent_record_type)
        return agent_record_has_owner(agent) && record_is_expired(agent->expires_ms, now_ms);
    const struct secret_record *secret = (const struct secret_record *)item->record;
    return secret && item->type == &secret_record_type && secret->captured.agent &&
           record_is_expired(secret->expires_ms, now_ms);
}

static bool compare_item(const struct backup_comparison *comparison,
                         const struct inventory_item *now, struct error *error)
{
    struct store_txn *txn = comparison->backup.txn;
    enum store_table table = record_table(now->type);
    bool has_namesake = false;
    if (!store_has(txn, table, slice_of(now->name), &has_namesake, error))
        return false;
    if (is_spent(now, comparison->batch->now_ms) || (!now->record && has_namesake))
        return true;
    const struct inventory_item *then = find(&comparison->backup, now->identity);
    if (!then || !now->record || !then->record)
        return note_loss(comparison->restoration, now->identity, "the backup lacks it", "", error);

    SCOPED(buffer_release) struct buffer lost = BUFFER_UP_TO(STORE_SIZE_MAX);
    bool same = compare_fields(comparison, now, then, &lost);
    if (lost.failed)
        return error_no_memory(error);
    if (buffer_length(&lost))
        return note_loss(comparison->restoration, now->identity, "the backup differs in ",
                         buffer_string(&lost), error);
    /* So a token that was minted since, or a value that was rotated out, is still guarded. */
    return !same || !comparison->is_sound || !text_equal(now->record->uid, then->record->uid) ||
           record_write(now->type, txn, now->record, error);
}

/*
 * A restore takes back no event. A timed approval that a person has ended stays ended, and a host
 * that has returned a secret still holds it. A home that is not sound may hold records that were
 * put back, so nothing that allows more is taken from it.
 */
static bool keep_events(const struct backup_comparison *comparison,
                        const struct inventory_item *then, struct error *error)
{
    if (!then->record)
        return true;
    static const char *const events[] = {"passes", "returned_by", "realms"};
    const struct record_type *type = then->type;
    const struct inventory_item *now = find(&comparison->home, then->identity);
    bool is_same = now && now->record && text_equal(now->record->uid, then->record->uid);
    for (size_t i = 0; i < COUNT_OF(events); i++) {
        const struct record_field *field = record_find_field(type, slice_of(events[i]));
        if (!field)
            continue;
        bool is_trusted = comparison->is_sound || text_equal(field->key, "returned_by");
        bool has_happened = is_same && is_trusted &&
                            ((const struct text_list *)record_field_at(now->record, field))->count;
        if (has_happened
                ? !record_copy_field(field, then->record, now->record)
                : text_equal(field->key, "passes") && !record_set_field(then->record, field, NULL))
            return error_no_memory(error);
    }
    return record_write(type, comparison->backup.txn, then->record, error);
}

/* What a `run` made for itself is removed again after a restore, and so is a spent agent. */
static bool is_revived(const struct backup_comparison *comparison,
                       const struct inventory_item *then)
{
    if (then->type == &agent_record_type &&
        agent_record_has_owner((const struct agent_record *)then->record))
        return !is_spent(then, comparison->batch->now_ms);
    return then->type == &secret_record_type || policy_includes(then->type, then->record);
}

static bool note_revival(const struct backup_comparison *comparison,
                         const struct inventory_item *then, struct error *error)
{
    const struct inventory_item *now = find(&comparison->home, then->identity);
    if (!then->record ||
        !(now ? now->record && has_another_token(now, then) : is_revived(comparison, then)))
        return true;
    SCOPED(buffer_release) struct buffer line = BUFFER_UP_TO(STORE_SIZE_MAX);
    buffer_printf(&line, "%s%s", then->identity, now ? ": its earlier token" : "");
    return (text_list_append(&comparison->restoration->revived, buffer_string(&line)) &&
            !line.failed) ||
           error_no_memory(error);
}

static void comparison_release(struct backup_comparison *comparison)
{
    inventory_release(&comparison->home);
    inventory_release(&comparison->backup);
}

/* A record that differs only in its bookkeeping stays as it is. */
static bool load_and_compare(struct batch *batch, struct restoration *restoration,
                             struct error *error)
{
    struct store_txn *txn = batch->txn;
    struct error damage;
    SCOPED(snapshot_release) struct snapshot *snapshot = snapshot_preview(txn, &damage);
    SCOPED(comparison_release)
    struct backup_comparison comparison = {
        {.txn = txn}, {.txn = txn}, snapshot != NULL, batch, restoration};
    struct inventory *home = &comparison.home;
    struct inventory *backup = &comparison.backup;
    bool is_related = false;
    if (!backup_is_related(txn, backup_text(restoration->backup), &is_related, error) ||
        !take_inventory(home, error) ||
        !backup_load(restoration->backup, txn, BACKUP_KEEPS_LOG, error) ||
        !take_inventory(backup, error))
        return false;
    for (size_t i = 0; i < backup->count; i++) {
        if (!keep_events(&comparison, &backup->items[i], error) ||
            !note_revival(&comparison, &backup->items[i], error))
            return false;
    }
    for (size_t i = 0; i < home->count; i++) {
        if (!compare_item(&comparison, &home->items[i], error))
            return false;
    }
    /* Any command makes a home with a CA. No agent trusts that of a new one that is still empty. */
    bool ca_counts = home->ca && (home->count || is_related);
    return !ca_counts || secret_equal(home->ca, backup->ca) ||
           note_loss(restoration, "CA", "the backup has another", "", error);
}

static bool note_file(void *restoration, const char *path, struct error *error)
{
    return note_loss(restoration, path, "the backup has it otherwise", "", error);
}

bool restoration_check(struct restoration *restoration, struct error *error)
{
    if (!backup_compare_files(restoration->backup, restoration->home, note_file, restoration,
                              error))
        return false;
    restoration->is_refused = restoration->lost.count && !restoration->is_forced;
    return !restoration->is_refused ||
           error_set(error, "nothing was restored, since that would lose the above; to go back all "
                            "the same, make a backup of the present state and add --force");
}

/* It compares within the transaction that restores, so that nothing can be added in between. */
bool stage_restore(struct batch *batch, const struct admin_op *op)
{
    struct restoration *restoration = op->restoration;
    text_list_clear(&restoration->lost);
    text_list_clear(&restoration->revived);
    if (!load_and_compare(batch, restoration, &batch->error->text) ||
        !restoration_check(restoration, &batch->error->text))
        return batch_fail(batch, restoration->is_refused ? ADMIN_CONFLICT : ADMIN_UNAVAILABLE);
    batch->widens = true;
    SCOPED(buffer_release) struct buffer summary = BUFFER_UP_TO(STORE_SIZE_MAX);
    if (restoration->lost.count)
        buffer_printf(&summary, "lost=%zu", restoration->lost.count);
    return batch_log(batch, "backup", &summary);
}
