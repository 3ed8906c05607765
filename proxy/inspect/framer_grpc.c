#include <stdlib.h>

#include "proxy/inspect/framer.h"
#include "tokenizer/scan/held.h"
#include "tokenizer/unpack/coding.h"

enum {
    PREFIX_SIZE = 5,
    /* Four times what gRPC's libraries accept by default. */
    MESSAGE_MAX = 16 * 1024 * 1024,
    CODING_SIZE = 32,
};

enum grpc_position {
    AT_PREFIX,
    IN_PLAIN,
    IN_COMPRESSED,
    CHECKING,
    MASKING,
    EMITTING
};

struct grpc_framer {
    struct framer framer;
    struct guard_options options;
    char coding[CODING_SIZE];

    enum grpc_position position;
    unsigned char prefix[PREFIX_SIZE];
    size_t prefix_length;
    size_t remaining;

    /* Of a compressed message. */
    struct held message;
    struct held masked;
    struct guard *pass;
    struct slice unread;
};

bool grpc_is_body_of(const struct http_head *head)
{
    struct slice type = http_value(head, SLICE("Content-Type"));
    type = http_list_next(&type);
    return slice_equal_nocase(slice_cut(&type, '+'), SLICE("application/grpc")) &&
           !http_find(head, SLICE("Content-Encoding"));
}

static struct grpc_framer *self_of(struct framer *framer)
{
    return CONTAINER_OF(framer, struct grpc_framer, framer);
}

static void write_prefix(struct buffer *output, bool compressed, size_t length)
{
    buffer_append_byte(output, compressed);
    for (int shift = 24; shift >= 0; shift -= 8)
        buffer_append_byte(output, (char)(length >> shift));
}

static enum guard_status read_prefix(struct grpc_framer *self, struct slice *input,
                                     struct buffer *output)
{
    for (; self->prefix_length < PREFIX_SIZE; *input = slice_drop(*input, 1)) {
        if (!input->length)
            return GUARD_HUNGRY;
        self->prefix[self->prefix_length++] = (unsigned char)input->data[0];
    }
    self->prefix_length = 0;
    self->remaining = 0;
    for (size_t i = 1; i < PREFIX_SIZE; i++)
        self->remaining = self->remaining << 8 | self->prefix[i];

    bool compressed = self->prefix[0] == 1;
    if (self->prefix[0] > 1 || (compressed && !self->coding[0]))
        return framer_give_up(&self->framer, "it is not framed as gRPC");
    if (compressed && self->remaining > MESSAGE_MAX)
        return framer_give_up(&self->framer, "a compressed gRPC message is longer than 16 MiB");
    if (!compressed)
        write_prefix(output, false, self->remaining);
    self->position = compressed ? IN_COMPRESSED : IN_PLAIN;
    return GUARD_BUSY;
}

static struct slice next_part(const struct grpc_framer *self, struct slice input)
{
    return slice_take(slice_take(input, self->remaining), FRAMER_PIECE_MAX);
}

static enum guard_status pass_plain(struct grpc_framer *self, struct slice *input,
                                    struct buffer *output)
{
    if (!self->remaining) {
        enum guard_status status = framer_end_message(&self->framer, output);
        if (status != GUARD_HUNGRY)
            return status;
        self->position = AT_PREFIX;
        return GUARD_BUSY;
    }
    const struct slice part = next_part(self, *input);
    struct slice rest = part;
    enum guard_status status = framer_scan(&self->framer, &rest, GUARD_FLOWING, output);
    self->remaining -= part.length - rest.length;
    *input = slice_drop(*input, part.length - rest.length);
    return status == GUARD_HUNGRY && part.length ? GUARD_BUSY : status;
}

static enum guard_status begin_pass(struct grpc_framer *self, enum grpc_position position,
                                    enum guard_mode mode)
{
    struct guard_options options = self->options;
    options.mode = mode;
    options.codings = slice_of(self->coding);
    /* A message that was checked goes on as it came, so no mask could be left in it. */
    options.labels = GUARD_LABELS_EXACT;
    guard_free(&self->pass);
    self->pass = guard_new(&options);
    if (!self->pass)
        return GUARD_OVERLOADED;
    (void)guard_commit(self->pass); /* so that checking an inbound message never masks it */
    self->unread = buffer_view(&self->message.bytes);
    self->position = position;
    return GUARD_BUSY;
}

