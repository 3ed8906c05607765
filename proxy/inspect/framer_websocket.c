#include <stdlib.h>

#include "proxy/http/websocket.h"
#include "proxy/inspect/framer.h"

enum {
    MESSAGE_BUFFER_MAX = 4 * GUARD_OUTPUT_MAX
};

enum websocket_position {
    AT_HEADER,
    IN_PAYLOAD,
    AT_MESSAGE_END
};

struct websocket_framer {
    struct framer framer;
    struct websocket_options options;
    bool outbound;

    enum websocket_position position;
    char header[WEBSOCKET_HEADER_MAX];
    size_t header_length;
    struct websocket_frame frame;
    uint64_t offset;
    struct buffer plain; /* unmasked, and not yet scanned */

    bool in_message;
    enum websocket_opcode next_opcode; /* of the next fragment that we write */
    struct buffer cleared;
};

static struct websocket_framer *self_of(struct framer *framer)
{
    return CONTAINER_OF(framer, struct websocket_framer, framer);
}

static bool is_control(const struct websocket_frame *frame)
{
    return frame->opcode >= WEBSOCKET_CLOSE;
}

static bool awaits_swap(const struct websocket_framer *self)
{
    return self->options.swap && self->next_opcode == WEBSOCKET_TEXT;
}

static enum guard_status write_fragment(struct websocket_framer *self, bool final,
                                        struct buffer *output)
{
    struct slice payload = buffer_view(&self->cleared);
    if (!final && (!payload.length || (awaits_swap(self) && payload.length <= WEBSOCKET_WHOLE_MAX)))
        return GUARD_BUSY;

    const struct message_reader *reader = &self->options.reader;
    enum message_verdict verdict =
        reader->read ? reader->read(reader->context, payload, final) : MESSAGE_PASSES;
    if (verdict == MESSAGE_REFUSED)
        return framer_give_up(&self->framer, "a message was refused");
    self->framer.step_is_over |= verdict == MESSAGE_WAITS;

    SCOPED(buffer_release) struct buffer swapped = BUFFER_UP_TO(MESSAGE_BUFFER_MAX);
    bool whole = final && payload.length <= WEBSOCKET_WHOLE_MAX;
    if (awaits_swap(self) && whole && payload.length &&
        !self->options.swap(self->options.context, payload, &swapped))
        return framer_give_up(&self->framer, "a message was refused");
    if (swapped.failed)
        return GUARD_OVERLOADED;

    const struct websocket_frame frame = {
        .opcode = self->next_opcode, .final = final, .masked = self->outbound};
    websocket_write(output, frame, buffer_length(&swapped) ? buffer_view(&swapped) : payload);
    buffer_release(&self->cleared);
    self->next_opcode = WEBSOCKET_CONTINUATION;
    return GUARD_BUSY;
}

static enum guard_status pass_control(struct websocket_framer *self, struct buffer *output)
{
    const struct scan_rules *rules = &self->options.rules;
    struct slice payload = buffer_view(&self->plain);
    enum scan_result result =
        !payload.length ? SCAN_CLEAN : scan_mask(rules, buffer_bytes(&self->plain), payload.length);
    if (result == SCAN_FAILED)
        return GUARD_OVERLOADED;
    if (result == SCAN_SECRET && self->options.mode == GUARD_REFUSE_OUTBOUND)
        return GUARD_LEAK;
    websocket_write(output, self->frame, payload);
    buffer_release(&self->plain);
    self->framer.has_closed = self->frame.opcode == WEBSOCKET_CLOSE;
    return GUARD_BUSY;
}

static enum guard_status read_header(struct websocket_framer *self, struct slice *input)
{
    while (self->header_length <
           websocket_header_size((struct slice){self->header, self->header_length})) {
        if (!input->length)
            return GUARD_HUNGRY;
        self->header[self->header_length++] = input->data[0];
        *input = slice_drop(*input, 1);
    }
    const struct websocket_frame *frame = &self->frame;
    const char *problem =
        websocket_read_header((struct slice){self->header, self->header_length}, &self->frame);
    if (problem)
        return framer_give_up(&self->framer, problem);
    if (frame->masked != self->outbound)
        return framer_give_up(&self->framer,
                              "only a client's WebSocket frames are masked, and all of them");
    if (!is_control(frame) && self->in_message != (frame->opcode == WEBSOCKET_CONTINUATION))
        return framer_give_up(&self->framer, "a WebSocket message's fragments are out of order");

