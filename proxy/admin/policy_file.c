#include "proxy/admin/policy_file.h"

#include <fcntl.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "proxy/admin/internal.h"
#include "proxy/audit/json.h"
#include "proxy/base/file.h"
#include "proxy/base/text.h"

enum {
    POLICY_VERSION = 1,
};

bool policy_includes(const struct record_type *type, const struct record *record)
{
    if (type == &secret_record_type)
        return !((const struct secret_record *)record)->captured.agent;
    if (type == &agent_record_type && agent_record_has_owner((const struct agent_record *)record))
        return false;
    return !agent_name_is_ephemeral(
        slice_of(type == &agent_record_type ? record->name : record_agent(type, record)));
}

/* Whether it is an issued or enrolled agent, or is for one. A damaged agent counts as neither. */
static bool is_of_owned_agent(struct store_txn *txn, const struct record_type *type,
                              const struct record *record)
{
    if (type == &agent_record_type)
        return agent_record_has_owner((const struct agent_record *)record);
    const char *name = record_agent(type, record);
    SCOPED(agent_record_release) struct agent_record agent = {0};
    return name && agent_record_get(txn, name, &agent, ERROR_IGNORED) &&
           agent_record_has_owner(&agent);
}

/* Writing */

char *policy_identity(const struct record_type *type, const struct record *record)
{
    if (policy_sections[type->id].is_named)
        return strdup(record->name);
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(STORE_SIZE_MAX);
    policy_append_item(&text, type, record);
    const char *item = buffer_string(&text);
    return text.failed ? NULL : strdup(item);
}

/* A record under its identity. Lists are in that order, so that equal policies are equal files. */
struct listed_record {
    char *identity; /* first, for text_order */
    const struct record *record;
    const struct batch_entry *entry; /* of one that changes */
};

struct record_listing {
    struct buffer memory;
    struct listed_record *items; /* within that */
    size_t count;
};

#define EMPTY_LISTING                          \
    {                                          \
        .memory = BUFFER_UP_TO(STORE_SIZE_MAX) \
    }

static void record_listing_release(struct record_listing *listing)
{
    for (size_t i = 0; i < listing->count; i++)
        free(listing->items[i].identity);
    buffer_release(&listing->memory);
}

/* False without memory. */
static bool list_record(struct record_listing *listing, const struct record_type *type,
                        const struct record *record, const struct batch_entry *entry)
{
    if (!policy_includes(type, record))
        return true;
    buffer_append(&listing->memory,
                  (struct slice){(char *)&(struct listed_record){NULL, record, entry},
                                 sizeof *listing->items});
    listing->items = (void *)buffer_bytes(&listing->memory);
    return !listing->memory.failed &&
           (listing->items[listing->count++].identity = policy_identity(type, record));
}

static void sort_listing(struct record_listing *listing)
{
    if (listing->count)
        qsort(listing->items, listing->count, sizeof *listing->items, text_order);
}

static bool list_records(struct record_listing *listing, struct store_txn *txn,
                         const struct record_type *type, struct record_array records)
{
    for (size_t i = 0; i < records.count; i++) {
        const struct record *record = record_at(type, records, i);
        if (!is_of_owned_agent(txn, type, record) && !list_record(listing, type, record, NULL))
            return false;
    }
    sort_listing(listing);
    return true;
}

static bool add_section(cJSON *document, const struct policy_section *section,
                        struct store_txn *txn, struct error *error)
{
    struct record_array records = {0};
    SCOPED(record_listing_release) struct record_listing listing = EMPTY_LISTING;
    bool is_loaded = record_load_all(section->type, txn, &records, error);
    /* Most homes have neither operators nor identities, and their files need not speak of them. */
    if (is_loaded && !records.count && section->type->id >= RECORD_SNAPSHOT_TYPES)
        return true;
    cJSON *list = cJSON_AddArrayToObject(document, section->key);
    bool is_added = is_loaded && list && list_records(&listing, txn, section->type, records);
    for (size_t i = 0; is_added && i < listing.count; i++)
        is_added =
            cJSON_AddItemToArray(list, policy_make_item(section->type, listing.items[i].record));
    record_release_all(section->type, &records);
    return is_added || (is_loaded && error_no_memory(error));
}

