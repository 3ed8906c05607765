#include "proxy/api/schema.h"

#include <stdio.h>

enum {
    NAME_SIZE = 128
};

void schema_write_reference(struct json_writer *json, const char *section, const char *name)
{
    char target[NAME_SIZE];
    (void)snprintf(target, sizeof target, "#/components/%s/%s", section, name);
    json_string(json, "$ref", target);
}

static void refer_to(struct schema_writer *writer, const struct api_schema *schema,
                     enum schema_use use)
{
    schema_write_reference(writer->json, "schemas", schema->name);
    for (size_t i = 0; i < writer->named_count; i++) {
        if (writer->named[i].schema == schema)
            return;
    }
    if (writer->named_count < NAMED_SCHEMAS_MAX)
        writer->named[writer->named_count++] = (struct named_schema){schema, use};
    else
        writer->json->out->failed = true;
}

/* A field as a policy file has it. */
static struct api_member member_of_field(const struct record_field *field, enum schema_use use)
{
    static const struct {
        enum api_kind kind;
        bool may_be_unset;
    } types[] = {
        [FIELD_TEXT] = {API_TEXT, false},    [FIELD_OPTIONAL_TEXT] = {API_TEXT, true},
        [FIELD_LIST] = {API_TEXT, false},    [FIELD_TIME] = {API_TIME, true},
        [FIELD_SPAN] = {API_DURATION, true}, [FIELD_NUMBER] = {API_NUMBER, true},
        [FIELD_FLAG] = {API_FLAG, false},    [FIELD_CHOICE] = {API_TEXT, false},
        [FIELD_SECRET] = {API_SECRET, true}, [FIELD_SECRETS] = {API_SECRET, true},
    };
    bool is_essential = field->type == FIELD_TEXT || field->type == FIELD_CHOICE;
    return (struct api_member){
        field->key,
        types[field->type].kind,
        .is_list = field->type == FIELD_LIST,
        .is_required = use == SCHEMA_OF_ANSWER && !field->is_hidden,
        .may_be_null = use == SCHEMA_OF_BODY ? !is_essential : types[field->type].may_be_unset,
        .choices = field->choices,
    };
}

/* The schema's own members, and then its type's fields. False past the last. */
static bool member_at(const struct api_schema *schema, enum schema_use use, size_t index,
                      struct api_member *member)
{
    for (const struct api_member *own = schema->members; own && own->name; own++) {
        const struct record_field *field =
            schema->type ? record_find_field(schema->type, slice_of(own->name)) : NULL;
        *member = *own;
        if (field && field->choices)
            member->choices = field->choices;
        if (!index--)
            return true;
    }
    for (size_t i = 0; schema->type && i < schema->type->field_count; i++) {
        *member = member_of_field(&schema->type->fields[i], use);
        if (!schema->type->fields[i].is_local && !api_member_find(schema->members, member->name) &&
            !index--)
            return true;
    }
    return false;
}

static void write_scalar(struct json_writer *json, const struct api_member *member)
{
    static const struct {
        const char *type, *format, *example;
    } kinds[] = {
        [API_TEXT] = {.type = "string"},
        [API_TIME] = {"string", .format = "date-time"},
        [API_DURATION] = {"string", .example = "15m"},
        [API_NUMBER] = {"integer", .format = "int64"},
        [API_FLAG] = {.type = "boolean"},
        [API_SECRET] = {"string", .format = "password"},
    };
    json_string(json, "type", kinds[member->kind].type);
    if (kinds[member->kind].format)
        json_string(json, "format", kinds[member->kind].format);
    if (kinds[member->kind].example)
        json_string(json, "example", kinds[member->kind].example);
    if (member->kind == API_SECRET)
        json_bool(json, "writeOnly", true);
    if (!member->choices)
        return;
    json_open(json, "enum", '[');
    for (const char *const *choice = member->choices; *choice; choice++)
        json_string(json, NULL, *choice);
    if (member->may_be_null && !member->is_list)
        json_string(json, NULL, NULL);
    json_close(json, ']');
}

/* NOLINTBEGIN(misc-no-recursion): it goes no deeper than the schemas do */
static void write_member(struct schema_writer *writer, const char *key,
                         const struct api_member *member, enum schema_use use);

