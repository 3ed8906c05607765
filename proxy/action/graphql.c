#include "proxy/action/graphql.h"

#include "proxy/action/graphql_request.h"
#include "proxy/action/rpc_body.h"
#include "tokenizer/unpack/decoder.h"

/*
 * Some servers go by a body's type and some ignore it, and one body can be both JSON and a form.
 * So it is read in each way that it may be meant.
 */
struct graphql_reader {
    struct graphql_terms terms;
    bool is_document; /* by its type */
    bool reads_json, reads_text, reads_form;
    struct rpc_body json;
    struct form_stream form;
    struct graphql_request from_json, from_text, from_form;
    /* Parts and messages are only searched for a sign of GraphQL, which makes them unreadable. */
    bool has_sign;
};

static bool give_up(struct graphql_reader *self)
{
    graphql_add_unreadable(&self->terms);
    return false;
}

static bool follow_json(struct graphql_reader *self, enum rpc_body_state state)
{
    self->reads_text &= state == RPC_BODY_BLANK || state == RPC_BODY_NO_JSON;
    self->reads_json = state != RPC_BODY_NO_JSON;
    return !self->from_json.is_foreign && (state != RPC_BODY_UNREADABLE || give_up(self));
}

/* Text that fails before its first selection is no GraphQL, unless its type says so. */
static bool follow_text(struct graphql_reader *self)
{
    const struct graphql_document *document = &self->from_text.document;
    self->reads_text = !document->is_unreadable;
    return self->reads_text || !(document->has_selection || self->is_document) || give_up(self);
}

static bool feed(void *state, struct slice bytes)
{
    struct graphql_reader *self = state;
    if (self->reads_json && !follow_json(self, rpc_body_feed(&self->json, bytes)))
        return false;
    if (self->reads_form)
        form_stream_feed(&self->form, bytes);
    if (self->has_sign || self->form.is_unreadable)
        return give_up(self);
    if (self->reads_text) {
        graphql_request_add_text(&self->from_text, bytes);
        if (!follow_text(self))
            return false;
    }
    return self->reads_json || self->reads_text || self->reads_form ||
           (self->terms.is_declared && give_up(self));
}

static void finish(void *state, bool is_whole)
{
    struct graphql_reader *self = state;
    form_stream_finish(&self->form);
    if (!is_whole || self->form.is_unreadable) {
        give_up(self);
        return;
    }
    if (self->reads_json && !follow_json(self, rpc_body_finish(&self->json)))
        return;
    bool is_text = self->reads_text && (self->from_text.document.has_selection ||
                                        (self->is_document && self->from_text.seen.has_document));
    if (is_text)
        graphql_request_end(&self->from_text, true);
    graphql_request_end(&self->from_form, self->terms.is_declared &&
                                              self->json.state == RPC_BODY_NO_JSON && !is_text);
}

static void close_reader(void *state)
{
    struct graphql_reader *self = state;
    rpc_body_release(&self->json);
    graphql_request_release(&self->from_json);
    graphql_request_release(&self->from_text);
    graphql_request_release(&self->from_form);
    unpack_free(self->terms.budget, self);
}

static void note_part(void *context, const struct form_stream_field *field)
{
    struct graphql_reader *self = context;
    self->has_sign |=
        slice_equal_nocase(field->name, SLICE("operations")) || graphql_is_parameter(field->name);
}

static void note_member(void *context, const struct json_event *event)
{
    struct graphql_reader *self = context;
    self->has_sign |= event->node->id;
}

static bool starts_like_form(const struct inspector_input *input)
{
    return slice_starts_with(input->request->start, SLICE("query=")) && rpc_body_may_be_form(input);
}

/* Many APIs take a `query`, but every document has a brace, and so has any JSON at its start. */
static bool starts_like_json(const struct inspector_input *input)
{
    const size_t short_max = 1024;
    const struct slice start = input->request->start;
    const struct http_head *head = input->request->head;
    bool is_all =
        head->body == HTTP_BODY_SIZED && head->length == start.length && start.length < short_max;
    return rpc_body_may_be(input, &graphql_json_body) &&
           (!is_all || slice_contains(slice_drop(start, 1), SLICE("{")) ||
            slice_contains(start, SLICE("\\")));
}

