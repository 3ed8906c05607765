/* The format of a preset: a table of keys for each kind of object. */
#include <stdlib.h>
#include <string.h>

#include "proxy/base/json.h"
#include "proxy/policy/kind/kind.h"
#include "proxy/policy/methods.h"
#include "proxy/policy/pattern.h"
#include "proxy/preset/preset.h"
#include "proxy/store/text_file.h"
#include "tokenizer/base/utf8.h"
#include "tokenizer/slot.h"

struct key {
    const char *name;
    /* `place` is at `offset` in the struct that the object fills. */
    bool (*read)(const struct key *key, const cJSON *json, void *place, struct error *error);
    size_t offset;
    bool (*check)(const char *text, struct error *error); /* for each string; may be NULL */
};

static bool check_string(const struct key *key, const cJSON *json, struct error *error)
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

static bool read_text(const struct key *key, const cJSON *json, void *place, struct error *error)
{
    return check_string(key, json, error) && record_set_text(place, json->valuestring, error);
}

static bool read_list(const struct key *key, const cJSON *json, void *place, struct error *error)
{
    if (!cJSON_IsArray(json))
        return error_set(error, "expected a list, in [ and ]");
    for (const cJSON *item = json->child; item; item = item->next) {
        if (!check_string(key, item, error))
            return false;
        if (!text_list_add(place, item->valuestring))
            return error_set(error, "out of memory");
    }
    return true;
}

static bool read_methods(const struct key *key, const cJSON *json, void *place, struct error *error)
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

static bool read_on_leak(const struct key *key, const cJSON *json, void *place, struct error *error)
{
    if (!check_string(key, json, error))
        return false;
    bool *masks = place;
    *masks = strcmp(json->valuestring, "mask") == 0;
    return *masks || strcmp(json->valuestring, "refuse") == 0 ||
           error_set(error, "expected \"refuse\" or \"mask\"");
}

/* An object becomes a list of NAME=TEMPLATE. */
static bool read_variables(const struct key *key, const cJSON *json, void *place,
                           struct error *error)
{
    if (!cJSON_IsObject(json))
        return error_set(error, "expected an object, in { and }");
    for (const cJSON *item = json->child; item; item = item->next) {
        if (!variable_check_name(slice_of(item->string), error) || !check_string(key, item, error))
            return false;
        if (cJSON_GetObjectItemCaseSensitive(json, item->string) != item)
            return error_set(error, "%s is repeated", item->string);
        SCOPED(buffer_release) struct buffer line = BUFFER_UP_TO(PRESET_FILE_MAX);
        buffer_printf(&line, "%s=%s", item->string, item->valuestring);
        const char *text = buffer_string(&line);
        if (line.failed || !text_list_append(place, text))
            return error_set(error, "out of memory");
    }
    return true;
}

/* `keys` ends with one that has no name. */
static bool read_object(const struct key *keys, const cJSON *json, void *object,
                        struct error *error)
{
    if (!cJSON_IsObject(json))
        return error_set(error, "expected an object, in { and }");
    for (const cJSON *member = json->child; member; member = member->next) {
        const struct key *key = keys;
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

static bool check_variable(const char *text, struct error *error)
{
    return variable_check_name(slice_of(text), error);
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

#define IN_SECRET(member) offsetof(struct preset_secret, member)

static const struct key secret_keys[] = {
    {"kind", read_text, IN_SECRET(kind), check_kind},
    {"options", read_list, IN_SECRET(kind_options), NULL},
    {"variables", read_list, IN_SECRET(variables), check_variable},
    {"hosts", read_list, IN_SECRET(hosts), check_host},
    {"companions", read_list, IN_SECRET(companions), check_host},
    {"slots", read_list, IN_SECRET(slots), check_slot},
    {"methods", read_methods, IN_SECRET(methods), NULL},
    {"on_leak", read_on_leak, IN_SECRET(mask_leaks), NULL},
    {"git_user", read_text, IN_SECRET(login.git_user), NULL},
    {"env", read_variables, IN_SECRET(login.env), login_check_template},
    {"env_elsewhere", read_variables, IN_SECRET(login.env_elsewhere), login_check_template},
    {"files", read_variables, IN_SECRET(login.files), login_check_template},
    {0},
};

static const struct key rule_keys[] = {
    {"allow", read_text, offsetof(struct preset_rule, pattern), check_allow},
    {"methods", read_methods, offsetof(struct preset_rule, methods), NULL},
    {"on_leak", read_on_leak, offsetof(struct preset_rule, mask_leaks), NULL},
    {0},
};

static bool check_endpoint(const char *text, struct error *error)
{
    struct pattern pattern;
    return capture_parse_pattern(text, &pattern, error);
}

static const struct key capture_keys[] = {
    {"endpoint", read_text, offsetof(struct preset_capture, pattern), check_endpoint},
    {"fields", read_list, offsetof(struct preset_capture, fields), capture_check_field},
    {"hosts", read_list, offsetof(struct preset_capture, hosts), check_host},
    {"slots", read_list, offsetof(struct preset_capture, slots), check_slot},
    {0},
};

static bool read_capture(const struct key *key, const cJSON *json, void *place, struct error *error)
{
    (void)key;
    struct preset_capture *capture = place;
    return read_object(capture_keys, json, capture, error) &&
           (capture->pattern || error_set(error, "\"endpoint\" is missing"));
}

static bool read_secret(const struct key *key, const cJSON *json, void *place, struct error *error)
{
    (void)key;
    struct preset *preset = place;
    preset->has_secret = true;
    return read_object(secret_keys, json, &preset->secret, error);
}

static bool read_rules(const struct key *key, const cJSON *json, void *place, struct error *error)
{
    (void)key;
    struct preset *preset = place;
    if (!cJSON_IsArray(json) || cJSON_GetArraySize(json) > PRESET_RULES_MAX)
        return error_set(error, "expected a list of at most %d objects", PRESET_RULES_MAX);
    preset->rules = calloc(PRESET_RULES_MAX, sizeof *preset->rules);
    if (!preset->rules)
        return error_set(error, "out of memory");
    for (const cJSON *item = json->child; item; item = item->next) {
        struct preset_rule *rule = &preset->rules[preset->rule_count++];
        if (!read_object(rule_keys, item, rule, error) ||
            !(rule->pattern || error_set(error, "\"allow\" is missing")))
            return error_prefix(error, "number %zu", preset->rule_count);
    }
    return true;
}

static const struct key preset_keys[] = {
    {"summary", read_text, offsetof(struct preset, summary), NULL},
    {"secret", read_secret, 0, NULL},
    {"rules", read_rules, 0, NULL},
    {"capture", read_capture, offsetof(struct preset, capture), NULL},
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
    return read_object(preset_keys, json, preset, error) &&
           (preset->has_secret || preset->rule_count || preset->capture.pattern ||
            error_set(error, "a preset needs \"secret\" or \"rules\", or \"capture\""));
}
