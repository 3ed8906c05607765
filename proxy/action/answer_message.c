#include "proxy/action/answer_message.h"

#include <stdlib.h>

#include "proxy/action/answer_usage.h"
#include "tokenizer/base/encode.h"

enum {
    BASE64_BATCH = 1024, /* a multiple of 4 */
    STATUS_MAX = 999,
};

struct answer_parser {
    bool keeps_arguments;
    struct budget *budget;
    size_t charged;
    answer_visitor *visit;
    void *context;
    struct json_stream *json;

    struct json_stream *wrapped; /* mostly NULL */
    struct buffer encoded, decoded;
    bool is_unwrapping;

    struct answer_message message;
    struct answer_call call; /* the one that is being read */
    struct answer_place {
        bool is_in_message, is_in_list, is_in_iteration, is_in_choice, choice_has_stopped;
        uint32_t choice, position;
        struct answer_counts iteration;
        size_t call_count;
        struct answer_call *last_call, *first_of_choice;
    } at;
};

static enum answer_type type_named(struct slice name)
{
    static const struct {
        const char *name;
        enum answer_type type;
    } types[] = {
        {"message_start", ANSWER_UNDER_WAY},
        {"message_stop", ANSWER_STREAM_END},
        {"response.created", ANSWER_CREATED},
        {"response.queued", ANSWER_UNDER_WAY},
        {"response.in_progress", ANSWER_UNDER_WAY},
        {"response.output_item.done", ANSWER_ITEM_DONE},
        {"response.completed", ANSWER_ENDED},
        {"response.incomplete", ANSWER_ENDED},
        {"response.failed", ANSWER_ENDED},
        {"response.cancelled", ANSWER_ENDED},
        {"response.done", ANSWER_ENDED},
        {"error", ANSWER_ERROR},
    };
    if (slice_ends_with(name, SLICE(".delta")))
        return slice_contains(name, SLICE("_call")) ? ANSWER_OTHER : ANSWER_TEXT_DELTA;
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        if (slice_starts_with(name, (struct slice){types[i].name, 1}) &&
            slice_equal(name, slice_of(types[i].name)))
            return types[i].type;
    }
    return ANSWER_OTHER;
}

/* Providers add kinds of tools all the time, and name them alike. */
static bool is_type_of_call(struct slice type)
{
    return slice_ends_with(type, SLICE("tool_use")) || slice_ends_with(type, SLICE("_call")) ||
           slice_equal(type, SLICE("mcp_approval_request"));
}

static uint32_t small_number(const struct json_event *event, uint32_t max)
{
    uint64_t number = 0;
    return slice_to_number(event->text, max, &number) ? (uint32_t)number : 0;
}

static bool has_text(const struct json_event *event)
{
    return event->kind == JSON_STRING && event->length;
}

static void count_output(struct answer_parser *self, uint64_t length)
{
    *(self->at.is_in_list ? &self->message.listed : &self->message.written) += length;
}

/* Tool calls. */

static void name_call(struct answer_call *call, struct slice name)
{
    name = slice_take(name, sizeof call->name);
    slice_copy(call->name, name);
    call->name_length = name.length;
}

static void clear_call(struct answer_parser *self)
{
    struct answer_call *call = &self->call;
    buffer_clear(&call->arguments);
    call->key = (struct model_call_key){0};
    call->is_call = call->has_name = call->has_index = call->is_fragment = call->is_cut = false;
    call->name_length = 0;
}

/* Most events have one call. That one is free, so a want of memory cannot hide what it is. */
static struct answer_call *new_call(struct answer_parser *self)
{
    size_t size = sizeof self->call + (self->keeps_arguments ? MODEL_ARGUMENTS_KEPT : 0);
    if (self->message.calls_lost || self->at.call_count == MODEL_STEPS_MAX ||
        !budget_charge_up_to(self->budget, &self->charged, self->at.call_count * size))
        return NULL;
    return malloc(sizeof self->call);
}