cJSON *policy_export(struct store_txn *txn, struct error *error)
{
    cJSON *document = cJSON_CreateObject();
    bool made =
        cJSON_AddNumberToObject(document, "version", POLICY_VERSION) || error_no_memory(error);
    for (size_t id = 0; made && id < RECORD_TYPE_COUNT; id++)
        made = add_section(document, &policy_sections[id], txn, error);
    if (made)
        return document;
    cJSON_Delete(document);
    return NULL;
}

/* Reading */

void policy_name_place(const struct policy_section *section, size_t index, const cJSON *item,
                       char place[static POLICY_PLACE_SIZE])
{
    struct slice name = audit_json_text(item, section->is_named ? "name" : "pattern");
    if (name.length)
        (void)snprintf(place, POLICY_PLACE_SIZE, "%s[%zu] (%.*s)", section->key, index,
                       SLICE_ARGS(slice_take(name, RECORD_NAME_LENGTH_MAX)));
    else
        (void)snprintf(place, POLICY_PLACE_SIZE, "%s[%zu]", section->key, index);
}

static bool has_key(const struct policy_section *section, const char *key)
{
    for (size_t i = 0; i < section->type->field_count; i++) {
        if (text_equal(section->type->fields[i].key, key))
            return !section->type->fields[i].is_local;
    }
    return section->is_named && text_equal(key, "name");
}

static bool check_once(const cJSON *object, const cJSON *member, struct error *error)
{
    return cJSON_GetObjectItemCaseSensitive(object, member->string) == member ||
           error_set(error, "the key \"%.64s\" is there twice", member->string);
}

static bool check_item(const struct policy_section *section, const cJSON *item, struct error *error)
{
    if (!cJSON_IsObject(item))
        return error_set(error, "it must be an object");
    for (const cJSON *member = item->child; member; member = member->next) {
        if (!has_key(section, member->string))
            return error_set(error, "unknown key \"%.64s\"", member->string);
        if (!check_once(item, member, error))
            return false;
    }
    if (!section->is_named)
        return true;
    const char *name = audit_json_text(item, "name").data;
    return name ? record_check_name(section->type->noun, name, error)
                : error_set(error, "it needs a \"name\", which is a string");
}

static bool check_section(const cJSON *list, struct error *error)
{
    const struct policy_section *section = NULL;
    for (size_t id = 0; id < RECORD_TYPE_COUNT; id++) {
        if (strcmp(policy_sections[id].key, list->string) == 0)
            section = &policy_sections[id];
    }
    if (!section)
        return error_set(error, "unknown key \"%.64s\" at the top level", list->string);
    if (!cJSON_IsArray(list))
        return error_set(error, "\"%s\" must be a list", section->key);
    size_t index = 0;
    for (const cJSON *item = list->child; item; item = item->next, index++) {
        char place[POLICY_PLACE_SIZE];
        policy_name_place(section, index, item, place);
        if (!check_item(section, item, error))
            return error_prefix(error, "%s", place);
    }
    return true;
}

static bool check_document(const cJSON *document, struct error *error)
{
    if (!cJSON_IsObject(document))
        return error_set(error, "a policy is a JSON object, as 'coatcheck policy export' prints");
    const cJSON *version = cJSON_GetObjectItemCaseSensitive(document, "version");
    if (version && !(cJSON_IsNumber(version) && version->valuedouble == POLICY_VERSION))
        return error_set(error, "this coatcheck reads only \"version\": %d", POLICY_VERSION);
    for (const cJSON *member = document->child; member; member = member->next) {
        if (!check_once(document, member, error) ||
            (member != version && !check_section(member, error)))
            return false;
    }
    return true;
}

static cJSON *parse(struct buffer *content, struct error *error)
{
    const char *start = buffer_string(content);
    struct slice text = slice_of(start);
    /* cJSON would end the string there, and so lose the rest of a pattern. */
    size_t nul = slice_find(text, SLICE("\\u0000"));
    if (nul < text.length) {
        error_set(error, "line %zu: a string cannot hold \\u0000", text_file_line(text, nul));
        return NULL;
    }
    const char *end = start;
    cJSON *document = cJSON_ParseWithOpts(start, &end, true);
    if (!document && strspn(start, " \t\n") == text.length)
        error_set(error, "it is empty");
    else if (!document)
        error_set(error, "line %zu: this is not valid JSON",
                  text_file_line(text, (size_t)(end - start)));
    return document;
}

