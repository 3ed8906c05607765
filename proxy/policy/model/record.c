#include "proxy/policy/model/record.h"

#include <openssl/rand.h>
#include <stdlib.h>
#include <string.h>

#include "proxy/policy/model/action.h"
#include "proxy/policy/model/rate.h"
#include "tokenizer/base/ascii.h"
#include "tokenizer/base/encode.h"

/* cJSON reads numbers as doubles, which hold whole numbers of 15 digits exactly. */
#define NUMBER_MAX 1e15

void secret_list_push(struct secret_list *list, const struct secret *value)
{
    struct secret *retained = secret_retain(value);
    if (list->count == SECRET_LIST_MAX)
        secret_free(&list->items[--list->count]);
    for (size_t i = list->count++; i; i--)
        list->items[i] = list->items[i - 1];
    list->items[0] = retained;
}

void secret_list_remove(struct secret_list *list, const struct secret *value)
{
    struct secret_list kept = {0};
    for (size_t i = 0; i < list->count; i++) {
        if (secret_equal(list->items[i], value))
            secret_free(&list->items[i]);
        else
            kept.items[kept.count++] = list->items[i];
    }
    *list = kept;
}

bool record_set_text(char **field, const char *text, struct error *error)
{
    char *copy = text ? strdup(text) : NULL;
    if (text && !copy)
        return error_no_memory(error);
    free(*field);
    *field = copy;
    return true;
}

bool record_is_expired(int64_t expires_ms, int64_t now_ms)
{
    return expires_ms && now_ms >= expires_ms;
}

bool record_random_text(char *text, size_t size, struct error *error)
{
    if (RAND_bytes((unsigned char *)text, (int)size) != 1)
        return error_set(error, "the system has no random numbers to give");
    for (size_t i = 0; i + 1 < size; i++)
        text[i] = "0123456789abcdef"[text[i] & 0xf];
    text[size - 1] = '\0';
    return true;
}

bool record_init(struct record *record, const char *name, int64_t now_ms, struct error *error)
{
    record->created_ms = now_ms;
    return record_set_text(&record->name, name, error) &&
           record_random_text(record->uid, sizeof record->uid, error);
}

/* A name needs no escaping in a URL, a shell or a file's name, and never looks like an option. */
static bool is_name(struct slice name)
{
    for (size_t i = 0; i < name.length; i++) {
        if (!ascii_is_alnum(name.data[i]) && !ascii_is_one_of(name.data[i], i ? "_-." : "_"))
            return false;
    }
    return name.length > 0 && name.length <= RECORD_NAME_LENGTH_MAX;
}

/* It does not quote the name: `NAME=value` is a likely mistake. */
bool record_check_name(const char *noun, const char *name, struct error *error)
{
    return is_name(slice_of(name)) ||
           error_set(error,
                     "bad %s name: use up to %d letters, digits, '_', '-' and '.', "
                     "and do not start with '-' or '.'",
                     noun, RECORD_NAME_LENGTH_MAX);
}

/* Fields */

static const struct record_field common_fields[] = {
    {"name", FIELD_TEXT, .offset = offsetof(struct record, name)},
    {"created", FIELD_TIME, .offset = offsetof(struct record, created_ms)},
};

static size_t count_fields(const struct record_type *type)
{
    return COUNT_OF(common_fields) + type->field_count;
}

static const struct record_field *field_at(const struct record_type *type, size_t i)
{
    size_t common = COUNT_OF(common_fields);
    return i < common ? &common_fields[i] : &type->fields[i - common];
}

const struct record_field *record_find_field(const struct record_type *type, struct slice key)
{
    for (size_t i = 0; i < count_fields(type); i++) {
        if (slice_equal(slice_of(field_at(type, i)->key), key))
            return field_at(type, i);
    }
    return NULL;
}

/* What a field may hold. Only the member of its type may be touched. */
union field_value {
    char *text;
    struct text_list list;
    int64_t number;
    bool flag;
    unsigned choice;
    struct secret *secret;
    struct secret_list secrets;
};

void *record_field_at(const struct record *record, const struct record_field *field)
{
    return (char *)record + field->offset;
}