static void write_properties(struct schema_writer *writer, const struct api_schema *schema,
                             enum schema_use use)
{
    struct json_writer *json = writer->json;
    struct api_member member;
    bool has_required = false;
    json_string(json, "type", "object");
    json_bool(json, "additionalProperties", schema->is_open);
    json_open(json, "properties", '{');
    for (size_t i = 0; member_at(schema, use, i, &member); i++) {
        write_member(writer, member.name, &member, use);
        has_required |= member.is_required;
    }
    json_close(json, '}');
    /* OpenAPI 3.0 does not let this list be empty. */
    if (!has_required)
        return;
    json_open(json, "required", '[');
    for (size_t i = 0; member_at(schema, use, i, &member); i++) {
        if (member.is_required)
            json_string(json, NULL, member.name);
    }
    json_close(json, ']');
}

static void write_item(struct schema_writer *writer, const struct api_member *member,
                       enum schema_use use)
{
    static const struct api_schema any_object = {.is_open = true};
    const struct api_schema *schema = member->schema ? member->schema : &any_object;
    /* What stands beside a reference is ignored, so one that may be null is written out. */
    bool may_refer = schema->name && (member->is_list || !member->may_be_null);
    if (member->kind == API_TEXT_MAP) {
        json_string(writer->json, "type", "object");
        write_member(writer, "additionalProperties", &(struct api_member){.kind = API_TEXT}, use);
    } else if (member->kind == API_JSON) {
        const struct api_member text = {.kind = API_TEXT, .may_be_null = member->may_be_null};
        json_open(writer->json, "oneOf", '[');
        write_member(writer, NULL, &(struct api_member){.kind = API_OBJECT}, use);
        write_member(writer, NULL, &text, use);
        json_close(writer->json, ']');
    } else if (member->kind != API_OBJECT) {
        write_scalar(writer->json, member);
    } else if (may_refer) {
        refer_to(writer, schema, use);
    } else {
        write_properties(writer, schema, use);
    }
}

static void write_member(struct schema_writer *writer, const char *key,
                         const struct api_member *member, enum schema_use use)
{
    struct json_writer *json = writer->json;
    json_open(json, key, '{');
    if (member->is_list) {
        json_string(json, "type", "array");
        json_open(json, "items", '{');
    }
    write_item(writer, member, use);
    if (member->is_list)
        json_close(json, '}');
    /* This means nothing without a type beside it. */
    if (member->may_be_null && member->kind != API_JSON)
        json_bool(json, "nullable", true);
    if (member->about)
        json_string(json, "description", member->about);
    json_close(json, '}');
}
/* NOLINTEND(misc-no-recursion) */

void schema_write_object(struct schema_writer *writer, const struct api_schema *schema,
                         enum schema_use use)
{
    write_member(writer, "schema", &(struct api_member){.kind = API_OBJECT, .schema = schema}, use);
}

void schema_write_page(struct schema_writer *writer, const struct api_schema *item)
{
    const struct api_schema page = {
        .members =
            MEMBERS({"items", API_OBJECT, .is_list = true, .is_required = true, .schema = item},
                    {"next", API_TEXT, "Give it as `after`, to read on", .is_required = true,
                     .may_be_null = true})};
    json_open(writer->json, "schema", '{');
    if (item && item->name) {
        char title[NAME_SIZE];
        (void)snprintf(title, sizeof title, "%sPage", item->name);
        json_string(writer->json, "title", title);
    }
    write_properties(writer, &page, SCHEMA_OF_ANSWER);
    json_close(writer->json, '}');
}

void schema_write_value(struct schema_writer *writer, const struct api_member *member)
{
    struct api_member value = *member;
    value.about = NULL;
    write_member(writer, "schema", &value, SCHEMA_OF_BODY);
}

/* Writing one may refer to another, and so lengthen the list. */
void schema_write_named(struct schema_writer *writer)
{
    json_open(writer->json, "schemas", '{');
    for (size_t i = 0; i < writer->named_count; i++) {
        const struct named_schema named = writer->named[i];
        json_open(writer->json, named.schema->name, '{');
        write_properties(writer, named.schema, named.use);
        json_close(writer->json, '}');
    }
    json_close(writer->json, '}');
}
