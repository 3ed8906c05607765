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

/* The fields that cannot be had again, with the roles that they are sealed in. */
static const struct credential_field {
    const char *key, *role;
} CREDENTIAL_FIELDS[] = {
    {"value", "secret"},
    {"refresh_tokens", "token of"},
    {"key", "key of the agent"},
};

struct item {
    char *identity; /* first, for text_order. Rules and captures are known by what they say */
    const struct section *section;
    struct record *record; /* NULL if it is damaged */
    char *name, *stored;
    cJSON *fields;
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
        free(item->stored);
        cJSON_Delete(item->fields);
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
        .stored = strndup(text.data, text.length),
        .fields = cJSON_ParseWithLength(text.data, text.length),
    };
    if (!item->record || !item->name || !item->stored)
        return error_set(error, "out of memory");
    struct error damage;
    if (!record_get(type, inventory->txn, item->name, item->record, &damage)) {
        free(item->record);
        item->record = NULL;
    }
    item->identity = identify(item);
    return (item->identity && (item->fields || !item->record)) || error_set(error, "out of memory");
}

static bool take_inventory(struct inventory *inventory, const struct master_key *key,
                           struct error *error)
{
    for (enum section_id id = 0; id < SECTION_COUNT; id++) {
        inventory->section = &policy_sections[id];
        if (!store_each(inventory->txn, inventory->section->type->table, take_item, inventory,
                        error))
            return false;
    }
    if (inventory->count)
        qsort(inventory->items, inventory->count, sizeof *inventory->items, text_order);
    struct slice sealed = {0};
    if (!store_get(inventory->txn, STORE_KEYS, SLICE(HOME_CA_RECORD), &sealed, error))
        return false;
    inventory->ca = seal_open(key, SLICE(HOME_CA_RECORD), sealed);
    return true;
}

static const struct item *find(const struct inventory *inventory, const char *identity)
{
    if (!inventory->count)
        return NULL;
    return bsearch(&identity, inventory->items, inventory->count, sizeof *inventory->items,
                   text_order);
}

static bool are_equal(const struct secret *a, const struct secret *b)
{
    return a && b && secret_equal(a, b);
}

/* The latest, if the field is a list. NULL if there is none, or it is damaged. */
static struct secret *open_field(const struct item *item, const struct credential_field *field,
                                 const struct master_key *key)
{
    const cJSON *sealed = cJSON_GetObjectItemCaseSensitive(item->fields, field->key);
    if (cJSON_IsArray(sealed))
        sealed = cJSON_GetArrayItem(sealed, cJSON_GetArraySize(sealed) - 1);
    struct error damage;
    return cJSON_IsString(sealed)
               ? record_open(item->record, field->role, key, sealed->valuestring, &damage)
               : NULL;
}

/* The two states, and what has been found of them. */
struct contrast {
    struct inventory home, backup;
    const struct master_key *key;
    bool is_sound; /* the home has no damaged record */
    struct comparison *comparison;
};

/* Removing a secret also withdraws it from its agents, which is no change of its own. */
static bool lacks_only_removed_secrets(const struct contrast *contrast, const cJSON *now,
                                       const cJSON *then)
{
    const cJSON *held = now ? now->child : NULL;
    const cJSON *granted = NULL;
    cJSON_ArrayForEach (granted, then) {
        SCOPED(buffer_release) struct buffer identity = BUFFER_UP_TO(OUTPUT_MAX);
        buffer_printf(&identity, "%s %s", secret_record_type.noun, granted->valuestring);
        if (cJSON_Compare(held, granted, true))
            held = held ? held->next : NULL;
        else if (identity.failed || find(&contrast->home, buffer_string(&identity)))
            return false;
    }
    return !held;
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
    for (size_t i = 0; i < COUNT_OF(CREDENTIAL_FIELDS); i++) {
        const struct credential_field *field = &CREDENTIAL_FIELDS[i];
        SCOPED(secret_free) struct secret *present = open_field(now, field, contrast->key);
        SCOPED(secret_free) struct secret *saved = open_field(then, field, contrast->key);
        if (present == saved || are_equal(present, saved))
            continue;
        same = false;
        if (present)
            name_field(lost, field->key);
    }
    const struct record_type *type = now->section->type;
    for (size_t i = 0; i < type->field_count; i++) {
        const char *key = type->fields[i].key;
        const cJSON *present = cJSON_GetObjectItemCaseSensitive(now->fields, key);
        const cJSON *saved = cJSON_GetObjectItemCaseSensitive(then->fields, key);
        if (!counts(now->section, key) || present == saved || cJSON_Compare(present, saved, true))
            continue;
        same = false;
        if (type != &agent_record_type || !text_equal(key, "secrets") ||
            !lacks_only_removed_secrets(contrast, present, saved))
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
    enum store_table table = now->section->type->table;
    struct slice namesake = {0};
    if (!store_get(txn, table, slice_of(now->name), &namesake, error))
        return false;
    if (is_spent(now) || (!now->record && namesake.data))
        return true;
    const struct item *then = find(&contrast->backup, now->identity);
    if (!then || !then->record)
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
           store_put(txn, table, slice_of(now->name), slice_of(now->stored), error);
}

static bool carry_over(const struct item *now, const char *key, cJSON *fields)
{
    const cJSON *present = cJSON_GetObjectItemCaseSensitive(now->fields, key);
    if (!present)
        return true;
    cJSON_DeleteItemFromObjectCaseSensitive(fields, key);
    cJSON *copy = cJSON_Duplicate(present, true);
    if (cJSON_AddItemToObject(fields, key, copy))
        return true;
    cJSON_Delete(copy);
    return false;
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
    cJSON_DeleteItemFromObjectCaseSensitive(then->fields, "passes");
    const struct item *now = find(&contrast->home, then->identity);
    if (now && now->record && text_equal(now->record->uid, then->record->uid) &&
        !(carry_over(now, "passes", then->fields) && carry_over(now, "returned_by", then->fields) &&
          carry_over(now, "realms", then->fields)))
        return error_set(error, "out of memory");
    char *text = cJSON_PrintUnformatted(then->fields);
    bool is_put = text ? store_put(contrast->backup.txn, then->section->type->table,
                                   slice_of(then->name), slice_of(text), error)
                       : error_set(error, "out of memory");
    cJSON_free(text);
    return is_put;
}

/* What a `run` made for itself is removed again after a restore. */
static bool is_revived(const struct contrast *contrast, const struct item *then)
{
    enum section_id id = (enum section_id)(then->section - policy_sections);
    return then->record && !find(&contrast->home, then->identity) &&
           (id == SECTION_SECRETS || policy_includes(id, then->record));
}

bool backup_load_and_compare(struct store_txn *txn, const struct records_load *load,
                             struct comparison *comparison, struct error *error)
{
    struct error damage;
    SCOPED(snapshot_release) struct snapshot *snapshot = snapshot_preview(txn, load->to, &damage);
    SCOPED(inventory_release) struct inventory home = {.txn = txn};
    SCOPED(inventory_release) struct inventory backup = {.txn = txn};
    bool is_related = false;
    if (!records_are_related(txn, load->lines, &is_related, error) ||
        !take_inventory(&home, load->to, error) || !records_load(txn, load, error) ||
        !take_inventory(&backup, load->to, error))
        return false;

    const struct contrast contrast = {home, backup, load->to, snapshot != NULL, comparison};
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
    return !ca_counts || are_equal(home.ca, backup.ca) ||
           note_loss(&contrast, "CA", "the backup has another", "", error);
}