static enum guard_status gather(struct grpc_framer *self, struct slice *input)
{
    bool inbound = self->options.mode == GUARD_MASK_INBOUND;
    if (!self->remaining)
        return begin_pass(self, CHECKING, inbound ? GUARD_MASK_INBOUND : GUARD_REFUSE_OUTBOUND);
    struct slice part = next_part(self, *input);
    if (!held_append(&self->message, part))
        return GUARD_OVERLOADED;
    self->remaining -= part.length;
    *input = slice_drop(*input, part.length);
    return part.length ? GUARD_BUSY : GUARD_HUNGRY;
}

static enum guard_status run_pass(struct grpc_framer *self, struct buffer *output)
{
    bool masking = self->position == MASKING;
    SCOPED(buffer_release) struct buffer passed = BUFFER_UP_TO(GUARD_OUTPUT_MAX);
    enum guard_status status = guard_step(self->pass, &self->unread, GUARD_END, &passed);
    self->framer.step_is_over = status == GUARD_BUSY;
    if (passed.failed || (masking && !held_append(&self->masked, buffer_view(&passed))))
        return GUARD_OVERLOADED;
    if (status == GUARD_LEAK && !masking && self->options.mode != GUARD_REFUSE_OUTBOUND)
        return begin_pass(self, MASKING, GUARD_MASK_OUTBOUND);
    if (status == GUARD_UNSCANNABLE)
        return framer_give_up(&self->framer, guard_problem(self->pass));
    if (status != GUARD_DONE)
        return status;

    guard_free(&self->pass);
    self->unread = buffer_view(masking ? &self->masked.bytes : &self->message.bytes);
    write_prefix(output, !masking, self->unread.length);
    self->position = EMITTING;
    return GUARD_BUSY;
}

static enum guard_status emit(struct grpc_framer *self, struct buffer *output)
{
    buffer_append(output, slice_take(self->unread, FRAMER_PIECE_MAX));
    self->unread = slice_drop(self->unread, FRAMER_PIECE_MAX);
    if (!self->unread.length) {
        held_release(&self->message);
        held_release(&self->masked);
        self->position = AT_PREFIX;
    }
    return GUARD_BUSY;
}

static enum guard_status move(struct framer *framer, struct slice *input, struct buffer *output)
{
    struct grpc_framer *self = self_of(framer);
    switch (self->position) {
    case AT_PREFIX:
        return read_prefix(self, input, output);
    case IN_PLAIN:
        return pass_plain(self, input, output);
    case IN_COMPRESSED:
        return gather(self, input);
    case CHECKING:
    case MASKING:
        return run_pass(self, output);
    case EMITTING:
        break;
    }
    return emit(self, output);
}

static enum guard_status reach_edge(struct framer *framer, enum guard_edge edge,
                                    struct buffer *output)
{
    const struct grpc_framer *self = self_of(framer);
    if (edge == GUARD_END && (self->position != AT_PREFIX || self->prefix_length))
        return framer_give_up(framer, "it ends within a gRPC message");
    return framer_scan(framer, &SLICE(""), edge, output);
}

static void destroy(struct framer *framer)
{
    struct grpc_framer *self = self_of(framer);
    guard_free(&self->pass);
    held_release(&self->message);
    held_release(&self->masked);
    free(self);
}

struct framer *framer_grpc_new(const struct http_head *head, const struct guard_options *options)
{
    static const struct framer_methods methods = {move, reach_edge, destroy};
    struct grpc_framer *self = malloc(sizeof *self);
    if (!self)
        return NULL;
    *self = (struct grpc_framer){
        .framer = {.methods = &methods},
        .options = *options,
        .message = held_make(options->budget, MESSAGE_MAX),
        .masked = held_make(options->budget, MESSAGE_MAX),
    };
    /* With two such fields, or no coding, a compressed message has no one reading. */
    struct slice coding = http_value(head, SLICE("grpc-encoding"));
    if (http_count(head, SLICE("grpc-encoding")) != 1 || coding_is_none(coding) ||
        !slice_to_string(coding, self->coding, sizeof self->coding))
        self->coding[0] = '\0';
    return &self->framer;
}
