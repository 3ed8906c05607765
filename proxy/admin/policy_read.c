#include "proxy/admin/policy_read.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "proxy/base/duration.h"
#include "proxy/base/file.h"
#include "proxy/base/json.h"
#include "proxy/base/text_file.h"
#include "proxy/cli/counter_map.h"

enum {
    FILE_LENGTH_MAX = 16 * 1024 * 1024
};

bool policy_blame(const struct section *section, size_t index, const cJSON *item,
                  struct error *error)
{
    struct slice name = audit_json_text(item, section->is_named ? "name" : "pattern");
    if (!name.length)
        return error_prefix(error, "%s[%zu]", section->key, index);
    return error_prefix(error, "%s[%zu] (%.*s)", section->key, index,
                        SLICE_ARGS(slice_take(name, RECORD_NAME_LENGTH_MAX)));
}

static bool check_once(const cJSON *object, const cJSON *member, struct error *error)
{
    return cJSON_GetObjectItemCaseSensitive(object, member->string) == member ||
           error_set(error, "the key \"%.64s\" is there twice", member->string);
}

static bool check_item(const struct section *section, const cJSON *item, struct error *error)
{
    if (!cJSON_IsObject(item))
        return error_set(error, "it must be an object");
    for (const cJSON *member = item->child; member; member = member->next) {
        bool is_name = section->is_named && strcmp(member->string, "name") == 0;
        if (!is_name && !policy_find_field(section, member->string))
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
    const struct section *section = NULL;
    for (enum section_id id = 0; id < SECTION_COUNT; id++) {
        if (strcmp(policy_sections[id].key, list->string) == 0)
            section = &policy_sections[id];
    }
    if (!section)
        return error_set(error, "unknown key \"%.64s\" at the top level", list->string);
    if (!cJSON_IsArray(list))
        return error_set(error, "\"%s\" must be a list", section->key);
    size_t index = 0;
    for (const cJSON *item = list->child; item; item = item->next, index++) {
        if (!check_item(section, item, error))
            return policy_blame(section, index, item, error);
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

cJSON *policy_read(const char *path, struct error *error)
{
    bool is_stdin = strcmp(path, "-") == 0;
    const char *name = is_stdin ? "stdin" : path;
    SCOPED(file_close) int file = is_stdin ? -1 : open(path, O_RDONLY | O_CLOEXEC);
    if (!is_stdin && file < 0) {
        error_set_errno(error, "cannot open %s", path);
        return NULL;
    }
    SCOPED(buffer_release) struct buffer content = BUFFER_UP_TO(FILE_LENGTH_MAX);
    if (!text_file_read(is_stdin ? STDIN_FILENO : file, name, &content, error))
        return NULL;
    cJSON *document = parse(&content, error);
    if (document && check_document(document, error))
        return document;
    cJSON_Delete(document);
    error_prefix(error, "%s", name);
    return NULL;
}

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
    struct error ignored;
    if (field->type == FIELD_SPAN)
        return duration_parse(slice_of(text), ms, &ignored);
    return strchr(text, '-') && moment_parse(text, 0, ms, &ignored) && *ms > 0;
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
        memcpy((char *)record + field->offset, &ms, sizeof ms);
        return true;
    }
    /* Zero is how "no limit" is stored, which is not what its writer would mean. */
    bool is_zero = value && field->type == FIELD_NUMBER && value->valuedouble == 0;
    if (is_zero || !record_set_field(record, field, value))
        return blame_value(field, error);
    return !value || field->type != FIELD_LIST || check_distinct(field, value, error);
}

bool policy_read_item(const struct section *section, const cJSON *item, struct record *record,
                      struct error *error)
{
    SCOPED(json_free) cJSON *present = policy_item(section, record);
    for (size_t i = 0; i < section->type->field_count; i++) {
        const struct record_field *field = &section->type->fields[i];
        const cJSON *value = cJSON_GetObjectItemCaseSensitive(item, field->key);
        value = cJSON_IsNull(value) ? NULL : value;
        /* So a time keeps its milliseconds, and a secret the variable that it must have. */
        bool stays = value ? cJSON_Compare(cJSON_GetObjectItemCaseSensitive(present, field->key),
                                           value, true)
                           : section->is_named && field->type == FIELD_TEXT;
        if (!stays && policy_find_field(section, field->key) &&
            !read_field(field, value, record, error))
            return false;
    }
    return true;
}
