/*
 * The OpenAPI document, which follows from the tables of routes. It is of version 3.0, since
 * several generators of clients do not read 3.1.
 */
#include <stdio.h>
#include <string.h>

#include "proxy/api/call.h"
#include "proxy/api/schema.h"
#include "proxy/base/text.h"
#include "tokenizer/base/ascii.h"
#include "tokenizer/base/http_message.h"

#define JSON_TYPE "application/json"
#define SECURITY_SCHEME "token"

enum {
    WORDS_MAX = 128
};

/* What a row implies */

static bool has_method(const struct api_route *route, const char *method)
{
    return text_equal(route->method, method);
}

/* What its path has in braces. It is empty if there are none. */
static struct slice path_parameter(const struct api_route *route)
{
    struct slice rest = slice_of(route->path);
    (void)slice_cut(&rest, '{');
    return slice_cut(&rest, '}');
}

static bool is_conditional(const struct api_route *route)
{
    return route->type && path_parameter(route).length;
}

static bool answers_record(const struct api_route *route)
{
    return route->answer && route->answer->type && !route->is_paged;
}

static bool may_answer(const struct api_route *route, enum problem problem)
{
    bool writes = api_route_writes(route);
    switch (problem) {
    case PROBLEM_UNAUTHENTICATED:
        return route->needs != PERMIT_PUBLIC;
    case PROBLEM_NOT_FOUND:
        return writes || path_parameter(route).length;
    case PROBLEM_METHOD_NOT_ALLOWED:
        return false;
    case PROBLEM_CONFLICT:
        return writes;
    case PROBLEM_PRECONDITION_FAILED:
        return writes && route->type;
    case PROBLEM_IDEMPOTENCY_KEY_REUSED:
        return writes;
    default:
        return true;
    }
}

static struct slice path_after_version(const struct api_route *route)
{
    struct slice path = slice_of(route->path);
    return slice_drop(path, slice_starts_with(path, SLICE("/v1/")) ? SLICE("/v1/").length : 1);
}

static void append_noun(struct buffer *out, struct slice noun, bool is_singular)
{
    noun = slice_cut(&noun, '.');
    bool ends_in_y = is_singular && slice_ends_with(noun, SLICE("ies"));
    if (is_singular && slice_ends_with(noun, SLICE("s")))
        noun.length -= ends_in_y ? SLICE("ies").length : 1;
    buffer_printf(out, "%c%.*s%s", ascii_upper(noun.data[0]), SLICE_ARGS(slice_drop(noun, 1)),
                  ends_in_y ? "y" : "");
}

/* Generated clients call it by this, so it follows only from what is stable: as in listAgents. */
static void write_id(struct json_writer *json, const struct api_route *route)
{
    SCOPED(buffer_release) struct buffer id = BUFFER_UP_TO(WORDS_MAX);
    struct slice path = path_after_version(route);
    const char *end_of_name = strstr(route->path, "}/");
    bool is_post = has_method(route, "POST");
    if (is_post && end_of_name) {
        buffer_append_text(&id, end_of_name + strlen("}/"));
        path.length = (size_t)(end_of_name - path.data);
    } else {
        buffer_append_text(&id, is_post                       ? "create"
                                : has_method(route, "PATCH")  ? "update"
                                : has_method(route, "DELETE") ? "delete"
                                : route->is_paged             ? "list"
                                                              : "get");
    }
    while (path.length) {
        struct slice segment = slice_cut(&path, '/');
        if (!slice_starts_with(segment, SLICE("{")))
            append_noun(&id, segment, path.length || is_post);
    }
    json_slice(json, "operationId", buffer_view(&id));
    json->out->failed |= id.failed;
}

/* Requests */

static void write_parameter(struct schema_writer *writer, const char *place,
                            const struct api_member *parameter)
{
    struct json_writer *json = writer->json;
    json_open(json, NULL, '{');
    json_string(json, "name", parameter->name);
    json_string(json, "in", place);
    json_bool(json, "required", parameter->is_required);
    if (parameter->about)
        json_string(json, "description", parameter->about);
    schema_write_value(writer, parameter);
    json_close(json, '}');
}

static void write_parameters(struct schema_writer *writer, const struct api_route *route)
{
    static const struct api_member if_match = {"If-Match", API_TEXT,
                                               .about = "Only if the record still has this ETag"};
    static const struct api_member if_none_match = {
        "If-None-Match", API_TEXT, .about = "Only if the record no longer has this ETag"};
    static const struct api_member idempotency_key = {
        "Idempotency-Key", API_TEXT,
        .about = "A request that is repeated with the same key has its effect only once"};
    char name[WORDS_MAX];
    json_open(writer->json, "parameters", '[');
    if (slice_to_string(path_parameter(route), name, sizeof name) && *name)
        write_parameter(writer, "path", &(struct api_member){name, API_TEXT, .is_required = true});
    for (const struct api_member *each = route->parameters; each && each->name; each++)
        write_parameter(writer, "query", each);
    if (is_conditional(route))
        write_parameter(writer, "header", has_method(route, "GET") ? &if_none_match : &if_match);
    if (may_answer(route, PROBLEM_IDEMPOTENCY_KEY_REUSED))
        write_parameter(writer, "header", &idempotency_key);
    json_close(writer->json, ']');
}