cJSON *policy_read(struct buffer *text, const char *name, struct error *error)
{
    cJSON *document = parse(text, error);
    if (document && check_document(document, error))
        return document;
    cJSON_Delete(document);
    error_prefix(error, "%s", name);
    return NULL;
}

/* Applying */

/* The work on one list. */
struct list_update {
    struct batch *batch;
    const struct policy_section *section;
    struct record_array stored;
    struct record_listing listing; /* of `stored` */
    void *wanted;                  /* a tree of the identities in the file */
    union any_record draft;
};

static void list_update_release(struct list_update *update)
{
    tdestroy(update->wanted, free);
    record_listing_release(&update->listing);
    record_release(update->section->type, &update->draft.record);
    record_release_all(update->section->type, &update->stored);
}

static int order_texts(const void *a, const void *b)
{
    return strcmp(a, b);
}

/* A rule or a capture has gone already if its agent has. */
static bool is_removed(const struct batch *batch, const struct record_type *type,
                       const struct record *record)
{
    const struct batch_entry *entry = batch_peek(batch, type, record->name);
    return entry && entry->is_removed;
}

/* The stored record of the item's name, or else a new one. */
static bool start_draft(struct list_update *update, const cJSON *item)
{
    struct batch *batch = update->batch;
    struct error *error = &batch->error->text;
    const struct record_type *type = update->section->type;
    record_release(type, &update->draft.record);
    if (type == &rule_record_type)
        return rule_record_init(&update->draft.rule, RULE_DENY, "", batch->now_ms, error);
    if (type == &capture_record_type)
        return capture_record_init(&update->draft.capture, "", batch->now_ms, error);
    const struct batch_entry *entry = batch_find(batch, type, audit_json_text(item, "name").data);
    if (!entry)
        return false;
    if (entry->after)
        return record_copy(type, &update->draft.record, entry->after) || batch_lacks_memory(batch);
    if (type == &agent_record_type)
        return agent_record_init(&update->draft.agent, entry->name, batch->now_ms, error);
    if (type == &identity_record_type)
        return record_init(&update->draft.record, entry->name, batch->now_ms, error);
    return error_set(error,
                     "this home has no such %s, and a policy holds no %s: run 'coatcheck %s add' "
                     "first",
                     type->noun, type == &secret_record_type ? "values" : "tokens", type->noun);
}

static bool stage_item(struct list_update *update, const cJSON *item, const char *place)
{
    struct batch *batch = update->batch;
    struct error *error = &batch->error->text;
    const struct record_type *type = update->section->type;
    struct record *draft = &update->draft.record;
    if (!start_draft(update, item) || !policy_read_item(type, item, draft, error))
        return false;
    if (is_of_owned_agent(batch->txn, type, draft))
        return error_set(error,
                         "the agent %s was issued or enrolled, so neither it nor what is for it "
                         "has a place in a policy",
                         type == &agent_record_type ? draft->name : record_agent(type, draft));
    if (!policy_includes(type, draft))
        return error_set(error, "what was captured, or is of one 'run', has no place in a policy");
    char *identity = policy_identity(type, draft);
    char *const *node = identity ? tsearch(identity, &update->wanted, order_texts) : NULL;
    if (!node || *node != identity) {
        free(identity);
        return node ? error_set(error, "it is in the list twice") : batch_lacks_memory(batch);
    }
    const struct listed_record *stored =
        !update->listing.count ? NULL
                               : bsearch(node, update->listing.items, update->listing.count,
                                         sizeof *stored, text_order);
    if (stored && !is_removed(batch, type, stored->record) &&
        (!update->section->is_named || record_same(type, stored->record, draft)))
        return true;
    struct batch_entry *entry = batch_put(batch, type, draft);
    return entry && record_set_text(&entry->place, place, error) &&
           (!entry->before || void_earlier_state(batch, entry));
}

static bool stage_unlisted(struct batch *batch, const struct record_type *type,
                           const struct record *record)
{
    if (type == &secret_record_type)
        return text_list_append(&batch->result->unlisted_secrets, record->name) ||
               batch_lacks_memory(batch);
    return is_removed(batch, type, record) ||
           ((type != &capture_record_type ||
             check_no_login_is_lost(batch, (const struct capture_record *)record) ||
             error_prefix(&batch->error->text, "captures")) &&
            batch_remove(batch, type, record->name));
}

