/* The format of a preset: a table of keys for each kind of object. */
#include <stdlib.h>
#include <string.h>

#include "proxy/base/file.h"
#include "proxy/base/json.h"
#include "proxy/policy/model/kind.h"
#include "proxy/policy/model/methods.h"
#include "proxy/policy/model/pattern.h"
#include "proxy/preset/preset.h"
#include "tokenizer/base/encode.h"
#include "tokenizer/swap/slot.h"

struct preset_field {
    const char *name;
    /* `place` is at `offset` in the struct that the object fills. */
    bool (*read)(const struct preset_field *key, const cJSON *json, void *place,
                 struct error *error);
    size_t offset;
    bool (*check)(const char *text, struct error *error); /* for each string; may be NULL */
    /* Of an object, or of a list of them, whose number is at `count_offset`. */
    const struct preset_field *keys;
    size_t size, count_offset;
};

static bool check_string(const struct preset_field *key, const cJSON *json, struct error *error)
{
    if (!cJSON_IsString(json) || !json->valuestring[0])
        return error_set(error, "expected a string that is not empty");
    for (struct slice rest = slice_of(json->valuestring); rest.length;) {
        uint32_t code = 0;
        size_t size = utf8_decode(rest, &code);
        if (!size || !utf8_is_printable(code))
            return error_set(error, "a string holds a control character, or is not UTF-8");
        rest = slice_drop(rest, size);
    }
    return !key->check || key->check(json->valuestring, error);
}

static bool read_text(const struct preset_field *key, const cJSON *json, void *place,
                      struct error *error)
{
    return check_string(key, json, error) && record_set_text(place, json->valuestring, error);
}

static bool read_list(const struct preset_field *key, const cJSON *json, void *place,
                      struct error *error)
{
    if (!cJSON_IsArray(json))
        return error_set(error, "expected a list, in [ and ]");
    for (const cJSON *item = json->child; item; item = item->next) {
        if (!check_string(key, item, error))
            return false;
        if (!text_list_add(place, item->valuestring))
            return error_no_memory(error);
    }
    return true;
}

static bool read_methods(const struct preset_field *key, const cJSON *json, void *place,
                         struct error *error)
{
    SCOPED(text_list_clear) struct text_list words = {0};
    if (!read_list(key, json, &words, error))
        return false;
    for (size_t i = 0; i < words.count; i++) {
        if (!methods_parse(place, words.items[i], error))
            return false;
    }
    return words.count || error_set(error, "name a method, or leave the key out to mean all");
}

static bool read_on_leak(const struct preset_field *key, const cJSON *json, void *place,
                         struct error *error)
{
    if (!check_string(key, json, error))
        return false;
    bool *masks = place;
    *masks = strcmp(json->valuestring, "mask") == 0;
    return *masks || strcmp(json->valuestring, "refuse") == 0 ||
           error_set(error, "expected \"refuse\" or \"mask\"");
}

/* An object becomes a list of NAME=TEXT. */
static bool read_pairs(const struct preset_field *key, const cJSON *json, struct text_list *pairs,
                       bool (*check_name)(const char *name, struct error *error),
                       struct error *error)
{
    if (!cJSON_IsObject(json))
        return error_set(error, "expected an object, in { and }");
    for (const cJSON *item = json->child; item; item = item->next) {
        if (!check_name(item->string, error) || !check_string(key, item, error))
            return false;
        if (cJSON_GetObjectItemCaseSensitive(json, item->string) != item)
            return error_set(error, "%s is repeated", item->string);
        SCOPED(buffer_release) struct buffer line = BUFFER_UP_TO(PRESET_FILE_MAX);
        buffer_printf(&line, "%s=%s", item->string, item->valuestring);
        const char *text = buffer_string(&line);
        if (line.failed || !text_list_append(pairs, text))
            return error_no_memory(error);
    }
    return true;
}

static bool check_variable(const char *text, struct error *error)
{
    return variable_check_name(slice_of(text), error);
}

static bool check_home_path(const char *text, struct error *error)
{
    struct slice rest = slice_of(text);
    do {
        struct slice name = slice_cut(&rest, '/');
        if (slice_starts_with(SLICE(".."), name) || slice_equal(name, SLICE("~")) ||
            slice_contains(name, SLICE("=")))
            return error_set(error, "expected a path within the home, such as .config/tool/file");
    } while (rest.length);
    return !slice_ends_with(slice_of(text), SLICE("/")) ||
           error_set(error, "a path takes no final slash");
}

static bool read_variables(const struct preset_field *key, const cJSON *json, void *place,
                           struct error *error)
{
    return read_pairs(key, json, place, check_variable, error);
}

static bool read_files(const struct preset_field *key, const cJSON *json, void *place,
                       struct error *error)
{
    return read_pairs(key, json, place, check_home_path, error);
}

