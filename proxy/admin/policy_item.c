#include "proxy/admin/policy_item.h"

#include <string.h>

#include "proxy/base/counter_map.h"
#include "tokenizer/base/duration.h"

const struct policy_section policy_sections[RECORD_TYPE_COUNT] = {
    [RECORD_SECRET] = {"secrets", &secret_record_type, true},
    [RECORD_AGENT] = {"agents", &agent_record_type, true},
    [RECORD_RULE] = {"rules", &rule_record_type, false},
    [RECORD_CAPTURE] = {"captures", &capture_record_type, false},
    [RECORD_OPERATOR] = {"operators", &operator_record_type, true},
    [RECORD_IDENTITY] = {"identities", &identity_record_type, true},
};

/* Writing */

/* Times are stored as numbers, and written as people read them. */
void policy_write_field(struct json_writer *json, const struct record *record,
                        const struct record_field *field)
{
    if (field->type != FIELD_TIME && field->type != FIELD_SPAN) {
        record_write_field(json, record, field);
        return;
    }
    int64_t ms = *(const int64_t *)record_field_at(record, field);
    if (!ms)
        return;
    char text[MOMENT_TEXT_SIZE];
    if (field->type == FIELD_TIME)
        moment_format(ms, text);
    else
        duration_format(ms, text);
    json_string(json, field->key, text);
}

void policy_append_item(struct buffer *out, const struct record_type *type,
                        const struct record *record)
{
    struct json_writer json = {out, .keeps_bytes = true};
    json_open(&json, NULL, '{');
    if (policy_sections[type->id].is_named)
        json_string(&json, "name", record->name);
    for (size_t i = 0; i < type->field_count; i++) {
        if (!type->fields[i].is_local)
            policy_write_field(&json, record, &type->fields[i]);
    }
    json_close(&json, '}');
}

cJSON *policy_make_item(const struct record_type *type, const struct record *record)
{
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(STORE_SIZE_MAX);
    policy_append_item(&text, type, record);
    return text.failed ? NULL : cJSON_Parse(buffer_string(&text));
}

/* Reading */

static bool blame_value(const struct record_field *field, struct error *error)
{
    static const char *const shapes[] = {
        [FIELD_TEXT] = "a string",
        [FIELD_OPTIONAL_TEXT] = "a string",
        [FIELD_LIST] = "a list of strings",
        [FIELD_TIME] = "a time, as in \"2026-01-31T09:30:00Z\"",
        [FIELD_SPAN] = "a duration, as in \"12h\"",
        [FIELD_NUMBER] = "a whole number above 0",
        [FIELD_FLAG] = "true or false",
    };
    if (field->type != FIELD_CHOICE)
        return error_set(error, "\"%s\" must be %s", field->key, shapes[field->type]);
    SCOPED(buffer_release) struct buffer choices = BUFFER_UP_TO(ERROR_TEXT_MAX);
    for (size_t i = 0; field->choices[i]; i++)
        buffer_printf(&choices, "%s\"%s\"", i ? " or " : "", field->choices[i]);
    return error_set(error, "\"%s\" must be %s", field->key, buffer_string(&choices));
}

/* A duration would be a moment too, but another one at each apply. */
static bool parse_time(const struct record_field *field, const char *text, int64_t *ms)
{
    if (field->type == FIELD_SPAN)
        return duration_parse(slice_of(text), ms, ERROR_IGNORED);
    return strchr(text, '-') && moment_parse(text, 0, ms, ERROR_IGNORED) && *ms > 0;
}

static bool check_distinct(const struct record_field *field, const cJSON *list, struct error *error)
{
    SCOPED(counter_map_release) struct counter_map seen = {0};
    for (const cJSON *item = list->child; item; item = item->next) {
        struct counter_map_row *row = NULL;
        if (!counter_map_count(&seen, item->valuestring, &row, error))
            return false;
        if (row && row->count > 1)
            return error_set(error, "\"%s\" has \"%.128s\" twice", field->key, row->text);
    }
    return true;
}

static bool read_field(const struct record_field *field, const cJSON *value, struct record *record,
                       struct error *error)
{
    if (value && (field->type == FIELD_TIME || field->type == FIELD_SPAN)) {
        int64_t ms = 0;
        if (!cJSON_IsString(value) || !parse_time(field, value->valuestring, &ms))
            return blame_value(field, error);
        memcpy(record_field_at(record, field), &ms, sizeof ms);
        return true;
    }
    /* Zero is how "no limit" is stored, which is not what its writer would mean. */
    bool is_zero = value && field->type == FIELD_NUMBER && value->valuedouble == 0;
    if (is_zero || !record_set_field(record, field, value))
        return blame_value(field, error);
    return !value || field->type != FIELD_LIST || check_distinct(field, value, error);
}

static bool read_fields(const struct record_type *type, const cJSON *item, bool is_patch,
                        struct record *record, struct error *error)
{
    SCOPED(json_free) cJSON *present = policy_make_item(type, record);
    for (size_t i = 0; i < type->field_count; i++) {
        const struct record_field *field = &type->fields[i];
        const cJSON *value = cJSON_GetObjectItemCaseSensitive(item, field->key);
        if (field->is_local || (is_patch && !value))
            continue;
        value = cJSON_IsNull(value) ? NULL : value;
        /* So a time keeps its milliseconds, and a secret the variable that it must have. */
        bool stays =
            value
                ? cJSON_Compare(cJSON_GetObjectItemCaseSensitive(present, field->key), value, true)
                : !is_patch && policy_sections[type->id].is_named && field->type == FIELD_TEXT;
        if (!stays && !read_field(field, value, record, error))
            return false;
    }
    return true;
}

bool policy_read_item(const struct record_type *type, const cJSON *item, struct record *record,
                      struct error *error)
{
    return read_fields(type, item, false, record, error);
}

bool policy_patch_item(const struct record_type *type, const cJSON *patch, struct record *record,
                       struct error *error)
{
    return read_fields(type, patch, true, record, error);
}