static size_t size_of(const struct record_field *field)
{
    static const size_t sizes[] = {
        [FIELD_TEXT] = sizeof(char *),
        [FIELD_OPTIONAL_TEXT] = sizeof(char *),
        [FIELD_LIST] = sizeof(struct text_list),
        [FIELD_TIME] = sizeof(int64_t),
        [FIELD_SPAN] = sizeof(int64_t),
        [FIELD_NUMBER] = sizeof(int64_t),
        [FIELD_FLAG] = sizeof(bool),
        [FIELD_CHOICE] = sizeof(unsigned),
        [FIELD_SECRET] = sizeof(struct secret *),
        [FIELD_SECRETS] = sizeof(struct secret_list),
    };
    return sizes[field->type];
}

/* A shallow copy, which borrows from the record. */
static union field_value value_of(const struct record *record, const struct record_field *field)
{
    union field_value value = {.secrets = {{0}, 0}};
    memcpy(&value, record_field_at(record, field), size_of(field));
    return value;
}

static bool is_text(const struct record_field *field)
{
    return field->type == FIELD_TEXT || field->type == FIELD_OPTIONAL_TEXT;
}

static bool is_number(const struct record_field *field)
{
    return field->type == FIELD_TIME || field->type == FIELD_SPAN || field->type == FIELD_NUMBER;
}

static bool is_required(const struct record_field *field)
{
    return field->type == FIELD_TEXT || field->type == FIELD_CHOICE;
}

/* A single secret is a list of one. It is empty for a field of another type. */
static struct secret_list secrets_of(const struct record *record, const struct record_field *field)
{
    if (field->type == FIELD_SECRETS)
        return value_of(record, field).secrets;
    struct secret *secret = field->type == FIELD_SECRET ? value_of(record, field).secret : NULL;
    return (struct secret_list){{secret}, secret != NULL};
}

static void clear_field(struct record *record, const struct record_field *field)
{
    struct secret_list secrets = secrets_of(record, field);
    for (size_t i = 0; i < secrets.count; i++)
        secret_free(&secrets.items[i]);
    if (is_text(field))
        free(value_of(record, field).text);
    else if (field->type == FIELD_LIST)
        text_list_clear(record_field_at(record, field));
    memset(record_field_at(record, field), 0, size_of(field));
}

void record_release(const struct record_type *type, struct record *record)
{
    for (size_t i = 0; i < count_fields(type); i++)
        clear_field(record, field_at(type, i));
    memset(record, 0, type->size);
}

bool record_copy_field(const struct record_field *field, struct record *to,
                       const struct record *from)
{
    union field_value value = value_of(from, field);
    clear_field(to, field);
    if (is_text(field))
        return record_set_text(record_field_at(to, field), value.text, ERROR_IGNORED);
    if (field->type == FIELD_LIST) {
        bool is_copied = true;
        for (size_t i = 0; is_copied && i < value.list.count; i++)
            is_copied = text_list_append(record_field_at(to, field), value.list.items[i]);
        return is_copied;
    }
    struct secret_list secrets = secrets_of(from, field);
    for (size_t i = 0; i < secrets.count; i++)
        secrets.items[i] = secret_retain(secrets.items[i]);
    memcpy(record_field_at(to, field), &value, size_of(field));
    return true;
}

bool record_copy(const struct record_type *type, struct record *copy, const struct record *record)
{
    memset(copy, 0, type->size);
    memcpy(copy->uid, record->uid, sizeof copy->uid);
    bool is_copied = true;
    for (size_t i = 0; is_copied && i < count_fields(type); i++)
        is_copied = record_copy_field(field_at(type, i), copy, record);
    return is_copied;
}

bool record_same_field(const struct record_field *field, const struct record *a,
                       const struct record *b)
{
    const union field_value first = value_of(a, field);
    const union field_value second = value_of(b, field);
    if (is_text(field))
        return slice_equal(slice_of(first.text), slice_of(second.text));
    if (field->type == FIELD_LIST) {
        bool is_same = first.list.count == second.list.count;
        for (size_t i = 0; is_same && i < first.list.count; i++)
            is_same = strcmp(first.list.items[i], second.list.items[i]) == 0;
        return is_same;
    }
    const struct secret_list mine = secrets_of(a, field);
    const struct secret_list theirs = secrets_of(b, field);
    bool is_same = mine.count == theirs.count;
    for (size_t i = 0; is_same && i < mine.count; i++)
        is_same = secret_equal(mine.items[i], theirs.items[i]);
    return is_same && (mine.count || memcmp(record_field_at(a, field), record_field_at(b, field),
                                            size_of(field)) == 0);
}

