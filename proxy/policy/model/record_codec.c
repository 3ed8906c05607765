#include "proxy/policy/model/record_codec.h"

#include <stdlib.h>
#include <string.h>

#include "proxy/base/json.h"

/* cJSON prints whole numbers exactly up to 15 digits. */
#define TIME_MAX 1e15

static const struct record_field common_fields[] = {
    {"name", FIELD_TEXT, offsetof(struct record, name), NULL},
    {"created", FIELD_TIME, offsetof(struct record, created_ms), NULL},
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

void record_release(const struct record_type *type, struct record *record)
{
    for (size_t i = 0; i < count_fields(type); i++) {
        const struct record_field *field = field_at(type, i);
        void *place = (char *)record + field->offset;
        if (field->type == FIELD_TEXT || field->type == FIELD_OPTIONAL_TEXT)
            free(*(char **)place);
        else if (field->type == FIELD_LIST)
            text_list_clear(place);
    }
    memset(record, 0, type->size);
}

static bool decode_list(const cJSON *json, struct text_list *list)
{
    for (const cJSON *item = json->child; item; item = item->next) {
        if (!cJSON_IsString(item) || !text_list_append(list, item->valuestring))
            return false;
    }
    return cJSON_IsArray(json);
}

static bool decode_time(const cJSON *json, int64_t *time)
{
    if (!cJSON_IsNumber(json) || json->valuedouble < 0 || json->valuedouble > TIME_MAX)
        return false;
    *time = (int64_t)json->valuedouble;
    return (double)*time == json->valuedouble;
}

static bool decode_choice(const cJSON *json, const char *const *choices, unsigned *choice)
{
    for (*choice = 0; cJSON_IsString(json) && choices[*choice]; ++*choice) {
        if (strcmp(json->valuestring, choices[*choice]) == 0)
            return true;
    }
    return false;
}

static bool decode_field(const struct record_field *field, const cJSON *json, void *place)
{
    switch (field->type) {
    case FIELD_TEXT:
    case FIELD_OPTIONAL_TEXT:
        *(char **)place = cJSON_IsString(json) ? strdup(json->valuestring) : NULL;
        return *(char **)place != NULL;
    case FIELD_LIST:
        return decode_list(json, place);
    case FIELD_TIME:
    case FIELD_SPAN:
    case FIELD_NUMBER:
        return decode_time(json, place);
    case FIELD_FLAG:
        *(bool *)place = cJSON_IsTrue(json);
        return cJSON_IsBool(json);
    case FIELD_CHOICE:
        return decode_choice(json, field->choices, place);
    }
    return false;
}

bool record_set_field(struct record *record, const struct record_field *field, const cJSON *json)
{
    void *place = (char *)record + field->offset;
    switch (field->type) {
    case FIELD_TEXT:
    case FIELD_OPTIONAL_TEXT:
        free(*(char **)place);
        *(char **)place = NULL;
        break;
    case FIELD_LIST:
        text_list_clear(place);
        break;
    case FIELD_TIME:
    case FIELD_SPAN:
    case FIELD_NUMBER:
        *(int64_t *)place = 0;
        break;
    case FIELD_FLAG:
        *(bool *)place = false;
        break;
    case FIELD_CHOICE:
        break;
    }
    if (json)
        return decode_field(field, json, place);
    return field->type != FIELD_TEXT && field->type != FIELD_CHOICE;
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
        return decode_field(field, member, (char *)record + field->offset) ||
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
        if (!(seen >> i & 1) && (field->type == FIELD_TEXT || field->type == FIELD_CHOICE))
            return error_set(error, "\"%s\" is missing", field->key);
    }
    return record->uid[0] || error_set(error, "\"uid\" is missing");
}

static bool decode(const struct record_type *type, struct slice name, struct slice text,
                   struct record *record, struct error *error)
{
    memset(record, 0, type->size);
    if (decode_object(type, text, record, error) &&
        record_check_name(type->noun, record->name, error) &&
        (slice_equal(name, slice_of(record->name)) || error_set(error, "it has another's name")))
        return true;
    record_release(type, record);
    return error_prefix(error, "the stored %s %.*s is damaged", type->noun, SLICE_ARGS(name));
}

static bool encode_list(cJSON *object, const char *key, const struct text_list *list)
{
    cJSON *array = cJSON_AddArrayToObject(object, key);
    for (size_t i = 0; array && i < list->count; i++) {
        if (!cJSON_AddItemToArray(array, cJSON_CreateString(list->items[i])))
            return false;
    }
    return array != NULL;
}

static bool encode_field(cJSON *object, const struct record_field *field, const void *place)
{
    switch (field->type) {
    case FIELD_TEXT:
    case FIELD_OPTIONAL_TEXT:
        if (!*(char *const *)place)
            return field->type == FIELD_OPTIONAL_TEXT;
        return cJSON_AddStringToObject(object, field->key, *(char *const *)place) != NULL;
    case FIELD_LIST:
        return !((const struct text_list *)place)->count || encode_list(object, field->key, place);
    case FIELD_TIME:
    case FIELD_SPAN:
    case FIELD_NUMBER:
        return !*(const int64_t *)place ||
               cJSON_AddNumberToObject(object, field->key, (double)*(const int64_t *)place);
    case FIELD_FLAG:
        return !*(const bool *)place || cJSON_AddTrueToObject(object, field->key);
    case FIELD_CHOICE:
        return cJSON_AddStringToObject(object, field->key,
                                       field->choices[*(const unsigned *)place]) != NULL;
    }
    return false;
}