static void keep_call(struct answer_parser *self)
{
    struct answer_call *call = new_call(self);
    if (!call) {
        self->message.calls_lost += self->call.is_call;
        return;
    }
    *call = self->call;
    self->call.arguments = BUFFER_UP_TO(MODEL_ARGUMENTS_KEPT);
    *(self->at.last_call ? &self->at.last_call->next : &self->message.calls) = call;
    self->at.last_call = call;
    self->at.call_count++;
    if (!self->at.first_of_choice)
        self->at.first_of_choice = call;
}

static void end_call(struct answer_parser *self, enum answer_key source)
{
    struct answer_call *call = &self->call;
    call->source = source;
    if (source == KEY_LISTED_BLOCK || source == KEY_LISTED_CALL)
        call->key.index = self->at.position++;
    if (source == KEY_LISTED_CALL || source == KEY_CALL)
        call->is_call = call->has_name || call->key.id_hash || source == KEY_LISTED_CALL;
    if (call->is_call || (call->is_fragment && buffer_length(&call->arguments)))
        keep_call(self);
    clear_call(self);
}

static void add_arguments(struct answer_parser *self, const struct json_event *event,
                          bool is_fragment)
{
    if (event->kind == JSON_RAW && slice_equal(event->text, SLICE("null")))
        return;
    uint64_t length = event->kind == JSON_PIECE ? event->text.length : event->length;
    count_output(self, length);
    struct answer_call *call = &self->call;
    if (!self->keeps_arguments || !length || call->is_cut)
        return;
    size_t room = MODEL_ARGUMENTS_KEPT - buffer_length(&call->arguments);
    buffer_append(&call->arguments, slice_take(event->text, room));
    call->is_fragment = is_fragment;
    call->is_cut = length > room || call->arguments.failed;
}

static void read_call(struct answer_parser *self, const struct json_event *event,
                      enum answer_key source)
{
    if (event->kind == JSON_PIECE) {
        add_arguments(self, event, true);
    } else if (event->kind == JSON_OBJECT_START && source == KEY_NAMELESS_CALL) {
        name_call(&self->call, slice_of(event->node->key));
        self->call.is_call = self->call.has_name = true;
    } else if (event->kind == JSON_OBJECT_END || event->kind == JSON_STRING) {
        end_call(self, source);
    }
}

static void read_call_member(struct answer_parser *self, const struct json_event *event)
{
    struct answer_call *call = &self->call;
    const int key = event->node->id;
    if (key == KEY_ARGUMENTS || key == KEY_FRAGMENT) {
        add_arguments(self, event, key == KEY_FRAGMENT);
    } else if (key == KEY_TOOL_USE) {
        call->is_call |= event->kind == JSON_OBJECT_START;
    } else if (key == KEY_CALL_INDEX) {
        call->has_index = event->kind == JSON_NUMBER;
        call->key.index = small_number(event, UINT32_MAX);
    } else if (!has_text(event)) {
        return;
    } else if (key == KEY_CALL_NAME) {
        name_call(call, event->text);
        call->has_name = true;
    } else if (key == KEY_CALL_TYPE) {
        call->is_call |= is_type_of_call(event->text);
        if (!call->has_name)
            name_call(call, event->text);
    } else if (key == KEY_CALL_ID || !call->key.id_hash) {
        call->key.id_hash = slice_hash(event->text);
    }
}

/* Choices and counts. */

static void note_choice(struct answer_parser *self, uint32_t index, bool has_stopped)
{
    /* The last bit stands for all further choices, and never stops. */
    uint64_t bit = UINT64_C(1) << (index < 63 ? index : 63);
    self->message.choices |= bit;
    if (has_stopped && index < 63)
        self->message.stopped |= bit;
}

