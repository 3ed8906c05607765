#include "proxy/admin/describe.h"

#include "proxy/base/text.h"
#include "proxy/policy/model/kind.h"
#include "proxy/store/records.h"
#include "tokenizer/base/duration.h"
#include "tokenizer/base/encode.h"

/* clang-format off */
/* What is shown, and in which order. Any other field that a policy file has follows these. */
static const char *const *const shown_keys[] = {
    [RECORD_SECRET] = (const char *const[]){
        "name", "status", "kind", "kind_options", "env", "placeholder", "hosts", "companions",
        "slots", "methods", "private", "mask_leaks", "allow_foreign", "keep_cookies", "guard_only",
        "require_json", "actions", "minting", "rate", "tokens", "uses", "paused", "preset",
        "returned_by", "realms", "captured_for", "created", "rotated", "expires", NULL},
    [RECORD_AGENT] = (const char *const[]){
        "name", "status", "secrets", "from", "keyless", "strict", "watch", "ask_unlisted",
        "actions", "rate", "tokens", "record_steps", "paused", "issued_by", "identity", "subject",
        "created", "expires", NULL},
    [RECORD_RULE] = (const char *const[]){
        "id", "action", "pattern", "agent", "methods", "private", "mask_leaks", "tunnel",
        "require_json", "actions", "created", NULL},
    [RECORD_CAPTURE] = (const char *const[]){
        "id", "pattern", "agent", "fields", "hosts", "slots", "lifetime", "created", NULL},
    [RECORD_OPERATOR] = (const char *const[]){
        "name", "status", "role", "secrets", "created", "rotated", "expires", NULL},
    [RECORD_IDENTITY] = (const char *const[]){
        "name", "issuer", "audience", "claims", "jwks", "secrets", "lifetime", "created", NULL},
};
/* clang-format on */

void properties_add(struct properties *properties, struct property property)
{
    size_t count = 0;
    while (properties->items[count].key)
        count++;
    if (count < PROPERTIES_MAX)
        properties->items[count] = property;
}

struct property *properties_find(struct properties *properties, const char *key)
{
    for (struct property *property = properties->items; property->key; property++) {
        if (text_equal(property->key, key))
            return property;
    }
    return NULL;
}

bool property_is_absent(const struct property *property)
{
    switch (property->kind) {
    case PROPERTY_TEXT:
        return !property->text;
    case PROPERTY_LIST:
        return !property->list->count;
    case PROPERTY_SWITCH:
        return !property->on;
    case PROPERTY_MOMENT:
    case PROPERTY_DURATION:
        return !property->wall_ms;
    case PROPERTY_NUMBER:
        return property->number < 0;
    }
    return true;
}

void property_append_value(struct buffer *out, const struct property *property)
{
    if (property->kind == PROPERTY_SWITCH) {
        buffer_append_text(out, property->on ? "yes" : "no");
    } else if (property_is_absent(property)) {
        buffer_append_text(out, property->absent ? property->absent : "-");
    } else if (property->kind == PROPERTY_TEXT) {
        buffer_append_text(out, property->text);
    } else if (property->kind == PROPERTY_LIST) {
        for (size_t i = 0; i < property->list->count; i++)
            buffer_printf(out, "%s%s", i ? "," : "", property->list->items[i]);
    } else if (property->kind == PROPERTY_NUMBER) {
        buffer_append_number(out, (uint64_t)property->number);
    } else {
        char text[MOMENT_TEXT_SIZE];
        if (property->kind == PROPERTY_MOMENT)
            moment_format(property->wall_ms, text);
        else
            duration_format(property->duration_ms, text);
        buffer_append_text(out, text);
    }
}

