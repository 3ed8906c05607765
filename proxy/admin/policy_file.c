#include "proxy/admin/policy_file.h"

#include <stdlib.h>
#include <string.h>

#include "proxy/base/duration.h"
#include "proxy/cli/output.h"
#include "proxy/cli/run_agent.h"
#include "proxy/policy/model/capture_record.h"
#include "proxy/policy/model/rule_record.h"
#include "proxy/policy/model/secret_record.h"
#include "proxy/store/records.h"

/* A pause is the home's own, so that no routine apply can end one. */
/* clang-format off */
static const char *const own_of_secrets[] = {
    "value", "old", "placeholder", "rotated", "paused", "returned_by", "realms",
    "captured_for", "captured_by", "captured_field", "session", "endpoint_slots", "issued",
    "token_revision", "tokens", "token_issued", "token_expires", "token_doubted",
    "refresh_tokens", "refresh_root", "renewal_failed", "renewal_retry", "renewal_problem",
    NULL,
};
/* clang-format on */
static const char *const own_of_agents[] = {"key", "paused", "returned_by", "passes", NULL};
static const char *const own_of_rules[] = {"passes", NULL};
static const char *const none[] = {NULL};

const struct section policy_sections[SECTION_COUNT] = {
    [SECTION_SECRETS] = {"secrets", &secret_record_type, true, own_of_secrets},
    [SECTION_AGENTS] = {"agents", &agent_record_type, true, own_of_agents},
    [SECTION_RULES] = {"rules", &rule_record_type, false, own_of_rules},
    [SECTION_CAPTURES] = {"captures", &capture_record_type, false, none},
};

bool policy_includes(enum section_id id, const struct record *record)
{
    if (id == SECTION_SECRETS)
        return !((const struct secret_record *)record)->captured.agent;
    const char *agent = record->name;
    if (id == SECTION_RULES)
        agent = ((const struct rule_record *)record)->agent;
    else if (id == SECTION_CAPTURES)
        agent = ((const struct capture_record *)record)->agent;
    return !visitor_has_name(slice_of(agent));
}

const struct record_field *policy_find_field(const struct section *section, const char *key)
{
    for (const char *const *own = section->own_fields; *own; own++) {
        if (strcmp(*own, key) == 0)
            return NULL;
    }
    for (size_t i = 0; i < section->type->field_count; i++) {
        if (strcmp(section->type->fields[i].key, key) == 0)
            return &section->type->fields[i];
    }
    return NULL;
}

/* Times are stored as numbers, and written as people read them. */
static bool add_field(cJSON *item, const struct record *record, const struct record_field *field)
{
    if (field->type != FIELD_TIME && field->type != FIELD_SPAN) {
        SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(OUTPUT_MAX);
        struct json_writer json = {&text, .keeps_bytes = true};
        json_open(&json, NULL, '{');
        record_write_field(&json, record, field);
        json_close(&json, '}');
        SCOPED(json_free) cJSON *parsed = cJSON_Parse(buffer_string(&text));
        cJSON *value = cJSON_DetachItemFromObjectCaseSensitive(parsed, field->key);
        return parsed && (!value || cJSON_AddItemToObject(item, field->key, value));
    }
    int64_t ms = 0;
    memcpy(&ms, (const char *)record + field->offset, sizeof ms);
    if (!ms)
        return true;
    char text[MOMENT_TEXT_SIZE];
    if (field->type == FIELD_TIME)
        moment_format(ms, text);
    else
        duration_format(ms, text);
    return cJSON_AddStringToObject(item, field->key, text) != NULL;
}

cJSON *policy_item(const struct section *section, const struct record *record)
{
    cJSON *item = cJSON_CreateObject();
    bool made = item && (!section->is_named || cJSON_AddStringToObject(item, "name", record->name));
    for (size_t i = 0; made && i < section->type->field_count; i++) {
        const struct record_field *field = &section->type->fields[i];
        made = !policy_find_field(section, field->key) || add_field(item, record, field);
    }
    if (made)
        return item;
    cJSON_Delete(item);
    return NULL;
}

static void append_json(struct buffer *out, const cJSON *value)
{
    char *text = value ? cJSON_PrintUnformatted(value) : NULL;
    out->failed |= value && !text;
    buffer_append_text(out, text ? text : "none");
    cJSON_free(text);
}

void policy_append_identity(struct buffer *out, const struct section *section, const cJSON *item)
{
    if (section->is_named)
        buffer_append(out, audit_json_text(item, "name"));
    else
        append_json(out, item);
}

struct sortable {
    struct buffer identity;
    cJSON *item;
};

static int compare_sortables(const void *a, const void *b)
{
    return slice_compare(buffer_view(&((const struct sortable *)a)->identity),
                         buffer_view(&((const struct sortable *)b)->identity));
}