/* With no schema it is text. */
static void write_content(struct schema_writer *writer, const char *media_type,
                          const struct api_schema *schema, enum schema_use use)
{
    char bare_type[WORDS_MAX];
    (void)snprintf(bare_type, sizeof bare_type, "%.*s", (int)strcspn(media_type, ";"), media_type);
    json_open(writer->json, bare_type, '{');
    if (schema)
        schema_write_object(writer, schema, use);
    else
        schema_write_value(writer, &(struct api_member){.kind = API_TEXT});
    json_close(writer->json, '}');
}

static void write_body(struct schema_writer *writer, const struct api_route *route)
{
    struct json_writer *json = writer->json;
    bool is_required = route->body->type != NULL;
    for (const struct api_member *member = route->body->members; member && member->name; member++)
        is_required |= member->is_required;
    json_open(json, "requestBody", '{');
    json_bool(json, "required", is_required);
    json_number(json, "x-max-bytes", api_route_body_max(route));
    json_open(json, "content", '{');
    write_content(writer, JSON_TYPE, route->body, SCHEMA_OF_BODY);
    json_close(json, '}');
    json_close(json, '}');
}

/* Responses */

static void write_header(struct schema_writer *writer, const char *name, enum api_kind kind,
                         const char *about)
{
    json_open(writer->json, name, '{');
    json_string(writer->json, "description", about);
    json_bool(writer->json, "required", true);
    schema_write_value(writer, &(struct api_member){.kind = kind});
    json_close(writer->json, '}');
}

static void open_status(struct json_writer *json, unsigned status)
{
    char key[sizeof "4294967295"];
    (void)snprintf(key, sizeof key, "%u", status);
    json_open(json, key, '{');
}

static void write_answer(struct schema_writer *writer, const struct api_route *route)
{
    struct json_writer *json = writer->json;
    json_open(json, "content", '{');
    if (route->is_paged) {
        json_open(json, JSON_TYPE, '{');
        schema_write_page(writer, route->answer);
        json_close(json, '}');
    } else if (route->answer) {
        write_content(writer, JSON_TYPE, route->answer, SCHEMA_OF_ANSWER);
    }
    if (route->media_type)
        write_content(writer, route->media_type, NULL, SCHEMA_OF_ANSWER);
    if (route->other_media_type)
        write_content(writer, route->other_media_type, NULL, SCHEMA_OF_ANSWER);
    json_close(json, '}');
}

static void write_success(struct schema_writer *writer, const struct api_route *route,
                          unsigned status)
{
    struct json_writer *json = writer->json;
    open_status(json, status);
    json_string(json, "description", http_status_phrase(status));
    if (answers_record(route)) {
        json_open(json, "headers", '{');
        write_header(writer, "ETag", API_TEXT, "For If-Match and If-None-Match");
        if (status == 201)
            write_header(writer, "Location", API_TEXT, "The record's path");
        json_close(json, '}');
    }
    if (status != 204 && status != 304)
        write_answer(writer, route);
    json_close(json, '}');
}

static void write_responses(struct schema_writer *writer, const struct api_route *route)
{
    struct json_writer *json = writer->json;
    json_open(json, "responses", '{');
    write_success(writer, route, route->status ? route->status : 200);
    if (is_conditional(route) && has_method(route, "GET"))
        write_success(writer, route, 304);
    for (enum problem problem = 0; problem < PROBLEM_COUNT; problem++) {
        if (!may_answer(route, problem))
            continue;
        open_status(json, problem_status(problem));
        schema_write_reference(json, "responses", problem_code(problem));
        json_close(json, '}');
    }
    json_close(json, '}');
}

static void write_problems(struct schema_writer *writer, const struct api_schema *schema)
{
    struct json_writer *json = writer->json;
    json_open(json, "responses", '{');
    for (enum problem problem = 0; problem < PROBLEM_COUNT; problem++) {
        json_open(json, problem_code(problem), '{');
        json_string(json, "description", problem_meaning(problem));
        json_open(json, "headers", '{');
        if (problem == PROBLEM_UNAUTHENTICATED)
            write_header(writer, "WWW-Authenticate", API_TEXT, "Bearer");
        if (problem == PROBLEM_METHOD_NOT_ALLOWED)
            write_header(writer, "Allow", API_TEXT, "The methods that the path takes");
        if (problem == PROBLEM_RATE_LIMITED || problem == PROBLEM_UNAVAILABLE)
            write_header(writer, "Retry-After", API_NUMBER, "How many seconds to wait");
        json_close(json, '}');
        json_open(json, "content", '{');
        write_content(writer, PROBLEM_TYPE, schema, SCHEMA_OF_ANSWER);
        json_close(json, '}');
        json_close(json, '}');
    }
    json_close(json, '}');
}