    if (!is_control(frame) && !self->in_message) {
        self->in_message = true;
        self->next_opcode = frame->opcode;
    }
    self->header_length = 0;
    self->offset = 0;
    self->position = IN_PAYLOAD;
    return GUARD_BUSY;
}

static enum guard_status scan_plain(struct websocket_framer *self, struct buffer *output)
{
    struct slice rest = buffer_view(&self->plain);
    enum guard_status status = framer_scan(&self->framer, &rest, GUARD_FLOWING, &self->cleared);
    buffer_drain(&self->plain, buffer_length(&self->plain) - rest.length);
    if (!rest.length)
        buffer_release(&self->plain);
    if (status != GUARD_HUNGRY && status != GUARD_BUSY)
        return status;
    return buffer_length(&self->cleared) > WEBSOCKET_WHOLE_MAX ? write_fragment(self, false, output)
                                                               : GUARD_BUSY;
}

static enum guard_status end_frame(struct websocket_framer *self, struct buffer *output)
{
    self->position = AT_HEADER;
    if (is_control(&self->frame))
        return pass_control(self, output);
    if (!self->frame.final)
        return write_fragment(self, false, output);
    self->position = AT_MESSAGE_END;
    return GUARD_BUSY;
}

static enum guard_status read_payload(struct websocket_framer *self, struct slice *input,
                                      struct buffer *output)
{
    if (buffer_length(&self->plain) && !is_control(&self->frame))
        return scan_plain(self, output);
    uint64_t remaining = self->frame.length - self->offset;
    if (!remaining)
        return end_frame(self, output);

    struct slice part =
        slice_take(*input, remaining < FRAMER_PIECE_MAX ? remaining : FRAMER_PIECE_MAX);
    websocket_append_payload(&self->plain, &self->frame, self->offset, part);
    self->offset += part.length;
    *input = slice_drop(*input, part.length);
    if (self->plain.failed)
        return GUARD_OVERLOADED;
    return part.length ? GUARD_BUSY : GUARD_HUNGRY;
}

static enum guard_status end_message(struct websocket_framer *self, struct buffer *output)
{
    enum guard_status status = framer_end_message(&self->framer, &self->cleared);
    /* A container's last block may release several megabytes. */
    if (status == GUARD_BUSY && buffer_length(&self->cleared) > WEBSOCKET_WHOLE_MAX)
        return write_fragment(self, false, output);
    if (status != GUARD_HUNGRY)
        return status;
    self->in_message = false;
    if (self->options.is_unanswered)
        *self->options.is_unanswered = self->outbound;
    self->position = AT_HEADER;
    return write_fragment(self, true, output);
}

static enum guard_status move(struct framer *framer, struct slice *input, struct buffer *output)
{
    struct websocket_framer *self = self_of(framer);
    if (framer->has_closed) {
        *input = SLICE("");
        return GUARD_HUNGRY;
    }
    if (self->position == AT_HEADER)
        return read_header(self, input);
    return self->position == IN_PAYLOAD ? read_payload(self, input, output)
                                        : end_message(self, output);
}

/* An end with no Close frame needs no help from us to be seen as a failure. */
static enum guard_status reach_edge(struct framer *framer, enum guard_edge edge,
                                    struct buffer *output)
{
    struct websocket_framer *self = self_of(framer);
    if (edge == GUARD_END)
        return GUARD_DONE;
    enum guard_status status = framer_scan(framer, &SLICE(""), edge, &self->cleared);
    if (status != GUARD_HUNGRY || framer->has_closed)
        return status;
    status = write_fragment(self, false, output);
    return status == GUARD_BUSY ? GUARD_HUNGRY : status;
}

static void destroy(struct framer *framer)
{
    struct websocket_framer *self = self_of(framer);
    buffer_release(&self->plain);
    buffer_release(&self->cleared);
    free(self);
}

bool framer_websocket_is_between_messages(struct framer *framer)
{
    const struct websocket_framer *self = self_of(framer);
    return self->position == AT_HEADER && !self->header_length && !self->in_message;
}

struct framer *framer_websocket_new(const struct websocket_options *options)
{
    static const struct framer_methods methods = {move, reach_edge, destroy};
    struct websocket_framer *self = malloc(sizeof *self);
    if (!self)
        return NULL;
    *self = (struct websocket_framer){
        .framer = {.methods = &methods},
        .options = *options,
        .outbound = options->mode != GUARD_MASK_INBOUND,
        .plain = BUFFER_UP_TO(FRAMER_PIECE_MAX),
        .cleared = BUFFER_UP_TO(MESSAGE_BUFFER_MAX),
    };
    return &self->framer;
}
