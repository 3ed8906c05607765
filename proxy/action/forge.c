/*
 * A route names its ref in the path or in a parameter. Servers differ in how they decode a path,
 * and in whether they take a parameter from the query, a form or JSON. So every reading of the path
 * counts, and so does every place that gives the parameter.
 */
#include "proxy/action/forge.h"

#include <string.h>

#include "proxy/action/forge_routes.h"
#include "proxy/action/form_stream.h"
#include "tokenizer/base/json_stream.h"
#include "tokenizer/unpack/decoder.h"

enum {
    WANTED_MAX = 8
};

/* No ref has this name. */
#define UNREADABLE SLICE("?")

/* The routes of a request that name their ref in a parameter. */
struct wanted {
    const struct forge_route *routes[WANTED_MAX];
    size_t count;
    unsigned forges; /* that have a route at this path, for any method */
};

struct reader {
    struct actions *actions;
    struct budget *budget;
    struct wanted wanted;
    bool is_named[WANTED_MAX];
    bool is_in_body, has_given_up;
    bool reads_form;
    struct form_stream form;
    struct json_stream *json; /* NULL if the body is in parts */
    struct json_likeness likeness;
    struct json_node root, members[WANTED_MAX + 1];
};

/* Names */

static void add_ref_of_path(struct actions *actions, const struct forge_route *route,
                            struct slice name)
{
    char text[FORGE_REF_MAX];
    name = name.length <= sizeof text ? name : UNREADABLE;
    /* A NUL stands for an escaped slash: see PATH_SEGMENTS_DECODED. */
    for (size_t i = 0; i < name.length; i++)
        text[i] = (char)(name.data[i] ? name.data[i] : '/');
    name.data = text;
    forge_add_ref(actions, route->kind, route->spelling, name);
    const struct slice format = SLICE(".json");
    if (slice_ends_with(name, format))
        forge_add_ref(actions, route->kind, route->spelling,
                      slice_take(name, name.length - format.length));
}

/* Parameters */

static void give_up(struct reader *reader)
{
    actions_add_unreadable(reader->actions, FAMILY_REFS);
    reader->has_given_up = true;
}

/*
 * `is_heeded` tells whether the forge is sure to look in this place. If it does not, it changes the
 * default branch, whatever is named here.
 */
static void take_parameter(struct reader *reader, struct slice name, struct slice value,
                           bool is_heeded)
{
    for (size_t i = 0; i < reader->wanted.count && !reader->has_given_up; i++) {
        const struct forge_route *route = reader->wanted.routes[i];
        struct slice parameter = slice_of(route->parameter);
        if (!slice_equal_nocase(name, parameter) || (route->is_optional && !value.length))
            continue;
        forge_add_ref(reader->actions, route->kind, route->spelling,
                      slice_equal(name, parameter) ? value : UNREADABLE);
        reader->is_named[i] |= is_heeded;
    }
}

static void add_unnamed(struct reader *reader)
{
    for (size_t i = 0; i < reader->wanted.count; i++) {
        if (!reader->is_named[i] && !reader->wanted.routes[i]->is_optional)
            actions_add_unknown(reader->actions, reader->wanted.routes[i]->kind);
    }
}

static void visit_field(void *context, const struct form_stream_field *field)
{
    struct reader *reader = context;
    /* The routes were chosen by the methods of the head, which include those of the query. */
    if (reader->is_in_body && slice_equal_nocase(field->name, SLICE("_method")))
        give_up(reader);
    /* GitLab refuses a request in which it finds no branch, so any place will do for it. */
    bool is_told = field->is_start && field->is_end && !field->is_doubtful;
    take_parameter(reader, field->name, is_told ? field->value : UNREADABLE,
                   reader->wanted.forges == FORGE_GITLAB);
}

static void visit_json(void *context, const struct json_event *event)
{
    struct reader *reader = context;
    if (event->node != &reader->root) {
        bool is_blank = event->kind == JSON_NULL || event->kind == JSON_FALSE;
        bool is_text = event->kind == JSON_STRING && event->length == event->text.length;
        struct slice value = is_text ? event->text : UNREADABLE;
        take_parameter(reader, slice_of(event->node->key), is_blank ? SLICE("") : value, true);
    } else if (event->kind == JSON_ARRAY_START) {
        give_up(reader);
    } else if (event->kind == JSON_OBJECT_END) {
        add_unnamed(reader);
    }
}

/* The body */

static void check_json(struct reader *reader, enum json_stream_state state)
{
    reader->actions->failed |= state == JSON_STREAM_NO_MEMORY;
    if (state == JSON_STREAM_INVALID && reader->likeness.verdict == JSON_LIKENESS_YES)
        give_up(reader);
}

static size_t length_of_field(struct slice bytes)
{
    size_t length = 0;
    while (length < bytes.length && bytes.data[length] != '&' && bytes.data[length] != ';')
        length++;
    return length;
}

/* The readers take turns by the field, so that the order of the actions owes nothing to cuts. */
static bool feed(void *state, struct slice bytes)
{
    struct reader *reader = state;
    while (bytes.length && !reader->has_given_up) {
        struct slice piece =
            reader->reads_form ? slice_take(bytes, length_of_field(bytes) + 1) : bytes;
        bytes = slice_drop(bytes, piece.length);
        if (reader->json) {
            json_likeness_feed(&reader->likeness, piece);
            check_json(reader, json_stream_feed(reader->json, piece));
        }
        if (reader->reads_form)
            form_stream_feed(&reader->form, piece);
        if (reader->form.is_unreadable)
            give_up(reader);
    }
    return !reader->has_given_up;
}

