#include "proxy/action/model_request.h"

#include "proxy/action/model_body.h"
#include "proxy/action/model_providers.h"
#include "tokenizer/base/ascii.h"
#include "tokenizer/base/encode.h"
#include "tokenizer/unpack/decoder.h"

struct model_request {
    struct budget *budget;
    struct model_call *call;
    unsigned traits;
    bool is_message, is_labelled_json;
    bool is_malformed; /* as our reader has it */
    bool is_form;      /* or anything else that no server takes for JSON */
    bool has_ended;    /* nothing more will be learnt of its value */
    uint64_t size;
    struct json_likeness likeness;
    struct json_node root;
    struct json_stream *stream;
    struct model_body body;
};

/* Whether `path` is the route but for case and doubled slashes. If so, `out` gets it without. */
static bool spells_route(struct slice path, struct slice route, char *out)
{
    size_t length = 0;
    for (size_t i = 0; i < path.length; i++) {
        if (path.data[i] == '/' && (i + 1 == path.length || path.data[i + 1] == '/'))
            continue;
        if (length == route.length || ascii_lower(path.data[i]) != route.data[length])
            return false;
        out[length++] = path.data[i];
    }
    return length == route.length;
}

/* A base URL that ends in a slash doubles one. That hides no route, since any prefix matches. */
static bool route_may_hide_call(const struct inspector_input *input)
{
    if (!input->route_is_doubtful)
        return false;
    SCOPED(buffer_release) struct buffer merged = BUFFER_UP_TO(input->path->sent.length + 1);
    for (struct slice rest = input->path->sent; rest.length;) {
        struct slice segment = slice_cut(&rest, '/');
        buffer_append_text(&merged, segment.length ? "/" : "");
        buffer_append(&merged, segment);
    }
    SCOPED(path_release)
    struct path path = {buffer_view(&merged), .overridden = input->path->overridden};
    return merged.failed || path_is_ambiguous(&path);
}

/* The name keeps its case, so it is taken from the path, at the place that it has in the route. */
static void read_path_model(struct model_body *body, const struct inspector_input *input,
                            struct route_match match)
{
    const struct slice route = input->route;
    const struct slice marker = slice_of(match.provider->before_model);
    const struct slice front = slice_take(route, route.length - match.route->end.length);
    const size_t at = slice_find(front, marker) + marker.length;
    if (at > front.length && !(match.route->traits & ROUTE_NAMES_MODEL))
        return;
    SCOPED(buffer_release) struct buffer decoded = BUFFER_UP_TO(input->path->sent.length);
    percent_decode(&decoded, input->path->sent);
    bool is_plain = at < front.length && !slice_contains(slice_drop(front, at - 1), marker) &&
                    spells_route(buffer_view(&decoded), route, buffer_bytes(&decoded));
    struct slice name = slice_drop(slice_take(buffer_view(&decoded), front.length), at);
    model_body_add_model(body, is_plain ? name : SLICE(""));
    body->has_model = true;
}

/* A Realtime socket's model is in its URL. */
static void read_query_models(struct model_body *body, struct slice query)
{
    static const char *const names[] = {"model", "deployment", NULL};
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(query.length);
    for (; query.length; buffer_clear(&text)) {
        percent_decode(&text, slice_cut(&query, '&'));
        body->actions->failed |= text.failed;
        struct slice value = buffer_view(&text);
        if (slice_is_among_nocase(slice_cut(&value, '='), names)) {
            model_body_add_model(body, value);
            body->has_model = true;
        }
    }
}

static void require_model(struct model_body *body, unsigned traits)
{
    if (!body->has_model && !(traits & ROUTE_NEEDS_NO_MODEL))
        actions_add_unknown(model_body_actions(body), ACTION_MODEL);
}