bool record_same(const struct record_type *type, const struct record *a, const struct record *b)
{
    for (size_t i = 0; i < type->field_count; i++) {
        if (!record_same_field(&type->fields[i], a, b))
            return false;
    }
    return true;
}

const char *record_agent(const struct record_type *type, const struct record *record)
{
    const struct record_field *field = record_find_field(type, SLICE("agent"));
    return field ? value_of(record, field).text : NULL;
}

struct text_list *record_secrets(const struct record_type *type, const struct record *record)
{
    const struct record_field *field = record_find_field(type, SLICE("secrets"));
    return field ? record_field_at(record, field) : NULL;
}

/* Narrowing */

const char *record_find_item(const struct record_field *field, const struct text_list *list,
                             const char *item)
{
    for (size_t i = 0; i < list->count; i++) {
        if (strcmp(list->items[i], item) == 0 ||
            (field->same_item && field->same_item(list->items[i], item)))
            return list->items[i];
    }
    return NULL;
}

bool narrows_always(const struct record_field *field, const struct record *before,
                    const struct record *after)
{
    (void)field, (void)before, (void)after;
    return true;
}

bool narrows_if_set(const struct record_field *field, const struct record *before,
                    const struct record *after)
{
    return value_of(after, field).flag >= value_of(before, field).flag;
}

bool narrows_if_cleared(const struct record_field *field, const struct record *before,
                        const struct record *after)
{
    return value_of(after, field).flag <= value_of(before, field).flag;
}

/* Whether the list of `whole` has every item of the list of `part`. */
static bool has_all_items(const struct record_field *field, const struct record *whole,
                          const struct record *part)
{
    const struct text_list *items = record_field_at(part, field);
    for (size_t i = 0; i < items->count; i++) {
        if (!record_find_item(field, record_field_at(whole, field), items->items[i]))
            return false;
    }
    return true;
}

bool narrows_by_adding(const struct record_field *field, const struct record *before,
                       const struct record *after)
{
    return has_all_items(field, after, before);
}

bool narrows_by_removing(const struct record_field *field, const struct record *before,
                         const struct record *after)
{
    return has_all_items(field, before, after);
}

bool narrows_as_filter(const struct record_field *field, const struct record *before,
                       const struct record *after)
{
    return !value_of(before, field).list.count ||
           (value_of(after, field).list.count && has_all_items(field, before, after));
}

bool narrows_as_limit(const struct record_field *field, const struct record *before,
                      const struct record *after)
{
    int64_t old = value_of(before, field).number;
    int64_t new = value_of(after, field).number;
    return !old || (new != 0 && new <= old);
}

bool narrows_as_rate(const struct record_field *field, const struct record *before,
                     const struct record *after)
{
    return rate_narrows(value_of(before, field).text, value_of(after, field).text);
}

bool narrows_as_token_budget(const struct record_field *field, const struct record *before,
                             const struct record *after)
{
    return token_budget_narrows(value_of(before, field).text, value_of(after, field).text);
}

bool narrows_as_action_limit(const struct record_field *field, const struct record *before,
                             const struct record *after)
{
    return action_limit_narrows(record_field_at(before, field), record_field_at(after, field));
}

bool record_narrows(const struct record_type *type, const struct record *before,
                    const struct record *after)
{
    for (size_t i = 0; i < type->field_count; i++) {
        const struct record_field *field = &type->fields[i];
        if (record_same_field(field, before, after))
            continue;
        if (field->narrows ? !field->narrows(field, before, after)
                           : field->type != FIELD_LIST || !has_all_items(field, before, after) ||
                                 !has_all_items(field, after, before))
            return false;
    }
    return true;
}

/* The stored form */

