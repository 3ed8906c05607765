#include "proxy/action/graphql_request.h"

#include "proxy/action/graphql_refs.h"

enum graphql_part {
    PART_VALUE, /* of a variable, or within one */
    PART_REQUEST,
    PART_BATCH,
    PART_DOCUMENT,
    PART_OPERATION_NAME,
    PART_VARIABLES,
    PART_EXTENSIONS,
    PART_STORED,
    PART_ID,
    PART_OPAQUE,
    PART_FOREIGN,
};

static const struct json_node variables[] = {{JSON_ANY_KEY, .members = graphql_ref_keys}, {0}};
static const struct json_node extensions[] = {{"persistedQuery", .id = PART_STORED}, {0}};
static const struct json_node inner_variables = {.id = PART_VARIABLES, .members = variables};
static const struct json_node inner_extensions = {.id = PART_EXTENSIONS, .members = extensions};

/* clang-format off */
#define PARAMETERS                                                                        \
    {"query", .id = PART_DOCUMENT, .take = JSON_TAKE_PIECES},                             \
    {"variables", .id = PART_VARIABLES, .members = variables, .take = JSON_TAKE_PIECES},  \
    {"extensions", .id = PART_EXTENSIONS, .members = extensions, .take = JSON_TAKE_PIECES}, \
    {"operationName", .id = PART_OPERATION_NAME},                                         \
    {"documentId", .id = PART_STORED},                                                    \
    {"id", .id = PART_ID},                                                                \
    {"doc_id", .id = PART_ID},                                                            \
    {"queryId", .id = PART_ID}
/* clang-format on */

/* Rails puts a body that is an array under `_json`, so GitLab takes a batch from that key too. */
static const struct json_node json_parameters[] = {
    PARAMETERS,
    {"_json", .id = PART_BATCH, .members = json_parameters},
    {JSON_ANY_KEY, .id = PART_FOREIGN},
    {0},
};
const struct json_node graphql_json_body = {.id = PART_REQUEST, .members = json_parameters};
static const struct json_node form_parameters[] = {PARAMETERS, {"_json", .id = PART_OPAQUE}, {0}};

static bool is_for_record(const struct graphql_terms *terms)
{
    return !terms->is_bound && !terms->is_declared;
}

void graphql_add_unreadable(const struct graphql_terms *terms)
{
    if (!is_for_record(terms))
        actions_add_unreadable(terms->actions,
                               FAMILY_GRAPHQL | (terms->may_be_forge ? FAMILY_REFS : 0));
}

void graphql_request_start(struct graphql_request *request, const struct graphql_terms *terms)
{
    request->terms = terms;
    request->values = (struct graphql_values){
        .choice = terms->may_be_forge ? &graphql_ref_choice : NULL, .budget = terms->budget};
    graphql_document_start(&request->document, &request->values);
}

void graphql_request_release(struct graphql_request *request)
{
    json_stream_free(&request->inner);
    graphql_document_release(&request->document);
    graphql_values_release(&request->values);
}

static void end_document(struct graphql_request *self)
{
    struct actions *actions = self->terms->actions;
    const struct actions *found = &self->document.fields.found;
    if (!self->seen.has_document || self->seen.is_doubtful || self->seen.is_read)
        return;
    graphql_document_finish(&self->document);
    actions->failed |= found->failed;
    self->seen.is_read = !self->document.is_unreadable;
    for (size_t i = 0; self->seen.is_read && i < found->count; i++)
        actions_add(actions, found->items[i].kind, action_name(&found->items[i]));
}

void graphql_request_end(struct graphql_request *request, bool is_expected)
{
    end_document(request);
    const struct graphql_seen seen = request->seen;
    bool may_be_graphql = is_expected || seen.has_brace || seen.is_opaque ||
                          (seen.has_variables && (seen.has_id || seen.has_operation_name));
    bool is_read = seen.is_read && !seen.is_doubtful;
    request->terms->actions->failed |= request->values.failed;
    if (is_read && !request->values.failed)
        graphql_refs_add(request->terms->actions, &request->values);
    /* A server that has an id and a document may run what it has stored under the id. */
    if (may_be_graphql && (!is_read || seen.has_id || seen.is_opaque || request->terms->is_mixed))
        graphql_add_unreadable(request->terms);
    request->seen = (struct graphql_seen){0};
    if (seen.has_parameter) {
        graphql_request_release(request);
        graphql_request_start(request, request->terms);
    }
}

static void read_batch(struct graphql_request *self, const struct json_event *event)
{
    bool is_inner = event->node->id == PART_BATCH;
    if (event->kind == JSON_OBJECT_START && is_inner && self->seen.has_parameter) {
        self->seen.is_doubtful = true;
        graphql_request_end(self, self->terms->is_declared);
    }
    self->is_foreign = json_event_is_scalar(event) && is_for_record(self->terms);
    if (event->kind != JSON_OBJECT_END)
        return;
    bool only_holds_batch = !is_inner && self->has_batch && !self->seen.has_parameter;
    graphql_request_end(self, self->terms->is_declared && !only_holds_batch);
    self->has_batch = is_inner;
}

static void read_document(struct graphql_request *self, const struct json_event *event)
{
    /* JavaScript takes ["a"] for "a" wherever it wants a string. */
    self->seen.is_doubtful |= event->kind == JSON_DOUBTFUL_KEY || event->arrays;
    /* Fields that are told before long variables can be put to a person before anything is sent. */
    if (event->kind == JSON_STRING && event->node == json_parameters)
        end_document(self);
    self->is_foreign = event->kind == JSON_OBJECT_START && is_for_record(self->terms);
    if (event->kind != JSON_PIECE)
        return;
    self->seen.has_document = true;
    self->seen.has_brace = self->seen.has_brace || slice_contains(event->text, SLICE("{"));
    graphql_document_feed(&self->document, event->text);
    self->is_foreign = self->document.is_unreadable && is_for_record(self->terms);
}

