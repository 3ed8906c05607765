#include "proxy/cli/backup_compare.h"

#include <stdlib.h>
#include <string.h>

#include "proxy/admin/policy_file.h"
#include "proxy/base/clock.h"
#include "proxy/base/json.h"
#include "proxy/base/text.h"
#include "proxy/cli/output.h"
#include "proxy/policy/model/secret_record.h"
#include "proxy/policy/snapshot/snapshot.h"
#include "proxy/store/home.h"
#include "proxy/store/load.h"
#include "proxy/store/records.h"

struct item {
    char *identity; /* first, for text_order. Rules and captures are known by what they say */
    const struct section *section;
    struct record *record; /* NULL if it is damaged */
    char *name;
};

/* The store's records at one moment, in order of identity. */
struct inventory {
    struct store_txn *txn;
    const struct section *section; /* that is being read */
    struct item *items;
    size_t count;
    struct secret *ca; /* NULL if it is damaged */
};

void comparison_release(struct comparison *comparison)
{
    text_list_clear(&comparison->lost);
    text_list_clear(&comparison->revived);
}

static void inventory_release(struct inventory *inventory)
{
    for (size_t i = 0; i < inventory->count; i++) {
        struct item *item = &inventory->items[i];
        if (item->record)
            record_release(item->section->type, item->record);
        free(item->record);
        free(item->identity);
        free(item->name);
    }
    free(inventory->items);
    secret_free(&inventory->ca);
}

static char *identify(const struct item *item)
{
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(OUTPUT_MAX);
    SCOPED(json_free) cJSON *said = item->record ? policy_item(item->section, item->record) : NULL;
    buffer_printf(&text, "%s ", item->section->type->noun);
    if (item->record)
        policy_append_identity(&text, item->section, said);
    else
        buffer_append_text(&text, item->name);
    return text.failed || (item->record && !said) ? NULL : strdup(buffer_string(&text));
}

static bool take_item(void *context, struct slice name, struct slice text, struct error *error)
{
    (void)text;
    struct inventory *inventory = context;
    const struct record_type *type = inventory->section->type;
    struct item *items = reallocarray(inventory->items, inventory->count + 1, sizeof *items);
    if (!items)
        return error_set(error, "out of memory");
    inventory->items = items;
    struct item *item = &items[inventory->count++];
    *item = (struct item){
        .section = inventory->section,
        .record = calloc(1, type->size),
        .name = strndup(name.data, name.length),
    };
    if (!item->record || !item->name)
        return error_set(error, "out of memory");
    struct error damage;
    if (!record_get(type, inventory->txn, item->name, item->record, &damage)) {
        free(item->record);
        item->record = NULL;
    }
    item->identity = identify(item);
    return item->identity || error_set(error, "out of memory");
}

static bool take_inventory(struct inventory *inventory, struct error *error)
{
    for (enum section_id id = 0; id < SECTION_COUNT; id++) {
        inventory->section = &policy_sections[id];
        if (!store_each_key(inventory->txn, record_table(inventory->section->type), SLICE(""),
                            take_item, inventory, error))
            return false;
    }
    if (inventory->count)
        qsort(inventory->items, inventory->count, sizeof *inventory->items, text_order);
    inventory->ca = home_get_stored_ca(inventory->txn);
    return true;
}

static const struct item *find(const struct inventory *inventory, const char *identity)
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
    const void *place = (const char *)record + field->offset;
    if (text_equal(field->key, "refresh_tokens"))
        return ((const struct secret_list *)place)->items[0];
    bool is_credential = text_equal(field->key, "value") || text_equal(field->key, "key");
    return is_credential ? *(struct secret *const *)place : NULL;
}

/* The two states, and what has been found of them. */
struct contrast {
    struct inventory home, backup;
    bool is_sound; /* the home has no damaged record */
    struct comparison *comparison;
};

/* Removing a secret also withdraws it from its agents, which is no change of its own. */
static bool lacks_only_removed_secrets(const struct contrast *contrast, const struct record *now,
                                       const struct record *then)
{
    const struct text_list *held = &((const struct agent_record *)now)->secrets;
    const struct text_list *granted = &((const struct agent_record *)then)->secrets;
    size_t matched = 0;
    for (size_t i = 0; i < granted->count; i++) {
        SCOPED(buffer_release) struct buffer identity = BUFFER_UP_TO(OUTPUT_MAX);
        buffer_printf(&identity, "%s %s", secret_record_type.noun, granted->items[i]);
        if (matched < held->count && text_equal(held->items[matched], granted->items[i]))
            matched++;
        else if (identity.failed || find(&contrast->home, buffer_string(&identity)))
            return false;
    }
    return matched == held->count;
}

static bool counts(const struct section *section, const char *key)
{
    return policy_find_field(section, key) || text_equal(key, "paused") ||
           text_equal(key, "placeholder");
}

static void name_field(struct buffer *names, const char *key)
{
    buffer_printf(names, "%s%s", buffer_length(names) ? ", " : "", key);
}