void property_write(struct json_writer *json, const struct property *property)
{
    char moment[MOMENT_TEXT_SIZE];
    switch (property->kind) {
    case PROPERTY_TEXT:
        json_string(json, property->key, property->text);
        break;
    case PROPERTY_LIST:
        json_open(json, property->key, '[');
        for (size_t i = 0; i < property->list->count; i++)
            json_string(json, NULL, property->list->items[i]);
        json_close(json, ']');
        break;
    case PROPERTY_SWITCH:
        json_bool(json, property->key, property->on);
        break;
    case PROPERTY_MOMENT:
        moment_format(property->wall_ms, moment);
        json_string(json, property->key, property->wall_ms ? moment : NULL);
        break;
    case PROPERTY_DURATION:
        duration_format(property->duration_ms, moment);
        json_string(json, property->key, moment);
        break;
    case PROPERTY_NUMBER:
        if (property_is_absent(property))
            json_string(json, property->key, NULL);
        else
            json_number(json, property->key, (uint64_t)property->number);
        break;
    }
}

static void begin_word(struct buffer *out, const struct property *property)
{
    buffer_printf(out, "%s%s=", buffer_length(out) ? " " : "", property->key);
}

void properties_append_summary(struct buffer *out, const struct properties *properties)
{
    for (const struct property *property = properties->items; property->key; property++) {
        if (property->incidental || property_is_absent(property))
            continue;
        begin_word(out, property);
        property_append_value(out, property);
    }
}

void describe_owner(struct buffer *out, const struct agent_record *agent)
{
    const struct properties owner = {{
        {"issued_by", PROPERTY_TEXT, .text = agent->issued_by},
        {"identity", PROPERTY_TEXT, .text = agent->identity},
        {"subject", PROPERTY_TEXT, .text = agent->subject},
    }};
    properties_append_summary(out, &owner);
}

const char *describe_on_leak(bool mask_leaks)
{
    return mask_leaks ? "mask" : "refuse";
}

static struct property describe_field(const struct record *record, const struct record_field *field)
{
    const void *place = record_field_at(record, field);
    struct property property = {field->key, PROPERTY_TEXT, .absent = field->absent};
    if (field->type == FIELD_TEXT || field->type == FIELD_OPTIONAL_TEXT) {
        property.text = *(char *const *)place;
    } else if (field->type == FIELD_CHOICE) {
        property.text = field->choices[*(const unsigned *)place];
    } else if (field->type == FIELD_LIST) {
        property.kind = PROPERTY_LIST;
        property.list = place;
    } else if (field->type == FIELD_FLAG) {
        property.kind = PROPERTY_SWITCH;
        property.on = *(const bool *)place;
    } else if (field->type == FIELD_NUMBER) {
        property.kind = PROPERTY_NUMBER;
        property.number = *(const int64_t *)place ? *(const int64_t *)place : -1;
    } else if (field->type == FIELD_TIME || field->type == FIELD_SPAN) {
        property.kind = field->type == FIELD_TIME ? PROPERTY_MOMENT : PROPERTY_DURATION;
        property.wall_ms = *(const int64_t *)place;
    }
    return property;
}

static const char *status_of(const struct record_type *type, const struct record *record,
                             int64_t now_ms)
{
    const struct secret_record *secret = (const struct secret_record *)record;
    const struct agent_record *agent = (const struct agent_record *)record;
    if (type == &operator_record_type)
        return record_is_expired(((const struct operator_record *)record)->expires_ms, now_ms)
                   ? "expired"
                   : "active";
    if (type == &agent_record_type && record_is_expired(agent->expires_ms, now_ms))
        return "expired";
    if (type == &agent_record_type)
        return agent->paused ? "paused" : "active";
    if (secret->guard_only)
        return "guard-only";
    if (secret->paused)
        return "paused";
    return record_is_expired(secret->expires_ms, now_ms) ? "expired" : "active";
}