static bool decode_list(const cJSON *json, struct text_list *list)
{
    for (const cJSON *item = json->child; item; item = item->next) {
        if (!cJSON_IsString(item) || !text_list_append(list, item->valuestring))
            return false;
    }
    return cJSON_IsArray(json);
}

static bool decode_number(const cJSON *json, int64_t *number)
{
    if (!cJSON_IsNumber(json) || json->valuedouble < 0 || json->valuedouble > NUMBER_MAX)
        return false;
    *number = (int64_t)json->valuedouble;
    return (double)*number == json->valuedouble;
}

static bool decode_choice(const cJSON *json, const char *const *choices, unsigned *choice)
{
    for (*choice = 0; cJSON_IsString(json) && choices[*choice]; ++*choice) {
        if (strcmp(json->valuestring, choices[*choice]) == 0)
            return true;
    }
    return false;
}

bool record_set_field(struct record *record, const struct record_field *field, const cJSON *json)
{
    void *place = record_field_at(record, field);
    clear_field(record, field);
    if (!json)
        return !is_required(field);
    if (is_text(field))
        return cJSON_IsString(json) && record_set_text(place, json->valuestring, ERROR_IGNORED);
    if (is_number(field))
        return decode_number(json, place);
    if (field->type == FIELD_LIST)
        return decode_list(json, place);
    if (field->type == FIELD_CHOICE)
        return decode_choice(json, field->choices, place);
    if (field->type == FIELD_FLAG)
        *(bool *)place = cJSON_IsTrue(json);
    return field->type == FIELD_FLAG && cJSON_IsBool(json);
}

/* `seen` has a bit for each field. */
static bool decode_member(const struct record_type *type, const cJSON *member,
                          struct record *record, uint64_t *seen, struct error *error)
{
    if (strcmp(member->string, "uid") == 0 && !record->uid[0])
        return (slice_of(member->valuestring).length == RECORD_UID_SIZE - 1 &&
                slice_to_string(slice_of(member->valuestring), record->uid, RECORD_UID_SIZE)) ||
               error_set(error, "bad value for \"uid\"");

    for (size_t i = 0; i < count_fields(type); i++) {
        const struct record_field *field = field_at(type, i);
        if (*seen >> i & 1 || strcmp(member->string, field->key) != 0)
            continue;
        *seen |= UINT64_C(1) << i;
        return record_set_field(record, field, member) ||
               error_set(error, "bad value for \"%s\"", field->key);
    }
    return error_set(error, "unknown or repeated key \"%.64s\"", member->string);
}

static bool decode_object(const struct record_type *type, struct slice text, struct record *record,
                          struct error *error)
{
    const char *end = NULL;
    SCOPED(json_free) cJSON *json = cJSON_ParseWithLengthOpts(text.data, text.length, &end, false);
    if (!cJSON_IsObject(json) || end != text.data + text.length)
        return error_set(error, "it is not a JSON object");

    uint64_t seen = 0;
    for (const cJSON *member = json->child; member; member = member->next) {
        if (!decode_member(type, member, record, &seen, error))
            return false;
    }
    for (size_t i = 0; i < count_fields(type); i++) {
        const struct record_field *field = field_at(type, i);
        if (!(seen >> i & 1) && is_required(field))
            return error_set(error, "\"%s\" is missing", field->key);
    }
    return record->uid[0] || error_set(error, "\"uid\" is missing");
}

static const char *label_of(const struct record_field *field)
{
    return field->label ? field->label : field->key;
}

static const struct record_field *find_labelled(const struct record_type *type, struct slice label)
{
    for (size_t i = 0; i < type->field_count; i++) {
        const struct record_field *field = &type->fields[i];
        if ((field->type == FIELD_SECRET || field->type == FIELD_SECRETS) &&
            slice_equal(slice_of(label_of(field)), label))
            return field;
    }
    return NULL;
}

