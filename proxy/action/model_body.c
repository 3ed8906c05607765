#include "proxy/action/model_body.h"

#include <stdlib.h>

#include "proxy/base/usage.h"

enum {
    MEDIUM_BYTES = MEDIUM_TOKENS * BYTES_PER_TOKEN
};

void model_body_start(struct model_body *body, struct actions *actions, enum model_proof proof,
                      bool runs_agents)
{
    body->actions = actions;
    body->proof = proof;
    body->runs_agents = runs_agents;
    body->held.budget = body->other_models.budget = body->tools.hosts.budget = actions->budget;
}

void model_body_release(struct model_body *body)
{
    actions_release(&body->held);
    actions_release(&body->other_models);
    model_tools_release(&body->tools);
}

struct actions *model_body_actions(struct model_body *body)
{
    return body->proof == PROOF_NONE ? body->actions : &body->held;
}

void model_body_prove(struct model_body *body)
{
    body->proof = PROOF_NONE;
    actions_add_all(body->actions, &body->held);
    actions_release(&body->held);
}

void model_body_flush_models(struct model_body *body)
{
    actions_add_all(model_body_actions(body), &body->other_models);
    actions_release(&body->other_models);
}

void model_body_doubt(struct model_body *body)
{
    actions_add_unreadable(model_body_actions(body), FAMILY_MODELS | FAMILY_FETCHES);
    body->starts_turn = body->is_doubted = true;
}

/* Google names one model in several ways, of which the shortest is that in its paths. */
static void add_model(struct actions *actions, struct slice name)
{
    const struct slice marker = SLICE("/models/");
    if (slice_starts_with(name, SLICE("models/")))
        name = slice_drop(name, marker.length - 1);
    else if ((slice_starts_with(name, SLICE("projects/")) ||
              slice_starts_with(name, SLICE("publishers/"))) &&
             slice_contains(name, marker))
        name = slice_drop(name, slice_find(name, marker) + marker.length);
    actions_add(actions, ACTION_MODEL, name);
}

void model_body_add_model(struct model_body *body, struct slice name)
{
    add_model(model_body_actions(body), name);
    body->names_own_model = true;
    model_body_flush_models(body);
}

static bool is_scalar(const struct json_event *event)
{
    return event->kind == JSON_STRING || event->kind == JSON_NUMBER || event->kind == JSON_TRUE ||
           event->kind == JSON_FALSE;
}

static void read_model(struct model_body *body, const struct json_event *event)
{
    const enum key_role role = key_role_of(event->node);
    if (!is_scalar(event))
        return;
    bool is_name = event->kind == JSON_STRING && event->length == event->text.length &&
                   !(role == KEY_FALLBACK && slice_equal_nocase(event->text, SLICE("default")));
    const struct slice name = is_name ? event->text : SLICE("");
    if (body->names_own_model || (role == KEY_MODEL && !event->arrays))
        model_body_add_model(body, name);
    else
        add_model(&body->other_models, name);
    body->has_model |= role == KEY_MODEL;
}

/* Servers take 1e3 and "1000" for a count too. What is no positive number states nothing. */
static void raise_count(uint64_t *count, const struct json_event *event)
{
    char text[JSON_STREAM_KEEP_USUAL + 1];
    if (!is_scalar(event) || !slice_to_string(event->text, text, sizeof text))
        return;
    double number = strtod(text, NULL);
    if (number >= (double)USAGE_TOKENS_MAX || event->length > event->text.length)
        *count = USAGE_TOKENS_MAX;
    else if (number > (double)*count)
        *count = (uint64_t)number;
}

static bool is_on(const struct json_event *event)
{
    /* The last three are backgrounds of an image. */
    static const char *const off[] = {"0", "false", "auto", "opaque", "transparent", NULL};
    return event->kind != JSON_FALSE && !slice_is_among_nocase(event->text, off);
}

static uint64_t past_medium(uint64_t length)
{
    return length > MEDIUM_BYTES ? length - MEDIUM_BYTES : 0;
}