static void finish(void *state, bool is_whole)
{
    struct reader *reader = state;
    if (is_whole && reader->json)
        check_json(reader, json_stream_finish(reader->json));
    if (is_whole && reader->reads_form)
        form_stream_finish(&reader->form);
    if (!is_whole || reader->form.is_unreadable)
        give_up(reader);
    add_unnamed(reader);
}

static void start_json(struct reader *reader)
{
    for (size_t i = 0; i < reader->wanted.count; i++) {
        const char *key = reader->wanted.routes[i]->parameter;
        struct json_node *member = reader->members;
        while (member->key && strcmp(member->key, key) != 0)
            member++;
        *member = (struct json_node){key, .keep = FORGE_REF_MAX};
    }
    reader->root.members = reader->members;
    reader->json = json_stream_new(&reader->root, visit_json, reader, reader->budget);
    reader->actions->failed |= !reader->json;
}

/* Gitea takes a body for a form if its type mentions one anywhere. */
static bool is_only_json(struct slice whole_type)
{
    struct slice parameters = whole_type;
    return slice_equal_nocase(slice_trim(slice_cut(&parameters, ';')), SLICE("application/json")) &&
           !slice_contains(parameters, SLICE("form"));
}

/* GitHub reads JSON whatever the type says, and `curl -d` calls it a form. So it may be both. */
static void start_body(struct reader *reader, const struct inspector_input *input)
{
    struct slice type = http_value(input->request->head, SLICE("Content-Type"));
    reader->is_in_body = true;
    reader->reads_form = !is_only_json(type);
    if (slice_starts_with_nocase(input->type, SLICE("multipart/")))
        form_stream_expect_parts(&reader->form, type);
    else
        start_json(reader);
    /*
     * Gitea's forms have other names than its JSON. And a server that does not decompress a form
     * may find fields in the compressed bytes.
     */
    bool hides_fields = reader->wanted.forges & FORGE_GITEA || input->request->is_coded;
    if (input->type_is_doubtful || reader->form.is_unreadable ||
        (reader->reads_form && hides_fields))
        give_up(reader);
}

static void close_reader(void *state)
{
    struct reader *reader = state;
    json_stream_free(&reader->json);
    unpack_free(reader->budget, reader);
}

static struct reader *open_reader(const struct inspector_input *input, const struct wanted *wanted)
{
    struct reader *reader = inspector_allocate(input, sizeof *reader);
    if (!reader)
        return NULL;
    reader->actions = input->actions;
    reader->budget = input->request->budget;
    reader->wanted = *wanted;
    form_stream_start(&reader->form, visit_field, reader);
    form_stream_feed(&reader->form, input->query);
    form_stream_finish(&reader->form);
    if (input->request->has_body)
        start_body(reader, input);
    if (!reader->has_given_up)
        return reader;
    close_reader(reader);
    return NULL;
}

/* The head */

struct search {
    const struct inspector_input *input;
    struct wanted wanted;
};

static bool may_be_one_of(const struct inspector_input *input, const char *methods)
{
    for (struct slice rest = slice_of(methods); rest.length;) {
        char method[sizeof "DELETE"];
        if (slice_to_string(slice_cut(&rest, ' '), method, sizeof method) &&
            inspector_may_be(input, method))
            return true;
    }
    return false;
}

static void visit_route(void *context, enum forge forge, const struct forge_route *route,
                        struct slice name)
{
    struct search *search = context;
    struct wanted *wanted = &search->wanted;
    wanted->forges |= forge;
    if (search->input->route_is_doubtful || !may_be_one_of(search->input, route->methods))
        return;
    if (!route->parameter) {
        add_ref_of_path(search->input->actions, route, name);
        return;
    }
    for (size_t i = 0; i < wanted->count; i++) {
        if (wanted->routes[i] == route)
            return;
    }
    if (wanted->count < WANTED_MAX)
        wanted->routes[wanted->count++] = route;
    else
        actions_add_unreadable(search->input->actions, FAMILY_REFS);
}

static void find_routes(struct search *search)
{
    const struct inspector_input *input = search->input;
    const struct slice sent = input->path->sent;
    if (input->route_is_doubtful ||
        !(slice_contains(sent, SLICE("%")) || slice_contains(sent, SLICE(";")))) {
        forge_routes_find(input->route_is_doubtful ? input->route : sent, visit_route, search);
        return;
    }
    if (!forge_routes_may_have(input->route))
        return;
    /* No server takes a name with its escapes, so the path as it was sent is left out. */
    struct slice before = {0};
    for (enum path_reading reading = PATH_SEGMENTS_DECODED; reading < PATH_READINGS; reading++) {
        struct slice path = path_read(input->path, reading);
        if (!slice_equal(path, before))
            forge_routes_find(path, visit_route, search);
        before = path;
    }
}

static void *open_request(const struct inspector_input *input)
{
    const struct inspected *request = input->request;
    bool only_reads = methods_only_reads(request->methods.own) && !request->methods.overrides &&
                      !request->methods.sends_content;
    if (request->form != INSPECTED_REQUEST || only_reads)
        return NULL;
    struct search search = {.input = input};
    find_routes(&search);
    if (input->route_is_doubtful) {
        /* It could be any route. That matters only to a rule. */
        if (search.wanted.forges || request->bound & FAMILY_REFS)
            actions_add_unreadable(input->actions, FAMILY_REFS);
        return NULL;
    }
    /* A form may yet name the method of a route at this path. */
    bool may_override =
        search.wanted.forges && request->has_body && inspector_may_be(input, "POST");
    return search.wanted.count || may_override ? open_reader(input, &search.wanted) : NULL;
}

const struct inspector forge_inspector = {
    .families = FAMILY_REFS,
    .open = open_request,
    .feed = feed,
    .finish = finish,
    .close = close_reader,
};