/* The lines of a list come oldest first. */
static bool decode_secret(const struct record_type *type, struct slice line, struct record *record,
                          struct error *error)
{
    const struct record_field *field = find_labelled(type, slice_cut(&line, ' '));
    SCOPED(buffer_release) struct buffer bytes = BUFFER_UP_TO(line.length);
    if (!field || !base64_decode(&bytes, line))
        return error_set(error, "it has a line that is no secret");
    SCOPED(secret_free)
    struct secret *value = bytes.failed ? NULL : secret_new(buffer_view(&bytes));
    if (!value)
        return error_no_memory(error);
    if (field->type == FIELD_SECRETS) {
        secret_list_push(record_field_at(record, field), value);
    } else {
        clear_field(record, field);
        *(struct secret **)record_field_at(record, field) = secret_retain(value);
    }
    return true;
}

bool record_decode(const struct record_type *type, struct slice name, struct slice text,
                   struct record *record, struct error *error)
{
    memset(record, 0, type->size);
    bool is_sound =
        decode_object(type, slice_cut(&text, '\n'), record, error) &&
        record_check_name(type->noun, record->name, error) &&
        (slice_equal(name, slice_of(record->name)) || error_set(error, "it has another's name"));
    while (is_sound && text.length)
        is_sound = decode_secret(type, slice_cut(&text, '\n'), record, error);
    if (is_sound)
        return true;
    record_release(type, record);
    return error_prefix(error, "the stored %s %.*s is damaged", type->noun, SLICE_ARGS(name));
}

void record_write_field(struct json_writer *json, const struct record *record,
                        const struct record_field *field)
{
    const union field_value value = value_of(record, field);
    if (is_text(field) && value.text) {
        json_string(json, field->key, value.text);
    } else if (is_number(field) && value.number) {
        json_number(json, field->key, (uint64_t)value.number);
    } else if (field->type == FIELD_FLAG && value.flag) {
        json_bool(json, field->key, true);
    } else if (field->type == FIELD_CHOICE) {
        json_string(json, field->key, field->choices[value.choice]);
    } else if (field->type == FIELD_LIST && value.list.count) {
        json_open(json, field->key, '[');
        for (size_t i = 0; i < value.list.count; i++)
            json_string(json, NULL, value.list.items[i]);
        json_close(json, ']');
    }
}

/* It refuses what could not be read again. */
bool record_encode(const struct record_type *type, const struct record *record, struct buffer *out,
                   struct error *error)
{
    struct json_writer json = {out, .keeps_bytes = true};
    json_open(&json, NULL, '{');
    json_string(&json, "uid", record->uid);
    for (size_t i = 0; i < count_fields(type); i++) {
        const struct record_field *field = field_at(type, i);
        const union field_value value = value_of(record, field);
        if (is_number(field) && (value.number < 0 || (double)value.number > NUMBER_MAX))
            return error_set(error, "the time for \"%s\" is out of range", field->key);
        out->failed |= field->type == FIELD_TEXT && !value.text;
        record_write_field(&json, record, field);
    }
    json_close(&json, '}');
    for (size_t i = 0; i < type->field_count; i++) {
        const struct secret_list secrets = secrets_of(record, &type->fields[i]);
        for (size_t k = secrets.count; k--;) {
            buffer_printf(out, "\n%s ", label_of(&type->fields[i]));
            secret_append(out, secrets.items[k], SECRET_AS_BASE64);
        }
    }
    return !out->failed || error_set(error, "cannot encode the %s %s", type->noun, record->name);
}

/* Arrays */

struct record *record_at(const struct record_type *type, struct record_array array, size_t index)
{
    return (void *)((char *)array.items + index * type->size);
}

/* The room doubles whenever the count is a power of two, so no capacity need be kept. */
struct record *record_array_grow(const struct record_type *type, struct record_array *array)
{
    if (!(array->count & (array->count - 1))) {
        void *items = reallocarray(array->items, array->count ? 2 * array->count : 1, type->size);
        if (!items)
            return NULL;
        array->items = items;
    }
    return memset(record_at(type, *array, array->count++), 0, type->size);
}

bool record_append(const struct record_type *type, struct record_array *array,
                   const struct record *record)
{
    struct record *copy = record_array_grow(type, array);
    return copy && record_copy(type, copy, record);
}

void record_release_all(const struct record_type *type, struct record_array *array)
{
    for (size_t i = 0; i < array->count; i++)
        record_release(type, record_at(type, *array, i));
    free(array->items);
    *array = (struct record_array){0};
}