bool record_add_field(cJSON *object, const struct record *record, const struct record_field *field)
{
    return encode_field(object, field, (const char *)record + field->offset);
}

static char *encode(const struct record_type *type, const struct record *record)
{
    SCOPED(json_free) cJSON *object = cJSON_CreateObject();
    if (!cJSON_AddStringToObject(object, "uid", record->uid))
        return NULL;
    for (size_t i = 0; i < count_fields(type); i++) {
        if (!record_add_field(object, record, field_at(type, i)))
            return NULL;
    }
    return cJSON_PrintUnformatted(object);
}

static bool fetch(const struct record_type *type, struct store_txn *txn, const char *name,
                  struct slice *text, struct error *error)
{
    return record_check_name(type->noun, name, error) &&
           store_get(txn, type->table, slice_of(name), text, error) &&
           (text->data || error_set(error, "there is no %s %s", type->noun, name));
}

bool record_require(const struct record_type *type, struct store_txn *txn, const char *name,
                    struct error *error)
{
    struct slice text = {0};
    return fetch(type, txn, name, &text, error);
}

bool record_get(const struct record_type *type, struct store_txn *txn, const char *name,
                struct record *record, struct error *error)
{
    struct slice text = {0};
    memset(record, 0, type->size);
    return fetch(type, txn, name, &text, error) &&
           decode(type, slice_of(name), text, record, error);
}

bool record_check_owner(const struct record_type *type, struct store_txn *txn,
                        const struct record *record, struct error *error)
{
    struct slice text = {0};
    if (!store_get(txn, type->table, slice_of(record->name), &text, error))
        return false;
    if (!text.data)
        return true;
    SCOPED(json_free) cJSON *stored = cJSON_ParseWithLength(text.data, text.length);
    const char *uid = cJSON_GetStringValue(cJSON_GetObjectItemCaseSensitive(stored, "uid"));
    return slice_equal(slice_of(uid), slice_of(record->uid)) ||
           error_set(error, "the %s %s already exists", type->noun, record->name);
}

static bool check_times(const struct record_type *type, const struct record *record,
                        struct error *error)
{
    for (size_t i = 0; i < count_fields(type); i++) {
        const struct record_field *field = field_at(type, i);
        const void *place = (const char *)record + field->offset;
        if ((field->type == FIELD_TIME || field->type == FIELD_SPAN) &&
            (*(const int64_t *)place < 0 || (double)*(const int64_t *)place > TIME_MAX))
            return error_set(error, "the time for \"%s\" is out of range", field->key);
    }
    return true;
}

bool record_write(const struct record_type *type, struct store_txn *txn,
                  const struct record *record, struct error *error)
{
    if (!check_times(type, record, error))
        return false;
    char *text = encode(type, record);
    if (!text)
        return error_set(error, "cannot encode the %s %s", type->noun, record->name);
    bool written = store_put(txn, type->table, slice_of(record->name), slice_of(text), error);
    cJSON_free(text);
    return written;
}

bool record_delete(const struct record_type *type, struct store_txn *txn, const char *name,
                   struct error *error)
{
    return record_require(type, txn, name, error) &&
           store_delete(txn, type->table, slice_of(name), error);
}

struct loading {
    const struct record_type *type;
    struct record_array *array;
    size_t capacity;
    struct slice prefix;
};

static struct record *item_at(const struct record_type *type, void *items, size_t i)
{
    return (void *)((char *)items + i * type->size);
}

static bool load_one(void *context, struct slice name, struct slice text, struct error *error)
{
    struct loading *loading = context;
    struct record_array *array = loading->array;
    if (!slice_starts_with(name, loading->prefix))
        return true;
    if (array->count == loading->capacity) {
        loading->capacity = loading->capacity * 2 + 1;
        void *items = reallocarray(array->items, loading->capacity, loading->type->size);
        if (!items)
            return error_set(error, "out of memory");
        array->items = items;
    }
    return decode(loading->type, name, text, item_at(loading->type, array->items, array->count++),
                  error);
}

bool record_load_all(const struct record_type *type, struct store_txn *txn,
                     struct record_array *array, struct error *error)
{
    return record_load_some(type, txn, SLICE(""), array, error);
}

bool record_load_some(const struct record_type *type, struct store_txn *txn, struct slice prefix,
                      struct record_array *array, struct error *error)
{
    *array = (struct record_array){0};
    struct loading loading = {.type = type, .array = array, .prefix = prefix};
    return store_each(txn, type->table, load_one, &loading, error);
}

void record_release_all(const struct record_type *type, struct record_array array)
{
    for (size_t i = 0; i < array.count; i++)
        record_release(type, item_at(type, array.items, i));
    free(array.items);
}

bool record_append(const struct record_type *type, void **items, size_t *count,
                   const struct record *record)
{
    void *grown = reallocarray(*items, *count + 1, type->size);
    if (!grown)
        return false;
    *items = grown;
    char *text = encode(type, record);
    struct error ignored;
    bool copied = text && decode(type, slice_of(record->name), slice_of(text),
                                 item_at(type, grown, *count), &ignored);
    cJSON_free(text);
    *count += copied;
    return copied;
}