/* A few are not shown as they are stored. */
static struct property describe_key(const struct record_type *type, const struct record *record,
                                    const char *key, int64_t now_ms)
{
    const struct secret_record *secret = (const struct secret_record *)record;
    if (text_equal(key, "name") || text_equal(key, "id"))
        return (struct property){key, PROPERTY_TEXT, .text = record->name, .incidental = true};
    if (text_equal(key, "status"))
        return (struct property){key, PROPERTY_TEXT, .text = status_of(type, record, now_ms),
                                 .incidental = true};
    if (text_equal(key, "kind"))
        return (struct property){key, PROPERTY_TEXT, .text = kind_of(secret)->name,
                                 .incidental = !secret->kind};
    struct property property = describe_field(record, record_find_field(type, slice_of(key)));
    if (text_equal(key, "jwks"))
        return (struct property){"keys", PROPERTY_TEXT,
                                 .text = property.text ? "stored" : "fetched"};
    if (text_equal(key, "mask_leaks")) {
        bool applies =
            type != &rule_record_type || ((const struct rule_record *)record)->action == RULE_ALLOW;
        return (struct property){"on_leak", PROPERTY_TEXT,
                                 .text = applies ? describe_on_leak(property.on) : NULL};
    }
    if (text_equal(key, "lifetime"))
        property.key = "ttl";
    if (text_equal(key, "allow_foreign") && secret->captured.agent)
        property.on = false;
    property.incidental = text_equal(key, "created") || text_equal(key, "placeholder");
    return property;
}

struct properties describe_record(const struct record_type *type, const struct record *record,
                                  int64_t now_ms)
{
    struct properties properties = {0};
    size_t count = 0;
    for (const char *const *key = shown_keys[type->id]; *key; key++)
        properties.items[count++] = describe_key(type, record, *key, now_ms);
    for (const struct record_field *field = type->fields; field < type->fields + type->field_count;
         field++) {
        bool is_done = field->is_local || field->is_hidden;
        for (size_t i = 0; !is_done && i < count; i++)
            is_done = text_equal(shown_keys[type->id][i], field->key);
        if (!is_done)
            properties_add(&properties, describe_field(record, field));
    }
    return properties;
}

/* NOLINTBEGIN(clang-analyzer-core.NullDereference): the two have one kind, and a list is set */
static bool are_equal(const struct property *a, const struct property *b)
{
    switch (a->kind) {
    case PROPERTY_TEXT:
        return slice_equal(slice_of(a->text), slice_of(b->text));
    case PROPERTY_LIST:
        for (size_t i = 0; i < a->list->count && i < b->list->count; i++) {
            if (!text_equal(a->list->items[i], b->list->items[i]))
                return false;
        }
        return a->list->count == b->list->count;
    case PROPERTY_SWITCH:
        return a->on == b->on;
    case PROPERTY_MOMENT:
    case PROPERTY_DURATION:
        return a->wall_ms == b->wall_ms;
    case PROPERTY_NUMBER:
        return a->number == b->number;
    }
    return false;
}
/* NOLINTEND(clang-analyzer-core.NullDereference) */

void describe_changes(struct buffer *out, const struct record_type *type,
                      const struct record *before, const struct record *after, int64_t now_ms)
{
    const struct properties old = describe_record(type, before, now_ms);
    const struct properties new = describe_record(type, after, now_ms);
    for (size_t i = 0; old.items[i].key; i++) {
        if (are_equal(&old.items[i], &new.items[i]))
            continue;
        begin_word(out, &old.items[i]);
        if (old.items[i].incidental) {
            buffer_append_text(out, "changed");
            continue;
        }
        property_append_value(out, &old.items[i]);
        buffer_append_text(out, "->");
        property_append_value(out, &new.items[i]);
    }
    if (type == &agent_record_type && ((const struct agent_record *)after)->exemptions.count <
                                          ((const struct agent_record *)before)->exemptions.count)
        buffer_printf(out, "%spasses=ended", buffer_length(out) ? " " : "");
    if (type == &identity_record_type && !text_equal(((const struct identity_record *)before)->jwks,
                                                     ((const struct identity_record *)after)->jwks))
        buffer_printf(out, "%sjwks=changed", buffer_length(out) ? " " : "");
}

void describe_ca_fingerprint(struct buffer *out, const struct ca_root *root)
{
    unsigned char digest[CA_FINGERPRINT_SIZE];
    if (ca_root_fingerprint(root, digest))
        hex_encode(out, (struct slice){(const char *)digest, sizeof digest});
    else
        out->failed = true;
}