static void *open_body(const struct inspector_input *input, const struct graphql_terms *terms)
{
    /* The protocols for GraphQL over WebSocket put a request in one of these. */
    static const struct json_node signs[] = {{"payload", .id = 1}, {"query", .id = 1}, {0}};
    static const struct json_node message = {.members = signs};
    const bool is_message = input->request->form == INSPECTED_MESSAGE;
    const bool is_in_parts =
        !is_message && slice_starts_with_nocase(input->type, SLICE("multipart/"));
    if (input->type_is_doubtful || (is_in_parts && (terms->is_declared || terms->may_be_forge))) {
        graphql_add_unreadable(terms);
        return NULL;
    }
    struct graphql_reader *self = inspector_allocate(input, sizeof *self);
    if (!self)
        return NULL;
    self->terms = *terms;
    self->is_document =
        !is_message && slice_equal_nocase(input->type, SLICE("application/graphql"));
    self->reads_json = !self->is_document && !is_in_parts;
    self->reads_text = (terms->is_bound || terms->is_declared) && !is_in_parts && !is_message;
    self->reads_form =
        is_in_parts || starts_like_form(input) || (self->reads_text && rpc_body_may_be_form(input));
    if (is_in_parts) {
        form_stream_start(&self->form, note_part, self);
        form_stream_expect_parts(&self->form,
                                 http_value(input->request->head, SLICE("Content-Type")));
    } else {
        form_stream_start(&self->form, graphql_request_visit_field, &self->from_form);
    }
    graphql_request_start(&self->from_json, &self->terms);
    graphql_request_start(&self->from_text, &self->terms);
    graphql_request_start(&self->from_form, &self->terms);
    if (is_message ? rpc_body_start(&self->json, input, &message, note_member, self)
                   : rpc_body_start(&self->json, input, &graphql_json_body, graphql_request_visit,
                                    &self->from_json))
        return self;
    close_reader(self);
    return NULL;
}

static void read_url(const struct inspector_input *input, struct graphql_terms *terms)
{
    SCOPED(graphql_request_release) struct graphql_request request = {0};
    struct form_stream form;
    graphql_request_start(&request, terms);
    form_stream_start(&form, graphql_request_visit_field, &request);
    form_stream_feed(&form, input->query);
    form_stream_finish(&form);
    bool has_body = input->request->has_body;
    terms->is_mixed = has_body && request.seen.has_parameter;
    /* A GET with none of GraphQL's parameters runs nothing. It may be for a page about GraphQL. */
    bool is_request = request.seen.has_parameter || (request.seen.has_operation_name && !has_body);
    graphql_request_end(&request, terms->is_declared && is_request);
}

static bool url_has_document(struct slice query)
{
    struct slice rest = slice_drop(query, slice_find(query, SLICE("query=")));
    rest = slice_cut(&rest, '&');
    return slice_contains(rest, SLICE("%7B")) || slice_contains(rest, SLICE("%7b")) ||
           slice_contains(rest, SLICE("{"));
}

static bool names_graphql(struct slice text)
{
    return slice_contains(text, SLICE("graphql")) || slice_contains(text, SLICE("gql"));
}

/* Only the messages of a model's WebSocket are read. GitLab takes GraphQL over Action Cable. */
static void judge_handshake(const struct inspector_input *input, struct graphql_terms terms)
{
    terms.is_declared |=
        names_graphql(http_value(input->request->head, SLICE("Sec-WebSocket-Protocol")));
    if (terms.is_declared || terms.may_be_forge || !input->call->has_turns)
        graphql_add_unreadable(&terms);
    if (input->request->bound & FAMILY_REFS && slice_ends_with(input->route, SLICE("/cable")))
        actions_add_unreadable(input->actions, FAMILY_REFS);
}

static struct graphql_terms read_terms(const struct inspector_input *input)
{
    /* GitLab's route for its own query language runs any GraphQL. */
    static const char *const endpoints[] = {"graphql", "_graphql", "glql", "gql", NULL};
    const unsigned bound = input->request->bound;
    struct graphql_terms terms = {input->actions, input->request->budget,
                                  .may_be_forge = input->route_is_doubtful};
    struct slice format = rpc_endpoint(input);
    if (slice_contains(format, SLICE("ql"))) {
        /* Rails takes any format. But graphql.ts or schema.graphql is more likely a file's name. */
        terms.may_be_forge |= slice_ends_with(format, SLICE("graphql"));
        bool is_endpoint = slice_is_among_nocase(slice_cut(&format, '.'), endpoints);
        terms.may_be_forge |= is_endpoint;
        terms.is_declared = is_endpoint && (!format.length || slice_equal(format, SLICE("json"))) &&
                            (inspector_may_be(input, "POST") || inspector_may_be(input, "GET"));
    }
    terms.is_declared |= slice_starts_with_nocase(input->type, SLICE("application/graphql"));
    terms.is_bound = bound & FAMILY_GRAPHQL || (bound & FAMILY_REFS && terms.may_be_forge);
    return terms;
}

static void *open_reader(const struct inspector_input *input)
{
    const struct inspected *request = input->request;
    struct graphql_terms terms = read_terms(input);
    if (request->form == INSPECTED_MESSAGE)
        return terms.is_bound ? open_body(input, &terms) : NULL;
    bool is_wanted = terms.is_bound || terms.is_declared;
    if (request->form == INSPECTED_HANDSHAKE)
        judge_handshake(input, terms);
    if (input->query.length && (is_wanted || url_has_document(input->query)))
        read_url(input, &terms);
    if (!request->has_body)
        return NULL;
    is_wanted = is_wanted || names_graphql(input->route) || starts_like_form(input) ||
                starts_like_json(input);
    return is_wanted ? open_body(input, &terms) : NULL;
}

const struct inspector graphql_inspector = {.families = FAMILY_GRAPHQL | FAMILY_REFS,
                                            .open = open_reader,
                                            .feed = feed,
                                            .finish = finish,
                                            .close = close_reader};