/* `keys` ends with one that has no name. */
static bool read_object(const struct preset_field *keys, const cJSON *json, void *object,
                        struct error *error)
{
    if (!cJSON_IsObject(json))
        return error_set(error, "expected an object, in { and }");
    for (const cJSON *member = json->child; member; member = member->next) {
        const struct preset_field *key = keys;
        while (key->name && strcmp(key->name, member->string) != 0)
            key++;
        if (!key->name)
            return error_set(error, "unknown key \"%.32s\"", member->string);
        if (cJSON_GetObjectItemCaseSensitive(json, key->name) != member)
            return error_set(error, "the key \"%s\" is repeated", key->name);
        if (!key->read(key, member, (char *)object + key->offset, error))
            return error_prefix(error, "%s", key->name);
    }
    return true;
}

static bool read_member(const struct preset_field *key, const cJSON *json, void *place,
                        struct error *error)
{
    return read_object(key->keys, json, place, error);
}

/* The object must have the first of its keys. */
static bool read_item(const struct preset_field *key, const cJSON *json, void *place,
                      struct error *error)
{
    return read_object(key->keys, json, place, error) &&
           (cJSON_GetObjectItemCaseSensitive(json, key->keys->name) ||
            error_set(error, "\"%s\" is missing", key->keys->name));
}

static size_t *count_of(const struct preset_field *key, void *place)
{
    return (void *)((char *)place - key->offset + key->count_offset);
}

static bool read_items(const struct preset_field *key, const cJSON *json, void *place,
                       struct error *error)
{
    if (!cJSON_IsArray(json) || cJSON_GetArraySize(json) > PRESET_ITEMS_MAX)
        return error_set(error, "expected a list of at most %d objects", PRESET_ITEMS_MAX);
    char *items = calloc(PRESET_ITEMS_MAX, key->size);
    if (!items)
        return error_no_memory(error);
    memcpy(place, &items, sizeof items);
    size_t *count = count_of(key, place);
    for (const cJSON *item = json->child; item; item = item->next) {
        if (!read_item(key, item, items + (*count)++ * key->size, error))
            return error_prefix(error, "number %zu", *count);
    }
    return true;
}

#define ITEMS(type, items, count, item_keys)                          \
    read_items, .offset = offsetof(type, items), .keys = (item_keys), \
                sizeof *((type *)NULL)->items, offsetof(type, count)

/* The tables that read a preset also free it, so no key can be forgotten. */
/* NOLINTNEXTLINE(misc-no-recursion): as deep as the tables nest */
static void release_object(const struct preset_field *keys, void *object)
{
    for (const struct preset_field *key = keys; key->name; key++) {
        void *place = (char *)object + key->offset;
        if (key->read == read_items) {
            char *items = NULL;
            memcpy(&items, place, sizeof items);
            for (size_t i = 0; i < *count_of(key, place); i++)
                release_object(key->keys, items + i * key->size);
            free(items);
        } else if (key->keys) {
            release_object(key->keys, place);
        } else if (key->read == read_text) {
            free(*(char **)place);
        } else if (key->read != read_on_leak) {
            text_list_clear(place);
        }
    }
}

static bool check_host(const char *text, struct error *error)
{
    struct pattern pattern;
    return pattern_parse(slice_of(text), PATTERN_SECRET, &pattern, error);
}

static bool check_allow(const char *text, struct error *error)
{
    struct pattern pattern;
    return pattern_parse(slice_of(text), PATTERN_ALLOW, &pattern, error);
}

static bool check_slot(const char *text, struct error *error)
{
    struct slot slot;
    return slot_parse(slice_of(text), &slot, error);
}

static bool check_kind(const char *text, struct error *error)
{
    return kind_find(text, error) != NULL;
}

#define IN_SECRET(member) .offset = offsetof(struct preset_secret, member)

static const struct preset_field secret_keys[] = {
    {"kind", read_text, IN_SECRET(kind), check_kind},
    {"options", read_list, IN_SECRET(kind_options)},
    {"variables", read_list, IN_SECRET(variables), check_variable},
    {"hosts", read_list, IN_SECRET(hosts), check_host},
    {"companions", read_list, IN_SECRET(companions), check_host},
    {"slots", read_list, IN_SECRET(slots), check_slot},
    {"methods", read_methods, IN_SECRET(methods)},
    {"minting", read_list, IN_SECRET(minting), minting_check_line},
    {"on_leak", read_on_leak, IN_SECRET(mask_leaks)},
    {"git_user", read_text, IN_SECRET(login.git_user)},
    {"env", read_variables, IN_SECRET(login.env), login_check_template},
    {"env_elsewhere", read_variables, IN_SECRET(login.env_elsewhere), login_check_template},
    {"files", read_variables, IN_SECRET(login.files), login_check_template},
    {0},
};

static const struct preset_field rule_keys[] = {
    {"allow", read_text, .offset = offsetof(struct preset_rule, pattern), check_allow},
    {"methods", read_methods, .offset = offsetof(struct preset_rule, methods)},
    {"on_leak", read_on_leak, .offset = offsetof(struct preset_rule, mask_leaks)},
    {0},
};