/* Sorted, so that equal policies are equal files. */
static bool add_items(cJSON *list, enum section_id id, struct record_array records)
{
    const struct section *section = &policy_sections[id];
    struct sortable *items = calloc(records.count + 1, sizeof *items);
    if (!items)
        return false;
    size_t count = 0;
    for (size_t i = 0; i < records.count; i++) {
        const struct record *record = (void *)((char *)records.items + i * section->type->size);
        if (!policy_includes(id, record))
            continue;
        items[count] = (struct sortable){BUFFER_UP_TO(OUTPUT_MAX), policy_item(section, record)};
        policy_append_identity(&items[count].identity, section, items[count].item);
        count++;
    }
    qsort(items, count, sizeof *items, compare_sortables);
    bool added = true;
    for (size_t i = 0; i < count; i++) {
        added &= cJSON_AddItemToArray(list, items[i].item) && !items[i].identity.failed;
        buffer_release(&items[i].identity);
    }
    free(items);
    return added;
}

static bool add_section(cJSON *document, enum section_id id, struct store_txn *txn,
                        struct error *error)
{
    const struct section *section = &policy_sections[id];
    cJSON *list = cJSON_AddArrayToObject(document, section->key);
    struct record_array records = {0};
    bool added = record_load_all(section->type, txn, &records, error) &&
                 ((list && add_items(list, id, records)) || error_set(error, "out of memory"));
    record_release_all(section->type, &records);
    return added;
}

cJSON *policy_export(struct store_txn *txn, struct error *error)
{
    cJSON *document = cJSON_CreateObject();
    bool made = cJSON_AddNumberToObject(document, "version", POLICY_VERSION) ||
                error_set(error, "out of memory");
    for (enum section_id id = 0; made && id < SECTION_COUNT; id++)
        made = add_section(document, id, txn, error);
    if (made)
        return document;
    cJSON_Delete(document);
    return NULL;
}

void policy_write(struct json_writer *json, const char *key, const cJSON *value)
{
    if (cJSON_IsString(value)) {
        json_string(json, key, value->valuestring);
    } else if (cJSON_IsBool(value)) {
        json_bool(json, key, cJSON_IsTrue(value));
    } else if (cJSON_IsNumber(value)) {
        json_number(json, key, (uint64_t)value->valuedouble);
    } else {
        json_open(json, key, cJSON_IsArray(value) ? '[' : '{');
        for (const cJSON *child = value->child; child; child = child->next)
            policy_write(json, child->string, child);
        json_close(json, cJSON_IsArray(value) ? ']' : '}');
    }
}

static bool note_item(struct text_list *lines, char sign, const struct section *section,
                      const cJSON *item)
{
    SCOPED(buffer_release) struct buffer line = BUFFER_UP_TO(OUTPUT_MAX);
    buffer_printf(&line, "%c %s ", sign, section->type->noun);
    append_json(&line, item);
    return !line.failed && text_list_append(lines, buffer_string(&line));
}

static bool note_fields(struct text_list *lines, const struct section *section, const cJSON *before,
                        const cJSON *after)
{
    for (size_t i = 0; i < section->type->field_count; i++) {
        const char *key = section->type->fields[i].key;
        const cJSON *old = cJSON_GetObjectItemCaseSensitive(before, key);
        const cJSON *new = cJSON_GetObjectItemCaseSensitive(after, key);
        if (old == new || cJSON_Compare(old, new, true))
            continue;
        SCOPED(buffer_release) struct buffer line = BUFFER_UP_TO(OUTPUT_MAX);
        buffer_printf(&line, "~ %s %.*s: %s ", section->type->noun,
                      SLICE_ARGS(audit_json_text(after, "name")), key);
        append_json(&line, old);
        buffer_append_text(&line, " -> ");
        append_json(&line, new);
        if (line.failed || !text_list_append(lines, buffer_string(&line)))
            return false;
    }
    return true;
}

static bool compare_lists(const struct section *section, const cJSON *old, const cJSON *new,
                          struct text_list *lines)
{
    bool noted = true;
    while (noted && (old || new)) {
        SCOPED(buffer_release) struct buffer first = BUFFER_UP_TO(OUTPUT_MAX);
        SCOPED(buffer_release) struct buffer second = BUFFER_UP_TO(OUTPUT_MAX);
        policy_append_identity(&first, section, old);
        policy_append_identity(&second, section, new);
        int order = !old ? 1 : !new ? -1 : slice_compare(buffer_view(&first), buffer_view(&second));
        noted = !first.failed && !second.failed &&
                (order ? note_item(lines, order < 0 ? '-' : '+', section, order < 0 ? old : new)
                       : note_fields(lines, section, old, new));
        old = old && order <= 0 ? old->next : old;
        new = new &&order >= 0 ? new->next : new;
    }
    return noted;
}

bool policy_compare(const cJSON *before, const cJSON *after, struct text_list *lines,
                    struct error *error)
{
    for (enum section_id id = 0; id < SECTION_COUNT; id++) {
        const struct section *section = &policy_sections[id];
        if (!compare_lists(section, cJSON_GetObjectItemCaseSensitive(before, section->key)->child,
                           cJSON_GetObjectItemCaseSensitive(after, section->key)->child, lines))
            return error_set(error, "out of memory");
    }
    return true;
}