static void read_piece(struct model_body *body, struct slice piece)
{
    const uint64_t before = past_medium(body->url.length);
    model_url_append(&body->url, piece);
    const uint64_t after = past_medium(body->url.length);
    if (after && !before)
        body->is_in_medium = model_url_is_inline(&body->url);
    if (after && body->is_in_medium)
        body->media_bytes += after - before;
}

static void weigh_key(struct model_body *body, const struct json_event *event)
{
    if (!(event->node->id & KEY_TELLS) || (body->depth > 1 && body->proof != PROOF_KEY_ANYWHERE))
        return;
    if (key_role_of(event->node) == KEY_MODEL)
        body->has_top_model = true;
    else
        body->has_top_key = true;
    if (body->proof != PROOF_MODEL_AND_KEY || (body->has_top_model && body->has_top_key))
        model_body_prove(body);
}

static void read_message_type(struct model_body *body, const struct json_event *event)
{
    if (body->depth > 1 ||
        !slice_equal_nocase(slice_trim_space(event->text), SLICE("response.create")))
        return;
    body->starts_turn = true;
    if (body->proof != PROOF_MODEL_AND_KEY)
        model_body_prove(body);
}

static void read_value(struct model_body *body, const struct json_event *event)
{
    const enum key_role role = key_role_of(event->node);
    struct actions *actions = model_body_actions(body);
    switch (role) {
    case KEY_PLAIN:
    case KEY_DATA:
        break;
    case KEY_MODEL:
    case KEY_EXTRA_MODEL:
    case KEY_FALLBACK:
        read_model(body, event);
        break;
    case KEY_OUTPUT_MAX:
    case KEY_CHOICES:
        raise_count(role == KEY_CHOICES ? &body->choices : &body->output_max, event);
        break;
    case KEY_BACKGROUND:
        body->is_uncountable |= is_on(event);
        break;
    case KEY_URL:
        if (event->kind == JSON_STRING)
            model_url_add_fetch(&body->url, FETCH_READS, actions);
        break;
    case KEY_FETCHES:
        if (event->kind != JSON_FALSE)
            actions_add_unknown(actions, ACTION_FETCH);
        break;
    case KEY_STORED:
    case KEY_AGENT:
        if (role == KEY_STORED || body->runs_agents) {
            actions_add_unreadable(actions, FAMILY_MODELS | FAMILY_FETCHES);
            body->is_uncountable = true;
        }
        break;
    case KEY_MESSAGE_TYPE:
        read_message_type(body, event);
        break;
    case KEY_STREAM_ID:
        if (body->depth == 1 && event->kind == JSON_STRING)
            body->stream_hash = slice_hash(event->text);
        break;
    default:
        model_tools_visit(&body->tools, event, &body->url, actions);
    }
}

void model_body_visit(void *context, const struct json_event *event)
{
    struct model_body *body = context;
    body->depth -= event->kind == JSON_OBJECT_END;
    if (body->proof != PROOF_NONE)
        weigh_key(body, event);
    if (event->kind == JSON_PIECE) {
        read_piece(body, event->text);
    } else if (event->kind == JSON_DOUBTFUL_KEY) {
        if (!(event->node->id & KEY_IS_FREE))
            model_body_doubt(body);
    } else if (event->kind != JSON_NULL) {
        read_value(body, event);
        body->url.length = 0;
    }
    body->depth += event->kind == JSON_OBJECT_START;
}

uint64_t model_body_input(const struct model_body *body, uint64_t size)
{
    size -= body->is_doubted ? 0 : body->media_bytes;
    uint64_t tokens = (size + BYTES_PER_TOKEN - 1) / BYTES_PER_TOKEN;
    return tokens < USAGE_TOKENS_MAX ? tokens : USAGE_TOKENS_MAX;
}

uint64_t model_body_output_max(const struct model_body *body)
{
    const uint64_t choices = body->choices ? body->choices : 1;
    return body->output_max > USAGE_TOKENS_MAX / choices ? USAGE_TOKENS_MAX
                                                         : body->output_max * choices;
}
