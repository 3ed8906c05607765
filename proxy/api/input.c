/*
 * Holds a request's query and body to its route's row. What is unknown or repeated is an error, so
 * that no setting is silently lost. The fields of a record are left to the reader of policy files.
 */
#include <string.h>

#include "proxy/api/call.h"
#include "proxy/base/text.h"
#include "tokenizer/base/encode.h"
#include "tokenizer/base/json_locate.h"

enum {
    POINTER_MAX = 64,
    MEMBERS_MAX = 256, /* of one object, since looking for repeats takes their square */
};

static bool read_query(struct api_call *call)
{
    struct error *error = &call->error;
    const struct query_form *form = &call->form;
    if (!query_form_parse(&call->form, slice_of(call->request->console.query), error))
        return false;
    for (size_t i = 0; i < form->names.count; i++) {
        const char *name = form->names.items[i];
        const struct api_member *parameter = api_member_find(call->route->parameters, name);
        if (!parameter)
            return error_set(error, "unknown parameter \"%.64s\"", name);
        if (!parameter->is_list && query_form_value(form, name) != form->values.items[i])
            return error_set(error, "the parameter %s is there twice", name);
    }
    for (const struct api_member *wanted = call->route->parameters; wanted && wanted->name;
         wanted++) {
        if (wanted->is_required && !query_form_value(form, wanted->name))
            return error_set(error, "the parameter %s is missing", wanted->name);
    }
    return true;
}

static bool check_object(const struct api_schema *schema, const cJSON *object, struct error *error);

static bool is_text_map(const cJSON *value)
{
    for (const cJSON *item = value->child; item; item = item->next) {
        if (!cJSON_IsString(item))
            return false;
    }
    return cJSON_IsObject(value);
}

/* NOLINTBEGIN(misc-no-recursion): it goes no deeper than the schemas do */
static bool check_value(const struct api_member *member, const cJSON *value, struct error *error)
{
    const char *name = member->name;
    switch (member->kind) {
    case API_NUMBER:
        return cJSON_IsNumber(value) || error_set(error, "\"%s\" takes a number", name);
    case API_FLAG:
        return cJSON_IsBool(value) || error_set(error, "\"%s\" takes true or false", name);
    case API_TEXT_MAP:
        return is_text_map(value) || error_set(error, "\"%s\" takes an object of strings", name);
    case API_JSON:
        return cJSON_IsObject(value) || cJSON_IsString(value) ||
               error_set(error, "\"%s\" takes an object, or a string that holds one", name);
    case API_OBJECT:
        if (!cJSON_IsObject(value))
            return error_set(error, "\"%s\" takes an object", name);
        return !member->schema || check_object(member->schema, value, error) ||
               error_prefix(error, "%s", name);
    default:
        return cJSON_IsString(value) || error_set(error, "\"%s\" takes a string", name);
    }
}

static bool check_member(const struct api_member *member, const cJSON *value, struct error *error)
{
    if (cJSON_IsNull(value) && member->may_be_null)
        return true;
    if (!member->is_list)
        return check_value(member, value, error);
    if (!cJSON_IsArray(value))
        return error_set(error, "\"%s\" must be a list", member->name);
    for (const cJSON *item = value->child; item; item = item->next) {
        if (!check_value(member, item, error))
            return false;
    }
    return true;
}

static bool is_policy_field(const struct record_type *type, const char *key)
{
    for (size_t i = 0; type && i < type->field_count; i++) {
        if (text_equal(type->fields[i].key, key))
            return !type->fields[i].is_local;
    }
    return false;
}

static bool check_object(const struct api_schema *schema, const cJSON *object, struct error *error)
{
    size_t count = 0;
    for (const cJSON *value = object->child; value; value = value->next) {
        const struct api_member *member = api_member_find(schema->members, value->string);
        if (++count > MEMBERS_MAX)
            return error_set(error, "an object has more than %d keys", MEMBERS_MAX);
        if (!member && !schema->is_open && !is_policy_field(schema->type, value->string))
            return error_set(error, "unknown key \"%.64s\"", value->string);
        if (cJSON_GetObjectItemCaseSensitive(object, value->string) != value)
            return error_set(error, "the key \"%.64s\" is there twice", value->string);
        if (member && !check_member(member, value, error))
            return false;
    }
    for (const struct api_member *wanted = schema->members; wanted && wanted->name; wanted++) {
        if (wanted->is_required && !cJSON_GetObjectItemCaseSensitive(object, wanted->name))
            return error_set(error, "\"%s\" is missing", wanted->name);
    }
    return true;
}
/* NOLINTEND(misc-no-recursion) */

/* cJSON does not wipe what it has parsed, so it sees a secret as "" and white space. */
static void take_secret(void *context, struct slice value, bool is_exact)
{
    struct api_call *call = context;
    struct buffer *body = &call->request->console.body;
    char *place = buffer_bytes(body) + (value.data - buffer_view(body).data);
    bool is_text = is_exact && json_unquote_utf8(&call->secret, value);
    memset(place, ' ', value.length);
    memcpy(place, is_text ? "\"\"" : "0", is_text ? 2 : 1);
}

static void pass_over(void *context, struct slice value, bool is_exact)
{
    (void)context, (void)value, (void)is_exact;
}

/* cJSON is lenient, so the strict reader goes first. */
static bool check_syntax(struct api_call *call, const struct api_schema *schema)
{
    struct slice text = buffer_view(&call->request->console.body);
    if (!utf8_is_valid(text) || !json_locate(text, SLICE(""), pass_over, NULL))
        return false;
    for (const struct api_member *member = schema->members; member && member->name; member++) {
        SCOPED(buffer_release) struct buffer pointer = BUFFER_UP_TO(POINTER_MAX);
        buffer_printf(&pointer, "/%s", member->name);
        if (member->kind == API_SECRET &&
            !json_locate(text, buffer_view(&pointer), take_secret, call))
            return false;
    }
    return true;
}

static bool read_body(struct api_call *call)
{
    static const struct api_schema empty = {0};
    const struct api_schema *schema = call->route->body ? call->route->body : &empty;
    struct error *error = &call->error;
    struct buffer *body = &call->request->console.body;
    if (!buffer_length(body))
        buffer_append_text(body, "{}");
    if (!check_syntax(call, schema) || !(call->body = cJSON_Parse(buffer_string(body))))
        return error_set(error, "the body is not valid JSON in UTF-8");
    /* cJSON has ended the string there, and so lost the rest of it. */
    if (slice_contains(buffer_view(body), SLICE("\\u0000")))
        return error_set(error, "a string cannot hold \\u0000");
    return cJSON_IsObject(call->body) ? check_object(schema, call->body, error)
                                      : error_set(error, "the body must be a JSON object");
}

bool api_check_head(struct api_call *call)
{
    const struct ipc_console *request = &call->request->console;
    uint64_t length =
        request->is_head_only ? request->declared_length : buffer_length(&request->body);
    size_t most = api_route_body_max(call->route);
    if (length && !most)
        return api_fail(call, length > API_BODY_USUAL_MAX ? PROBLEM_TOO_LARGE : PROBLEM_INVALID,
                        "this route takes no body");
    if (length > most)
        return api_fail(call, PROBLEM_TOO_LARGE, "the body is over %zu KiB", most / 1024);
    return !request->repeats_idempotency_key ||
           api_fail(call, PROBLEM_INVALID, "the field Idempotency-Key is there twice");
}

bool api_read_input(struct api_call *call)
{
    return (read_query(call) && (!api_route_writes(call->route) || read_body(call))) ||
           api_blame(call, PROBLEM_INVALID);
}