static bool check_endpoint(const char *text, struct error *error)
{
    struct pattern pattern;
    return capture_parse_pattern(text, &pattern, error);
}

static const struct preset_field capture_keys[] = {
    {"endpoint", read_text, .offset = offsetof(struct preset_capture, pattern), check_endpoint},
    {"fields", read_list, .offset = offsetof(struct preset_capture, fields), capture_check_field},
    {"hosts", read_list, .offset = offsetof(struct preset_capture, hosts), check_host},
    {"slots", read_list, .offset = offsetof(struct preset_capture, slots), check_slot},
    {0},
};

static bool check_preset_name(const char *text, struct error *error)
{
    return record_check_name("preset", text, error);
}

static const struct preset_field key_keys[] = {
    {"secret", read_text, .offset = offsetof(struct preset_key, secret), check_variable},
    {"preset", read_text, .offset = offsetof(struct preset_key, preset), check_preset_name},
    {"variable", read_text, .offset = offsetof(struct preset_key, variable), check_variable},
    {"base_url", read_text, .offset = offsetof(struct preset_key, base_url), check_variable},
    {"files", read_files, .offset = offsetof(struct preset_key, files)},
    {0},
};

static bool check_member(const char *text, struct error *error)
{
    return (text[0] == '/' && text[1] && !strchr(text, '~')) ||
           error_set(error, "expected a JSON pointer with no ~, such as /tokens");
}

static const struct preset_field login_keys[] = {
    {"file", read_text, .offset = offsetof(struct preset_login, file), check_home_path},
    {"members", read_list, .offset = offsetof(struct preset_login, members), check_member},
    {"tokens", read_list, .offset = offsetof(struct preset_login, tokens), check_member},
    {0},
};

static bool check_deny(const char *text, struct error *error)
{
    struct pattern pattern;
    return pattern_parse(slice_of(text), PATTERN_DENY, &pattern, error);
}

static bool check_json_object(const char *text, struct error *error)
{
    SCOPED(json_free) cJSON *json = cJSON_ParseWithOpts(text, NULL, true);
    return cJSON_IsObject(json) || error_set(error, "expected a string that holds a JSON object");
}

#define IN_RUN(member) .offset = offsetof(struct preset_run, member)

static const struct preset_field run_keys[] = {
    {"commands", read_list, IN_RUN(commands)},
    {"keys", ITEMS(struct preset_run, keys, key_count, key_keys)},
    {"deny", read_list, IN_RUN(deny), check_deny},
    {"quiet", read_list, IN_RUN(quiet), check_deny},
    {"captures", ITEMS(struct preset_run, captures, capture_count, capture_keys)},
    {"env", read_variables, IN_RUN(env)},
    {"folder_variables", read_list, IN_RUN(folder_variables), check_variable},
    {"settings", read_list, IN_RUN(settings), check_home_path},
    {"root_settings", read_files, IN_RUN(root_settings), check_json_object},
    {"read", read_list, IN_RUN(read), check_home_path},
    {"logins", ITEMS(struct preset_run, logins, login_count, login_keys)},
    {0},
};

static const struct preset_field preset_keys[] = {
    {"summary", read_text, .offset = offsetof(struct preset, summary)},
    {"secret", read_member, .offset = offsetof(struct preset, secret), .keys = secret_keys},
    {"rules", ITEMS(struct preset, rules, rule_count, rule_keys)},
    {"capture", read_item, .offset = offsetof(struct preset, capture), .keys = capture_keys},
    {"run", read_member, .offset = offsetof(struct preset, run), .keys = run_keys},
    {0},
};

bool preset_parse(struct slice text, struct preset *preset, struct error *error)
{
    SCOPED(buffer_release) struct buffer copy = BUFFER_UP_TO(PRESET_FILE_MAX);
    buffer_append(&copy, text);
    const char *start = buffer_string(&copy);
    const char *end = start;
    SCOPED(json_free) cJSON *json = cJSON_ParseWithOpts(start, &end, true);
    if (!json)
        return error_set(error, "line %zu: not valid JSON, which has no comments or final commas",
                         text_file_line(text, (size_t)(end - start)));
    /* cJSON would end the string there, and so widen a pattern. */
    if (slice_contains(text, SLICE("\\u0000")))
        return error_set(error, "a string holds a control character");
    if (!read_object(preset_keys, json, preset, error))
        return false;
    if (cJSON_GetObjectItemCaseSensitive(json, "run") && !preset->run.commands.count)
        return error_set(error, "run: \"commands\" must name a command");
    preset->has_secret = cJSON_GetObjectItemCaseSensitive(json, "secret") != NULL;
    return preset->has_secret || preset->rule_count || preset->capture.pattern ||
           preset->run.commands.count ||
           error_set(error, "a preset needs \"secret\" or \"rules\", \"capture\" or \"run\"");
}

void preset_release(struct preset *preset)
{
    free(preset->name);
    free(preset->file);
    release_object(preset_keys, preset);
    *preset = (struct preset){0};
}