/* Names the fields that would be lost. True if all that counts is the same in both. */
static bool compare_fields(const struct contrast *contrast, const struct item *now,
                           const struct item *then, struct buffer *lost)
{
    bool same = true;
    const struct record_type *type = now->section->type;
    for (size_t i = 0; i < type->field_count; i++) {
        const struct secret *present = credential_in(now->record, &type->fields[i]);
        const struct secret *saved = credential_in(then->record, &type->fields[i]);
        if (present == saved || secret_equal(present, saved))
            continue;
        same = false;
        if (present)
            name_field(lost, type->fields[i].key);
    }
    for (size_t i = 0; i < type->field_count; i++) {
        const char *key = type->fields[i].key;
        if (!counts(now->section, key) ||
            record_same_field(&type->fields[i], now->record, then->record))
            continue;
        same = false;
        if (type != &agent_record_type || !text_equal(key, "secrets") ||
            !lacks_only_removed_secrets(contrast, now->record, then->record))
            name_field(lost, key);
    }
    return same;
}

static bool note_loss(const struct contrast *contrast, const char *identity, const char *how,
                      const char *fields, struct error *error)
{
    SCOPED(buffer_release) struct buffer line = BUFFER_UP_TO(OUTPUT_MAX);
    buffer_printf(&line, "%s: %s%s", identity, how, fields);
    return (!line.failed && text_list_append(&contrast->comparison->lost, buffer_string(&line))) ||
           error_set(error, "out of memory");
}

/* The proxy itself removes these, at the next login. */
static bool is_spent(const struct item *item)
{
    const struct secret_record *secret = (const struct secret_record *)item->record;
    return secret && item->section->type == &secret_record_type && secret->captured.agent &&
           record_is_expired(secret->expires_ms, clock_wall_ms());
}

static bool compare_item(const struct contrast *contrast, const struct item *now,
                         struct error *error)
{
    struct store_txn *txn = contrast->backup.txn;
    enum store_table table = record_table(now->section->type);
    bool has_namesake = false;
    if (!store_has(txn, table, slice_of(now->name), &has_namesake, error))
        return false;
    if (is_spent(now) || (!now->record && has_namesake))
        return true;
    const struct item *then = find(&contrast->backup, now->identity);
    if (!then || !now->record || !then->record)
        return note_loss(contrast, now->identity, "the backup lacks it", "", error);

    SCOPED(buffer_release) struct buffer lost = BUFFER_UP_TO(OUTPUT_MAX);
    bool same = compare_fields(contrast, now, then, &lost);
    if (lost.failed)
        return error_set(error, "out of memory");
    if (buffer_length(&lost))
        return note_loss(contrast, now->identity, "the backup differs in ", buffer_string(&lost),
                         error);
    /* So a token that was minted since, or a value that was rotated out, is still guarded. */
    return !same || !contrast->is_sound || !text_equal(now->record->uid, then->record->uid) ||
           record_write(now->section->type, txn, now->record, error);
}

/*
 * A restore takes back no event. A timed approval that a person has ended stays ended, and a host
 * that has returned a secret still holds it.
 */
static bool keep_events(const struct contrast *contrast, const struct item *then,
                        struct error *error)
{
    if (!then->record)
        return true;
    static const char *const events[] = {"passes", "returned_by", "realms"};
    const struct record_type *type = then->section->type;
    const struct item *now = find(&contrast->home, then->identity);
    bool is_same = now && now->record && text_equal(now->record->uid, then->record->uid);
    for (size_t i = 0; i < COUNT_OF(events); i++) {
        const struct record_field *field = record_find_field(type, slice_of(events[i]));
        if (!field)
            continue;
        bool has_happened =
            is_same &&
            ((const struct text_list *)((const char *)now->record + field->offset))->count;
        if (has_happened ? !record_copy_field(field, then->record, now->record)
                         : !i && !record_set_field(then->record, field, NULL))
            return error_set(error, "out of memory");
    }
    return record_write(type, contrast->backup.txn, then->record, error);
}

/* What a `run` made for itself is removed again after a restore. */
static bool is_revived(const struct contrast *contrast, const struct item *then)
{
    enum section_id id = (enum section_id)(then->section - policy_sections);
    return then->record && !find(&contrast->home, then->identity) &&
           (id == SECTION_SECRETS || policy_includes(id, then->record));
}

bool backup_load_and_compare(struct store_txn *txn, const struct backup *loaded,
                             struct comparison *comparison, struct error *error)
{
    struct error damage;
    SCOPED(snapshot_release) struct snapshot *snapshot = snapshot_preview(txn, &damage);
    SCOPED(inventory_release) struct inventory home = {.txn = txn};
    SCOPED(inventory_release) struct inventory backup = {.txn = txn};
    bool is_related = false;
    if (!backup_is_related(txn, backup_text(loaded), &is_related, error) ||
        !take_inventory(&home, error) || !backup_load(loaded, txn, BACKUP_KEEPS_LOG, error) ||
        !take_inventory(&backup, error))
        return false;

    const struct contrast contrast = {home, backup, snapshot != NULL, comparison};
    for (size_t i = 0; i < backup.count; i++) {
        if (!keep_events(&contrast, &backup.items[i], error))
            return false;
        if (is_revived(&contrast, &backup.items[i]) &&
            !text_list_append(&comparison->revived, backup.items[i].identity))
            return error_set(error, "out of memory");
    }
    for (size_t i = 0; i < home.count; i++) {
        if (!compare_item(&contrast, &home.items[i], error))
            return false;
    }
    /* Any command makes a home with a CA. No agent trusts that of a new one that is still empty. */
    bool ca_counts = home.ca && (home.count || is_related);
    return !ca_counts || secret_equal(home.ca, backup.ca) ||
           note_loss(&contrast, "CA", "the backup has another", "", error);
}
