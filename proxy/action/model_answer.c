/* Takes the framing off an answer, and hands each message on to be counted. */
#include "proxy/action/model_answer.h"

#include <stdlib.h>

#include "proxy/action/answer_steps.h"
#include "proxy/action/answer_usage.h"
#include "proxy/action/aws_events.h"
#include "proxy/action/sse.h"
#include "tokenizer/base/ascii.h"

#define DONE "[DONE]"

enum framing {
    FRAMING_UNKNOWN,
    FRAMING_JSON,
    FRAMING_SSE,
    FRAMING_AWS,
    FRAMING_MESSAGES,
    FRAMING_UNREADABLE,
};

struct model_reader {
    enum framing framing;
    struct answer_parser *parser;
    struct budget *budget;
    struct model_answer *answer; /* NULL with FRAMING_MESSAGES */
    bool message_has_ended;      /* only with that */

    struct aws_events_reader aws;
    struct sse_reader sse;
    size_t line_length; /* of the data */
    bool line_is_other; /* than the start of DONE */
};

void model_answer_release(struct model_answer *answer)
{
    answer_steps_release(answer);
    *answer = (struct model_answer){0};
}

static void apply(struct model_reader *self, const struct answer_message *message,
                  struct model_answer *answer)
{
    answer_usage_apply(answer, message);
    answer_steps_apply(answer, message, self->budget);
}

static void on_message(void *context, const struct answer_message *message)
{
    struct model_reader *self = context;
    apply(self, message, self->answer);
    if (self->framing == FRAMING_JSON && !message->is_in_array)
        answer_usage_close(self->answer);
}

static void read_data(struct model_reader *self, struct slice data, bool ends_line)
{
    self->line_is_other |= !slice_starts_with(slice_drop(SLICE(DONE), self->line_length), data);
    self->line_length += data.length;
    enum json_stream_state state = answer_parser_feed(self->parser, data);
    if (!ends_line)
        return;
    /* Some gateways leave out the empty line between events. */
    if (state == JSON_STREAM_OPEN)
        answer_parser_feed(self->parser, SLICE("\n"));
    else
        answer_parser_end(self->parser);
    if (!self->line_is_other && self->line_length == strlen(DONE))
        answer_usage_close(self->answer);
    self->line_length = 0;
    self->line_is_other = false;
}

static void read_sse(struct model_reader *self, struct slice *rest)
{
    struct slice data;
    enum sse_part part = sse_read(&self->sse, rest, &data);
    if (part == SSE_EVENT_END)
        answer_parser_end(self->parser);
    else if (part != SSE_NOTHING)
        read_data(self, data, part == SSE_DATA_END);
}

static void read_aws(struct model_reader *self, struct slice *rest)
{
    struct slice payload;
    enum aws_events_part part = aws_events_read(&self->aws, rest, &payload);
    if (part == AWS_EVENTS_PAYLOAD)
        answer_parser_feed(self->parser, payload);
    else if (part == AWS_EVENTS_MESSAGE_END)
        answer_parser_end(self->parser);
    else if (part == AWS_EVENTS_INVALID)
        self->framing = FRAMING_UNREADABLE;
}

/* Gateways mislabel their streams, but the first byte after white space and a BOM tells. */
static void find_framing(struct model_reader *self, struct slice *rest)
{
    const char c = rest->data[0];
    if (ascii_is_one_of(c, " \t\r\n\xef\xbb\xbf"))
        *rest = slice_drop(*rest, 1);
    else if (c == '{' || c == '[')
        self->framing = FRAMING_JSON;
    else if (c == 0 || c == 1) /* the top of a length, which AWS keeps under 32 MiB */
        self->framing = answer_parser_unwrap(self->parser) ? FRAMING_AWS : FRAMING_UNREADABLE;
    else
        self->framing = FRAMING_SSE;
}

static void start_message(struct model_reader *self)
{
    if (self->message_has_ended)
        answer_parser_forget(self->parser);
    self->message_has_ended = false;
}

void model_reader_feed(struct model_reader *reader, struct slice bytes)
{
    start_message(reader);
    while (bytes.length && reader->framing == FRAMING_UNKNOWN)
        find_framing(reader, &bytes);
    while (bytes.length && reader->framing == FRAMING_SSE)
        read_sse(reader, &bytes);
    while (bytes.length && reader->framing == FRAMING_AWS)
        read_aws(reader, &bytes);
    if (reader->framing == FRAMING_JSON || reader->framing == FRAMING_MESSAGES)
        answer_parser_feed(reader->parser, bytes);
    if (reader->answer)
        answer_usage_preview(reader->answer, answer_parser_message(reader->parser));
}

uint32_t model_reader_event_due(const struct model_reader *reader)
{
    return reader->framing == FRAMING_AWS ? aws_events_due(&reader->aws) : 0;
}

void model_reader_finish(struct model_reader *reader)
{
    if (!reader->answer || reader->framing == FRAMING_UNREADABLE)
        return;
    if (reader->framing == FRAMING_SSE)
        read_data(reader, SLICE(""), true);
    answer_parser_end(reader->parser);
    answer_usage_end_stream(reader->answer);
}

struct model_event model_reader_end_message(struct model_reader *reader)
{
    start_message(reader);
    answer_parser_end(reader->parser);
    reader->message_has_ended = true;
    const struct answer_message *message = answer_parser_message(reader->parser);
    struct model_event event = {.stream_hash = message->stream_hash};
    if (message->type == ANSWER_CREATED) {
        event.kind = MODEL_EVENT_STARTED;
    } else if (message->type == ANSWER_ENDED) {
        event.kind = MODEL_EVENT_ENDED;
    } else if (message->type == ANSWER_ERROR) {
        event.kind = MODEL_EVENT_ERROR;
        event.status = message->status;
    }
    return event;
}

void model_reader_apply(struct model_reader *reader, struct model_answer *answer)
{
    apply(reader, answer_parser_message(reader->parser), answer);
}

static struct model_reader *new_reader(enum framing framing, bool keeps_arguments,
                                       struct budget *budget, struct model_answer *answer)
{
    struct model_reader *self = malloc(sizeof *self);
    if (!self)
        return NULL;
    *self = (struct model_reader){
        .framing = framing,
        .parser = answer_parser_new(keeps_arguments, budget, answer ? on_message : NULL, self),
        .budget = budget,
        .answer = answer,
    };
    if (!self->parser)
        model_reader_free(&self);
    return self;
}

struct model_reader *model_reader_new(struct slice type, bool keeps_arguments,
                                      struct budget *budget, struct model_answer *answer)
{
    /* Speech and pictures are all the model's own work, so nothing in them may pass for a count. */
    static const char *const media[] = {"audio", "image", "video", NULL};
    bool is_media = slice_is_among_nocase(slice_trim(slice_cut(&type, '/')), media);
    return new_reader(is_media ? FRAMING_UNREADABLE : FRAMING_UNKNOWN, keeps_arguments, budget,
                      answer);
}

struct model_reader *model_reader_new_for_messages(bool keeps_arguments, struct budget *budget)
{
    return new_reader(FRAMING_MESSAGES, keeps_arguments, budget, NULL);
}

void model_reader_free(struct model_reader **reader)
{
    if (!*reader)
        return;
    answer_parser_free(&(*reader)->parser);
    free(*reader);
    *reader = NULL;
}
