/* The framers of WebSocket and gRPC, each with the guard behind it. */
#include "proxy/http/websocket.h"
#include "proxy/inspect/framer.h"
#include "tests/fuzz/support/bait.h"

enum {
    GRPC_PREFIX_SIZE = 5
};

/* Takes the framer. True if all of the input went through. */
static bool pass(struct framer *made, const struct guard_options *options, struct slice input,
                 fuzz_cutter *cut, struct buffer *out)
{
    SCOPED(framer_free) struct framer *framer = made;
    SCOPED(guard_free) struct guard *guard = guard_new(options);
    REQUIRE(framer && guard);
    framer->guard = guard;
    enum guard_status status = GUARD_HUNGRY;
    while (status == GUARD_HUNGRY) {
        struct slice piece = cut(&input);
        enum guard_edge edge = piece.length ? GUARD_FLOWING : GUARD_END;
        do
            status = framer_step(framer, &piece, edge, out);
        while (status == GUARD_BUSY);
        REQUIRE(status != GUARD_HUNGRY || (!piece.length && edge != GUARD_END));
    }
    return status == GUARD_DONE;
}

/* What a receiver makes of our frames, however they are fragmented. They must be well formed. */
static void read_websocket(struct slice wire, struct buffer *messages)
{
    FUZZ_TEXT(message);
    while (wire.length) {
        struct websocket_frame frame;
        size_t size = websocket_header_size(wire);
        REQUIRE(size <= wire.length && !websocket_read_header(slice_take(wire, size), &frame));
        REQUIRE(frame.length <= wire.length - size);
        FUZZ_TEXT(control);
        struct buffer *into = frame.opcode >= WEBSOCKET_CLOSE ? &control : &message;
        websocket_append_payload(into, &frame, 0, slice_take(slice_drop(wire, size), frame.length));
        wire = slice_drop(wire, size + frame.length);
        REQUIRE(!bait_key_is_in(buffer_view(into)));
        if (frame.final && into == &message) {
            buffer_printf(messages, "%zu ", buffer_length(&message));
            buffer_clear(&message);
        }
    }
}

static void read_grpc(struct slice wire, struct buffer *messages)
{
    while (wire.length >= GRPC_PREFIX_SIZE) {
        size_t length = 0;
        for (size_t i = 1; i < GRPC_PREFIX_SIZE; i++)
            length = length << 8 | (unsigned char)wire.data[i];
        REQUIRE(!bait_key_is_in(slice_take(slice_drop(wire, GRPC_PREFIX_SIZE), length)));
        buffer_printf(messages, "%zu ", length);
        wire = slice_drop(wire, GRPC_PREFIX_SIZE + length);
    }
}

static bool swap_nothing(void *context, struct slice message, struct buffer *swapped)
{
    (void)context, (void)swapped;
    REQUIRE(message.length <= WEBSOCKET_WHOLE_MAX && !bait_key_is_in(message));
    return true;
}

static struct framer *make_websocket(const struct guard_options *options)
{
    bool swaps = options->mode == GUARD_MASK_OUTBOUND;
    return framer_websocket_new(&(struct websocket_options){
        .rules = options->rules, .mode = options->mode, .swap = swaps ? swap_nothing : NULL});
}

static struct framer *make_grpc(const struct guard_options *options)
{
    struct field coding = {SLICE("grpc-encoding"), SLICE("gzip")};
    return framer_grpc_new(&(struct http_head){.fields = &coding, .field_count = 1}, options);
}

/* No message holds the secret, and a split changes neither their number nor their lengths. */
static void compare(struct framer *(*make)(const struct guard_options *),
                    void (*read)(struct slice, struct buffer *), struct slice input)
{
    if (!input.length)
        return;
    const struct guard_options options = {.rules = bait_rules(),
                                          .mode = (unsigned char)input.data[0] % 3};
    FUZZ_TEXT(whole);
    FUZZ_TEXT(split);
    bool both = pass(make(&options), &options, slice_drop(input, 1), fuzz_cut_whole, &whole);
    both &= pass(make(&options), &options, slice_drop(input, 1), fuzz_cut_small, &split);
    FUZZ_TEXT(whole_messages);
    FUZZ_TEXT(split_messages);
    read(buffer_view(&whole), &whole_messages);
    read(buffer_view(&split), &split_messages);
    if (both)
        REQUIRE_SAME(&whole_messages, &split_messages);
}

static void websocket(struct slice input)
{
    compare(make_websocket, read_websocket, input);
}

static void grpc(struct slice input)
{
    compare(make_grpc, read_grpc, input);
}

const struct fuzz_parser fuzz_parsers[] = {{'w', websocket}, {'g', grpc}, {0}};
