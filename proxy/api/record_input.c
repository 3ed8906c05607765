/* How a request's body becomes a record, or a change to one. */
#include "proxy/admin/describe.h"
#include "proxy/admin/policy_item.h"
#include "proxy/admin/typed.h"
#include "proxy/api/record.h"
#include "proxy/base/clock.h"
#include "proxy/base/text.h"
#include "tokenizer/base/duration.h"

#define MADE_NAME_PREFIX "agent-"

enum {
    MADE_NAME_DIGITS = 16,
    LIST_ITEMS_MAX = 4096, /* since checking a list against the stored one takes their product */
};

const cJSON *api_body_member(const struct api_call *call, const char *key)
{
    return cJSON_GetObjectItemCaseSensitive(call->body, key);
}

/* `ttl` counts from now for a record that expires, and is another name for a `lifetime`. */
static bool read_ttl(struct api_call *call, struct record *draft)
{
    const struct record_field *field = record_find_field(call->route->type, SLICE("expires"));
    field = field ? field : record_find_field(call->route->type, SLICE("lifetime"));
    if (!field || !api_body_member(call, "ttl"))
        return true;
    /* A time that is sent back as it was read gives way, and is the only one that may. */
    SCOPED(json_free) cJSON *stored = policy_make_item(call->route->type, draft);
    const cJSON *other = api_body_member(call, field->key);
    if (other && !cJSON_IsNull(other) &&
        !cJSON_Compare(other, cJSON_GetObjectItemCaseSensitive(stored, field->key), true))
        return error_set(&call->error, "give \"ttl\" or \"%s\", not both", field->key);
    cJSON_DeleteItemFromObjectCaseSensitive(call->body, field->key);

    const char *text = api_body_text(call, "ttl");
    int64_t ms = 0;
    if (text && !(field->type == FIELD_TIME && text_equal(text, "never")) &&
        !api_read_duration(call, "ttl", text, &ms))
        return false;
    *(int64_t *)record_field_at(draft, field) =
        ms && field->type == FIELD_TIME ? clock_wall_ms() + ms : ms;
    return true;
}

/* A key set is stored as text, but whoever sends one has it as JSON. */
static bool quote_key_set(struct api_call *call)
{
    const cJSON *keys = api_body_member(call, "jwks");
    if (!cJSON_IsObject(keys))
        return true;
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(STORE_SIZE_MAX);
    json_tree(&(struct json_writer){.out = &text}, NULL, keys);
    cJSON_DeleteItemFromObjectCaseSensitive(call->body, "jwks");
    return (cJSON_AddStringToObject(call->body, "jwks", buffer_string(&text)) && !text.failed) ||
           error_no_memory(&call->error);
}

/*
 * An answer may be sent back whole. But one who changes what cannot be set must hear so, since the
 * request would otherwise pass for done. A new record has a name, a status and times of its own.
 */
static bool check_fixed_members(struct api_call *call, const struct record *draft, bool is_new)
{
    static const struct {
        const char *key;
        bool is_set_anew;
    } fixed[] = {
        {"name", true},      {"id", true},       {"created", true},       {"issued_by", false},
        {"identity", false}, {"subject", false}, {"captured_for", false},
    };
    struct properties properties = describe_record(call->route->type, draft, clock_wall_ms());
    for (size_t i = 0; i < COUNT_OF(fixed); i++) {
        const char *given = api_body_text(call, fixed[i].key);
        const struct property *property = properties_find(&properties, fixed[i].key);
        if (!given || !property || (is_new && fixed[i].is_set_anew))
            continue;
        SCOPED(buffer_release) struct buffer present = BUFFER_UP_TO(STORE_SIZE_MAX);
        property_append_value(&present, property);
        if (property_is_absent(property) || !text_equal(given, buffer_string(&present)))
            return error_set(&call->error, "\"%s\" cannot be set", fixed[i].key);
    }
    return true;
}

/* These change by themselves, so they cannot be compared. `created` marks an answer sent back. */
static bool check_told_members(struct api_call *call)
{
    static const char *const told[] = {"status",     "rotated",     "tokens_spent",
                                       "uses_left",  "agents",      "issuers",
                                       "identities", "returned_by", "realms"};
    for (size_t i = 0; i < COUNT_OF(told); i++) {
        if (api_body_member(call, told[i]) && !api_body_member(call, "created"))
            return error_set(&call->error, "\"%s\" cannot be set", told[i]);
    }
    return true;
}

static bool check_list_lengths(struct api_call *call)
{
    const struct record_type *type = call->route->type;
    for (size_t i = 0; i < type->field_count; i++) {
        if (cJSON_GetArraySize(api_body_member(call, type->fields[i].key)) > LIST_ITEMS_MAX)
            return error_set(&call->error, "\"%s\" has more than %d items", type->fields[i].key,
                             LIST_ITEMS_MAX);
    }
    return true;
}

/* Only a record that is new has no name in the path. */
static bool set_fields(struct api_call *call, const struct record *earlier, struct record *draft)
{
    const struct record_type *type = call->route->type;
    const struct record_field *paused = record_find_field(type, SLICE("paused"));
    if (paused && api_body_member(call, paused->key))
        *(bool *)record_field_at(draft, paused) = cJSON_IsTrue(api_body_member(call, paused->key));
    /* One that is an issuer no more has nothing to grant. */
    const char *role = api_body_text(call, "role");
    if (role && !text_equal(role, operator_role_name(OPERATOR_ISSUER)))
        text_list_clear(record_secrets(type, draft));
    return check_fixed_members(call, earlier, !call->name[0]) && check_told_members(call) &&
           check_list_lengths(call) && quote_key_set(call) && read_ttl(call, draft) &&
           policy_patch_item(type, call->body, draft, &call->error) &&
           typed_check_record(type, earlier, draft, &call->warnings, &call->error);
}

bool api_patch_record(struct api_call *call, struct record *draft)
{
    const struct record_type *type = call->route->type;
    union any_record earlier;
    bool is_set = (record_copy(type, &earlier.record, draft) || error_no_memory(&call->error)) &&
                  set_fields(call, &earlier.record, draft);
    record_release(type, &earlier.record);
    return is_set;
}

static bool start_record(struct api_call *call, union any_record *draft)
{
    const struct record_type *type = call->route->type;
    struct error *error = &call->error;
    int64_t now_ms = clock_wall_ms();
    const char *name = api_body_text(call, "name");
    char made[sizeof MADE_NAME_PREFIX + MADE_NAME_DIGITS] = MADE_NAME_PREFIX;
    switch (type->id) {
    case RECORD_AGENT:
        return record_random_text(made + SLICE(MADE_NAME_PREFIX).length, MADE_NAME_DIGITS + 1,
                                  error) &&
               agent_record_init(&draft->agent, name ? name : made, now_ms, error);
    case RECORD_RULE:
        return rule_record_init(&draft->rule, RULE_DENY, "", now_ms, error);
    case RECORD_CAPTURE:
        return capture_record_init(&draft->capture, "", now_ms, error) &&
               duration_parse(SLICE(CAPTURE_LIFETIME_USUAL), &draft->capture.lifetime_ms, error);
    default:
        return record_check_name(type->noun, name, error) &&
               record_init(&draft->record, name, now_ms, error);
    }
}

bool api_read_new_record(struct api_call *call, union any_record *draft)
{
    return start_record(call, draft) && api_patch_record(call, &draft->record);
}