static void read_choice(struct answer_parser *self, const struct json_event *event)
{
    struct answer_place *at = &self->at;
    if (event->kind == JSON_OBJECT_START) {
        at->is_in_choice = true;
        at->choice_has_stopped = false;
        at->choice = at->position = 0;
        at->first_of_choice = NULL;
    } else if (event->kind == JSON_OBJECT_END) {
        at->is_in_choice = false;
        note_choice(self, at->choice, at->choice_has_stopped);
        for (struct answer_call *call = at->first_of_choice; call; call = call->next)
            call->key.choice = at->choice;
    }
}

static void read_iteration(struct answer_parser *self, const struct json_event *event)
{
    self->at.is_in_iteration = event->kind == JSON_OBJECT_START;
    if (event->kind == JSON_OBJECT_END)
        answer_usage_add_iteration(&self->message.iterations, &self->at.iteration);
    self->at.iteration = (struct answer_counts){0};
}

static void read_count(struct answer_parser *self, const struct json_event *event)
{
    struct answer_counts *counts =
        self->at.is_in_iteration ? &self->at.iteration : &self->message.counts;
    if (event->kind != JSON_NULL && !answer_usage_read_count(counts, event))
        self->message.is_damaged = true;
}

static void read_status(struct answer_parser *self, const struct json_event *event)
{
    if (event->kind == JSON_NUMBER)
        self->message.status = small_number(event, STATUS_MAX);
    else if (slice_equal(event->text, SLICE("in_progress")) ||
             slice_equal(event->text, SLICE("queued")))
        self->message.is_unfinished = true;
}

/* Messages. */

static void end_message(struct answer_parser *self)
{
    self->at.is_in_message = false;
    if (!self->visit)
        return;
    self->visit(self->context, &self->message);
    answer_parser_forget(self);
}

static void end_text(struct answer_parser *self, struct json_stream *json)
{
    json_stream_restart(json);
    if (!self->at.is_in_message)
        return;
    self->message.is_damaged = true;
    end_message(self);
}

static void decode_batch(struct answer_parser *self)
{
    if (!base64_decode(&self->decoded, buffer_view(&self->encoded)))
        self->message.is_damaged = true;
    json_stream_feed(self->wrapped, buffer_view(&self->decoded));
    buffer_clear(&self->encoded);
    buffer_clear(&self->decoded);
}

/* The wrapper says nothing itself, so what it holds is read into the same message. */
static void read_wrapped(struct answer_parser *self, const struct json_event *event)
{
    if (!self->wrapped || self->is_unwrapping)
        return;
    self->is_unwrapping = true;
    for (struct slice rest = event->text; event->kind == JSON_PIECE && rest.length;) {
        struct slice taken = slice_take(rest, BASE64_BATCH - buffer_length(&self->encoded));
        buffer_append(&self->encoded, taken);
        rest = slice_drop(rest, taken.length);
        if (buffer_length(&self->encoded) == BASE64_BATCH)
            decode_batch(self);
    }
    if (event->kind == JSON_STRING) {
        decode_batch(self);
        self->message.is_damaged |= json_stream_finish(self->wrapped) != JSON_STREAM_COMPLETE;
        json_stream_restart(self->wrapped);
    }
    self->is_unwrapping = false;
}

static void read_message(struct answer_parser *self, const struct json_event *event)
{
    if (self->is_unwrapping)
        return;
    if (event->kind == JSON_OBJECT_START) {
        self->at.is_in_message = true;
        self->message.is_in_array = event->arrays > 0;
    } else if (event->kind == JSON_OBJECT_END) {
        end_message(self);
    }
}

static void read_output_list(struct answer_parser *self, const struct json_event *event)
{
    self->at.is_in_list = event->kind == JSON_OBJECT_START;
    if (event->kind == JSON_OBJECT_END)
        end_call(self, KEY_LISTED_BLOCK);
}