/* The whole */

static void write_authority(struct json_writer *json, enum permission needs)
{
    json_open(json, "security", '[');
    if (needs != PERMIT_PUBLIC) {
        json_open(json, NULL, '{');
        json_open(json, SECURITY_SCHEME, '[');
        json_close(json, ']');
        json_close(json, '}');
    }
    json_close(json, ']');
    json_open(json, "x-roles", '[');
    for (enum operator_role role = 0; operator_role_names[role]; role++) {
        if (role_has_permission(role, needs))
            json_string(json, NULL, operator_role_names[role]);
    }
    json_close(json, ']');
}

static void write_operation(struct schema_writer *writer, const struct api_route *route)
{
    struct json_writer *json = writer->json;
    char method[WORDS_MAX] = "";
    for (size_t i = 0; route->method[i]; i++)
        method[i] = ascii_lower(route->method[i]);
    json_open(json, method, '{');
    write_id(json, route);
    json_string(json, "summary", route->summary);
    struct slice path = path_after_version(route);
    struct slice topic = slice_cut(&path, '/');
    json_open(json, "tags", '[');
    json_slice(json, NULL, slice_cut(&topic, '.'));
    json_close(json, ']');
    write_authority(json, route->needs);
    write_parameters(writer, route);
    if (route->body)
        write_body(writer, route);
    write_responses(writer, route);
    json_close(json, '}');
}

static bool is_first_of_its_path(size_t index)
{
    for (size_t i = 0; i < index; i++) {
        if (text_equal(api_route_at(i)->path, api_route_at(index)->path))
            return false;
    }
    return true;
}

static void write_paths(struct schema_writer *writer)
{
    json_open(writer->json, "paths", '{');
    const struct api_route *first = NULL, *route = NULL;
    for (size_t i = 0; (first = api_route_at(i)); i++) {
        if (!is_first_of_its_path(i))
            continue;
        json_open(writer->json, first->path, '{');
        for (size_t k = i; (route = api_route_at(k)); k++) {
            if (text_equal(route->path, first->path))
                write_operation(writer, route);
        }
        json_close(writer->json, '}');
    }
    json_close(writer->json, '}');
}

static void write_components(struct schema_writer *writer)
{
    const char *codes[PROBLEM_COUNT + 1] = {0};
    for (enum problem problem = 0; problem < PROBLEM_COUNT; problem++)
        codes[problem] = problem_code(problem);
    const struct api_schema problem_schema = {
        "Problem",
        .members = MEMBERS(
            {"status", API_NUMBER, "That of the response", .is_required = true},
            {"title", API_TEXT, "The phrase of the status", .is_required = true},
            {"code", API_TEXT, "Stable, for programs", .is_required = true, .choices = codes},
            {"detail", API_TEXT, "The cause, for people", .is_required = true})};
    struct json_writer *json = writer->json;
    json_open(json, "components", '{');
    write_problems(writer, &problem_schema);
    schema_write_named(writer);
    json_open(json, "securitySchemes", '{');
    json_open(json, SECURITY_SCHEME, '{');
    json_string(json, "type", "http");
    json_string(json, "scheme", "bearer");
    json_string(json, "description", "From `coatcheck operator add`");
    json_close(json, '}');
    json_close(json, '}');
    json_close(json, '}');
}

/* It names no server, so a client takes the one that the document came from. */
static bool write_document(struct api_call *call)
{
    struct json_writer *json = &call->json;
    struct schema_writer writer = {.json = json};
    json_open(json, NULL, '{');
    json_string(json, "openapi", "3.0.3");
    json_open(json, "info", '{');
    json_string(json, "title", "coatcheck");
    json_string(json, "version", "1");
    json_string(json, "description",
                "Each operation's `x-roles` lists the roles that may call it. An issuer is also "
                "held to its own agents, and to the secrets that it was given.");
    json_close(json, '}');
    write_paths(&writer);
    write_components(&writer);
    json_close(json, '}');
    return true;
}

const struct api_route document_routes[] = {
    {"GET", "/v1/openapi.json", PERMIT_PUBLIC, write_document, "Describe this API",
     .answer = &(const struct api_schema){.is_open = true}},
    {0},
};