/* Takes the pieces of a string, and then its end. False if it is not empty, and no JSON. */
static bool read_inner(struct graphql_request *self, const struct json_event *event,
                       const struct json_node *root)
{
    if (event->node == root)
        return false;
    if (event->kind == JSON_PIECE && !self->inner) {
        self->inner = json_stream_new(root, graphql_request_visit, self, self->terms->budget);
        self->terms->actions->failed |= !self->inner;
    }
    if (!self->inner)
        return true;
    enum json_stream_state state = event->kind == JSON_PIECE
                                       ? json_stream_feed(self->inner, event->text)
                                       : json_stream_finish(self->inner);
    self->terms->actions->failed |= state == JSON_STREAM_NO_MEMORY;
    if (event->kind != JSON_PIECE)
        json_stream_free(&self->inner);
    return state <= JSON_STREAM_COMPLETE;
}

static bool is_text(const struct json_event *event)
{
    return event->kind == JSON_PIECE || event->kind == JSON_STRING;
}

static void read_variables(struct graphql_request *self, const struct json_event *event)
{
    struct graphql_values *values = &self->values;
    self->seen.has_variables = true;
    values->is_doubtful |= event->kind == JSON_DOUBTFUL_KEY || event->arrays;
    if (event->kind == JSON_OBJECT_START) {
        graphql_values_add(values, GRAPHQL_VALUE_SUPPLIED, SLICE(""), SLICE(""));
    } else if (event->kind == JSON_OBJECT_END) {
        graphql_values_close(values);
    } else if (is_text(event) && values->choice) {
        /* GitLab reads such a string in a single request, and drops it in a batch. */
        values->supplied_may_be_ignored = true;
        if (!read_inner(self, event, &inner_variables))
            values->is_doubtful = true;
    }
}

static void read_value(struct graphql_values *values, const struct json_event *event)
{
    if (event->kind == JSON_DOUBTFUL_KEY) {
        values->is_doubtful = true;
    } else if (event->kind == JSON_OBJECT_END || event->kind == JSON_ARRAY_END) {
        graphql_values_close(values);
    } else {
        enum graphql_value_kind kind = event->kind == JSON_OBJECT_START  ? GRAPHQL_VALUE_OBJECT
                                       : event->kind == JSON_ARRAY_START ? GRAPHQL_VALUE_LIST
                                       : event->kind == JSON_STRING      ? GRAPHQL_VALUE_STRING
                                       : event->kind == JSON_NULL        ? GRAPHQL_VALUE_NULL
                                                                         : GRAPHQL_VALUE_OTHER;
        graphql_values_add(values, kind, event->key, event->text);
    }
}

static void read_parameter(struct graphql_request *self, const struct json_event *event)
{
    struct graphql_seen *seen = &self->seen;
    seen->has_parameter = true;
    switch (event->node->id) {
    case PART_DOCUMENT:
        read_document(self, event);
        break;
    case PART_VARIABLES:
        read_variables(self, event);
        break;
    case PART_EXTENSIONS:
        if (event->kind == JSON_DOUBTFUL_KEY ||
            (is_text(event) && !read_inner(self, event, &inner_extensions)))
            seen->is_doubtful = true;
        break;
    case PART_STORED:
        /* Many other APIs have a `document_id`. */
        seen->is_opaque |= slice_equal_nocase(event->key, slice_of(event->node->key));
        seen->has_id = true;
        break;
    case PART_ID:
        seen->has_id = true;
        break;
    default:
        seen->is_opaque = true;
        break;
    }
}

void graphql_request_visit(void *context, const struct json_event *event)
{
    struct graphql_request *self = context;
    enum graphql_part part = (enum graphql_part)event->node->id;
    if (self->is_foreign)
        return;
    if (part == PART_VALUE)
        read_value(&self->values, event);
    else if (part == PART_REQUEST || part == PART_BATCH)
        read_batch(self, event);
    else if (part == PART_FOREIGN)
        self->is_foreign = is_for_record(self->terms) && !self->seen.has_document;
    else if (part == PART_OPERATION_NAME)
        self->seen.has_operation_name = true;
    else if (event->kind != JSON_NULL)
        read_parameter(self, event);
}

void graphql_request_add_text(struct graphql_request *request, struct slice text)
{
    graphql_request_visit(request, &(struct json_event){JSON_PIECE, form_parameters, .text = text});
}

static const struct json_node *find_form_parameter(struct slice name)
{
    const struct json_node *node = form_parameters;
    while (node->key && !slice_equal_nocase(name, slice_of(node->key)))
        node++;
    return node->key ? node : NULL;
}

bool graphql_is_parameter(struct slice name)
{
    return find_form_parameter(name) != NULL;
}

void graphql_request_visit_field(void *context, const struct form_stream_field *field)
{
    struct graphql_request *self = context;
    const struct json_node *node = find_form_parameter(field->name);
    if (!node)
        return;
    const unsigned bit = 1U << (node - form_parameters);
    struct json_event event = {JSON_DOUBTFUL_KEY, node, field->value, .key = field->name};
    if (field->is_doubtful || (field->is_start && self->seen.fields & bit) ||
        !slice_equal(field->name, slice_of(node->key)))
        graphql_request_visit(self, &event);
    self->seen.fields |= bit;
    self->seen.is_opaque |= field->may_go_on && node->id == PART_DOCUMENT;
    event.kind = JSON_PIECE;
    if (field->value.length)
        graphql_request_visit(self, &event);
    event.kind = JSON_STRING;
    if (field->is_end)
        graphql_request_visit(self, &event);
}