static void visit_json(void *context, const struct json_event *event)
{
    struct answer_parser *self = context;
    struct answer_message *message = &self->message;
    const enum answer_key key = (enum answer_key)event->node->id;
    if (event->kind == JSON_DOUBTFUL_KEY)
        return;
    switch (key) {
    case KEY_PATH:
        break;
    case KEY_MESSAGE:
        read_message(self, event);
        break;
    case KEY_BASE64_MESSAGE:
        read_wrapped(self, event);
        break;
    case KEY_EVENT_TYPE:
        message->type = type_named(event->text);
        break;
    case KEY_EVENT_INDEX:
        message->index = small_number(event, UINT32_MAX);
        break;
    case KEY_STREAM_ID:
        message->stream_hash = event->kind == JSON_STRING ? slice_hash(event->text) : 0;
        break;
    case KEY_STATUS:
        read_status(self, event);
        break;
    case KEY_ITERATION:
        read_iteration(self, event);
        break;
    case KEY_LAST_COUNTS:
        message->has_last_counts |= event->kind == JSON_OBJECT_END;
        break;
    case KEY_CHOICE:
        read_choice(self, event);
        break;
    case KEY_CHOICE_INDEX:
        self->at.choice = small_number(event, UINT32_MAX);
        break;
    case KEY_STOP_REASON:
        if (self->at.is_in_choice)
            self->at.choice_has_stopped = has_text(event);
        else
            note_choice(self, 0, has_text(event));
        break;
    case KEY_OUTPUT_LIST:
        read_output_list(self, event);
        break;
    case KEY_TEXT:
        count_output(self, event->kind == JSON_PIECE ? event->text.length : 0);
        break;
    default:
        if (key < COUNT_KINDS)
            read_count(self, event);
        else if (key <= KEY_NAMELESS_CALL)
            read_call(self, event, key);
        else
            read_call_member(self, event);
    }
}

enum json_stream_state answer_parser_feed(struct answer_parser *parser, struct slice bytes)
{
    return json_stream_feed(parser->json, bytes);
}

void answer_parser_end(struct answer_parser *parser)
{
    end_text(parser, parser->json);
    if (parser->wrapped) {
        json_stream_restart(parser->wrapped);
        buffer_clear(&parser->encoded);
    }
}

const struct answer_message *answer_parser_message(const struct answer_parser *parser)
{
    return &parser->message;
}

void answer_parser_forget(struct answer_parser *parser)
{
    for (struct answer_call *call = parser->message.calls, *next; call; call = next) {
        next = call->next;
        buffer_release(&call->arguments);
        free(call);
    }
    if (parser->charged)
        budget_return(parser->budget, parser->charged);
    parser->charged = 0;
    parser->message = (struct answer_message){0};
    parser->at = (struct answer_place){0};
    clear_call(parser);
}

/* The JSON readers keep little, and are given no budget: usage must be read whatever is left. */
struct answer_parser *answer_parser_new(bool keeps_arguments, struct budget *budget,
                                        answer_visitor *visit, void *context)
{
    struct answer_parser *self = malloc(sizeof *self);
    if (!self)
        return NULL;
    *self = (struct answer_parser){
        .keeps_arguments = keeps_arguments,
        .budget = budget,
        .visit = visit,
        .context = context,
        .json = json_stream_new(&answer_keys, visit_json, self, NULL),
        .encoded = BUFFER_UP_TO(BASE64_BATCH),
        .decoded = BUFFER_UP_TO(BASE64_BATCH),
        .call.arguments = BUFFER_UP_TO(MODEL_ARGUMENTS_KEPT),
    };
    if (!self->json)
        answer_parser_free(&self);
    return self;
}

bool answer_parser_unwrap(struct answer_parser *parser)
{
    parser->wrapped = json_stream_new(&answer_keys, visit_json, parser, NULL);
    return parser->wrapped != NULL;
}

void answer_parser_free(struct answer_parser **parser)
{
    struct answer_parser *self = *parser;
    if (!self)
        return;
    answer_parser_forget(self);
    buffer_release(&self->call.arguments);
    buffer_release(&self->encoded);
    buffer_release(&self->decoded);
    json_stream_free(&self->json);
    json_stream_free(&self->wrapped);
    free(self);
    *parser = NULL;
}