static bool stage_list(struct batch *batch, const struct policy_section *section, const cJSON *list)
{
    SCOPED(list_update_release)
    struct list_update update = {.batch = batch, .section = section, .listing = EMPTY_LISTING};
    if (!record_load_all(section->type, batch->txn, &update.stored, &batch->error->text))
        return batch_fail(batch, ADMIN_UNAVAILABLE);
    if (!list_records(&update.listing, batch->txn, section->type, update.stored))
        return batch_lacks_memory(batch);
    size_t index = 0;
    for (const cJSON *item = list->child; item; item = item->next, index++) {
        char place[POLICY_PLACE_SIZE];
        policy_name_place(section, index, item, place);
        if (!stage_item(&update, item, place))
            return error_prefix(&batch->error->text, "%s", place);
    }
    for (size_t i = 0; i < update.listing.count; i++) {
        const struct listed_record *stored = &update.listing.items[i];
        if (!tfind(stored->identity, &update.wanted, order_texts) &&
            !stage_unlisted(batch, section->type, stored->record))
            return false;
    }
    return true;
}

bool stage_policy(struct batch *batch, const struct admin_op *op)
{
    batch->is_policy = true;
    for (size_t id = 0; id < RECORD_TYPE_COUNT; id++) {
        const cJSON *list = cJSON_GetObjectItemCaseSensitive(op->document, policy_sections[id].key);
        if (list && !stage_list(batch, &policy_sections[id], list))
            return false;
    }
    return true;
}

/* The difference */

static bool note_difference(struct batch *batch, struct buffer *line)
{
    return batch_log(batch, POLICY_LOGGED_NAME, line) &&
           (text_list_append(&batch->result->differences, buffer_string(line)) ||
            batch_lacks_memory(batch));
}

static void append_value(struct buffer *out, const cJSON *value)
{
    if (value)
        json_tree(&(struct json_writer){out, .keeps_bytes = true}, NULL, value);
    else
        buffer_append_text(out, "none");
}

/* A line for a record that comes or goes, or for each field that differs. */
static bool report_entry(struct batch *batch, const struct listed_record *item)
{
    const struct batch_entry *entry = item->entry;
    const struct record_type *type = entry->type;
    SCOPED(buffer_release) struct buffer line = BUFFER_UP_TO(STORE_SIZE_MAX);
    if (!entry->before || !entry->after) {
        buffer_printf(&line, "%c %s ", entry->after ? '+' : '-', type->noun);
        policy_append_item(&line, type, item->record);
        return note_difference(batch, &line);
    }
    SCOPED(json_free) cJSON *before = policy_make_item(type, entry->before);
    SCOPED(json_free) cJSON *after = policy_make_item(type, entry->after);
    bool is_done = (before && after) || batch_lacks_memory(batch);
    for (size_t i = 0; is_done && i < type->field_count; i++) {
        const struct record_field *field = &type->fields[i];
        if (field->is_local || record_same_field(field, entry->before, entry->after))
            continue;
        buffer_clear(&line);
        buffer_printf(&line, "~ %s %s: %s ", type->noun, entry->name, field->key);
        append_value(&line, cJSON_GetObjectItemCaseSensitive(before, field->key));
        buffer_append_text(&line, " -> ");
        append_value(&line, cJSON_GetObjectItemCaseSensitive(after, field->key));
        is_done = note_difference(batch, &line);
    }
    return is_done;
}

static bool report_type(struct batch *batch, const struct record_type *type)
{
    SCOPED(record_listing_release) struct record_listing changed = EMPTY_LISTING;
    for (const struct batch_entry *entry = batch->first; entry; entry = entry->next) {
        const struct record *record = entry->after ? entry->after : entry->before;
        if (entry->type == type && record && batch_entry_is_changed(entry) &&
            !list_record(&changed, type, record, entry))
            return batch_lacks_memory(batch);
    }
    sort_listing(&changed);
    bool is_done = true;
    for (size_t i = 0; is_done && i < changed.count; i++)
        is_done = report_entry(batch, &changed.items[i]);
    return is_done;
}

bool report_policy(struct batch *batch)
{
    bool is_done = true;
    for (size_t id = 0; is_done && id < RECORD_TYPE_COUNT; id++)
        is_done = report_type(batch, policy_sections[id].type);
    return is_done;
}