/* A socket whose turns cannot be counted is one call, from its handshake on. */
static void read_handshake(const struct inspector_input *input, unsigned traits)
{
    input->call->has_turns = true;
    if (!(traits & ROUTE_IS_UNCOUNTABLE))
        return;
    input->call->is_call = input->call->is_uncountable = true;
    SCOPED(model_body_release) struct model_body body = {0};
    model_body_start(&body, input->actions, PROOF_NONE, false);
    read_query_models(&body, input->query);
    require_model(&body, traits);
}

static bool is_call(const struct model_request *self)
{
    if (self->is_message)
        return self->has_ended && self->body.starts_turn && !(self->traits & ROUTE_IS_UNCOUNTABLE);
    return !(self->traits & ROUTE_SPENDS_NOTHING);
}

static void report(const struct model_request *self)
{
    const struct model_body *body = &self->body;
    if (body->proof != PROOF_NONE)
        return;
    struct model_call *call = self->call;
    call->is_call = is_call(self);
    call->is_whole = self->has_ended;
    /* What cannot be read might ask for an answer in the background. */
    call->is_uncountable = call->is_call && (body->is_uncountable || body->is_doubted ||
                                             self->traits & ROUTE_IS_UNCOUNTABLE);
    call->input = self->is_form ? MEDIUM_TOKENS : model_body_input(body, self->size);
    call->output_max = model_body_output_max(body);
    call->stream_hash = self->is_message ? body->stream_hash : 0;
}

static void end_value(struct model_request *self)
{
    self->has_ended = true;
    if (!self->is_message || is_call(self))
        require_model(&self->body, self->traits);
    model_body_flush_models(&self->body);
}

/*
 * A more lenient parser may find a call in what ours refuses. On a route that is not known, though,
 * that is no ground to take every broken body for one.
 */
static void end_unreadable(struct model_request *self)
{
    if (self->body.proof != PROOF_MODEL_AND_KEY)
        model_body_prove(&self->body);
    model_body_doubt(&self->body);
    model_body_flush_models(&self->body);
    self->has_ended = true;
}

static void end_malformed(struct model_request *self)
{
    self->is_form = self->likeness.verdict != JSON_LIKENESS_YES && !self->is_labelled_json &&
                    !(self->traits & ROUTE_TAKES_MORE);
    if (self->is_form)
        end_value(self);
    else
        end_unreadable(self);
}

static bool feed(void *state, struct slice bytes)
{
    struct model_request *self = state;
    self->size += bytes.length;
    json_likeness_feed(&self->likeness, bytes);
    enum json_stream_state read =
        self->is_malformed ? JSON_STREAM_INVALID : json_stream_feed(self->stream, bytes);
    self->body.actions->failed |= read == JSON_STREAM_NO_MEMORY;
    self->is_malformed = read > JSON_STREAM_COMPLETE;
    const bool is_over = self->is_malformed && self->likeness.verdict != JSON_LIKENESS_OPEN;
    if (is_over)
        end_malformed(self);
    else if (read == JSON_STREAM_COMPLETE)
        end_value(self);
    report(self);
    /* The size of an unreadable call still goes into its estimate. */
    return !is_over || (self->body.proof == PROOF_NONE && !self->is_form);
}

static void finish(void *state, bool is_whole)
{
    struct model_request *self = state;
    /* No server finds anything in a body that is empty, or blank. */
    const bool is_blank = self->likeness.verdict == JSON_LIKENESS_OPEN &&
                          !(self->size && self->traits & ROUTE_TAKES_MORE);
    if (!is_whole)
        end_unreadable(self);
    else if (is_blank || json_stream_finish(self->stream) == JSON_STREAM_COMPLETE)
        end_value(self);
    else
        end_malformed(self);
    report(self);
}

static void close_request(void *state)
{
    struct model_request *self = state;
    json_stream_free(&self->stream);
    model_body_release(&self->body);
    unpack_free(self->budget, self);
}

static struct model_request *start(const struct inspector_input *input, unsigned traits,
                                   const struct json_node *keys, enum model_proof proof)
{
    struct model_request *self = inspector_allocate(input, sizeof *self);
    if (!self)
        return NULL;
    model_keys_join();
    self->budget = input->request->budget;
    self->call = input->call;
    self->traits = traits;
    self->is_message = input->request->form == INSPECTED_MESSAGE;
    self->is_labelled_json = !self->is_message && inspector_type_is_json(input);
    self->root = (struct json_node){"", .members = keys ? keys : model_keys[IN_REQUEST]};
    model_body_start(&self->body, input->actions, proof, traits & ROUTE_RUNS_AGENTS);
    self->stream = json_stream_new(&self->root, model_body_visit, &self->body, self->budget);
    if (!self->stream) {
        input->actions->failed = true;
        close_request(self);
        return NULL;
    }
    if (input->type_is_doubtful && !self->is_message) {
        /* At a route that is not known, the body is still read for a sign that it is a call. */
        self->is_malformed = proof != PROOF_MODEL_AND_KEY;
        if (!self->is_malformed)
            model_body_doubt(&self->body);
    }
    return self;
}

/* Under a rule on models, a provider that the tables lack is known by the shape of its requests. */
static void *open_unknown_route(const struct inspector_input *input)
{
    const struct inspected *request = input->request;
    if (!(request->bound & FAMILY_MODELS) || request->form != INSPECTED_REQUEST ||
        !request->has_body)
        return NULL;
    struct json_likeness likeness = {0};
    json_likeness_feed(&likeness, request->start);
    return likeness.verdict == JSON_LIKENESS_NO ? NULL : start(input, 0, NULL, PROOF_MODEL_AND_KEY);
}

/* The route could be any: one that names the model, or one whose answer does not count tokens. */
static void *open_doubtful_route(const struct inspector_input *input, unsigned traits)
{
    const enum model_proof proof = traits & ROUTE_IS_SHARED ? PROOF_KEY_ANYWHERE : PROOF_NONE;
    if (input->request->form == INSPECTED_HANDSHAKE) {
        read_handshake(input, ROUTE_IS_UNCOUNTABLE);
        return NULL;
    }
    if (!input->request->has_body && proof != PROOF_NONE)
        return NULL;
    traits = (traits & ROUTE_TAKES_MORE) | ROUTE_IS_UNCOUNTABLE | ROUTE_RUNS_AGENTS;
    struct model_request *self = start(input, traits, NULL, proof);
    if (self)
        actions_add_unknown(model_body_actions(&self->body), ACTION_MODEL);
    return self;
}

static void *open_known_route(const struct inspector_input *input, struct route_match match,
                              unsigned traits)
{
    if (input->request->form == INSPECTED_HANDSHAKE) {
        read_handshake(input, traits);
        return NULL;
    }
    struct model_request *self =
        start(input, traits, match.route->keys, traits & ROUTE_IS_SHARED ? PROOF_KEY : PROOF_NONE);
    if (self)
        read_path_model(&self->body, input, match);
    return self;
}

static void *open_request(const struct inspector_input *input)
{
    const bool is_socket = input->request->form != INSPECTED_REQUEST;
    const bool is_doubtful = route_may_hide_call(input);
    struct route_match match = model_route_find(input);
    if (!match.route && !is_doubtful)
        return open_unknown_route(input);
    if (!is_socket && !inspector_may_be(input, "POST"))
        return open_unknown_route(input);
    unsigned traits = match.route ? match.route->traits : ROUTE_IS_SHARED;
    if (match.route && match.provider->read_head && !is_socket)
        traits |= match.provider->read_head(input);
    struct model_request *self =
        is_doubtful ? open_doubtful_route(input, traits) : open_known_route(input, match, traits);
    if (self && traits & ROUTE_IS_OPAQUE)
        model_body_doubt(&self->body);
    if (self)
        report(self);
    return self;
}

const struct inspector model_inspector = {
    .families = FAMILY_MODELS | FAMILY_FETCHES,
    .open = open_request,
    .feed = feed,
    .finish = finish,
    .close = close_request,
};
