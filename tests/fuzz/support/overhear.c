#include "tests/fuzz/support/overhear.h"

#include <nghttp2/nghttp2.h>

#include "proxy/http/http1_reader.h"
#include "proxy/http/websocket.h"
#include "tests/fuzz/support/fuzz.h"
#include "tokenizer/unpack/chain.h"

enum {
    FRAME_HEADER_SIZE = 9,
    PRIORITY_SIZE = 5,
    DECODED_MAX = 256 * 1024,
};

static void hear_piece(struct slice piece, struct buffer *heard)
{
    buffer_append_byte(heard, '\n');
    buffer_append(heard, piece);
    buffer_append_byte(heard, '\n');
}

static void hear_body(struct slice body, struct slice coding, struct buffer *heard)
{
    SCOPED(buffer_release) struct buffer plain = BUFFER_UP_TO(DECODED_MAX);
    struct coding_list codings;
    hear_piece(body, heard);
    if (!coding_list_parse(&codings, coding) && codings.count &&
        unpack_whole(&codings, body, NULL, &plain) != UNPACK_NO_MEMORY)
        hear_piece(buffer_view(&plain), heard);
}

/* Takes one message off `wire`. False if no other can follow. */
static bool hear_http1(enum http_peer peer, struct buffer *wire, struct buffer *heard)
{
    FUZZ_TEXT(body);
    FUZZ_TEXT(coding);
    SCOPED(http1_reader_free)
    struct http1_reader *reader =
        http1_reader_new(peer == HTTP_CLIENT ? HTTP1_EXPECT_RESPONSE : HTTP1_EXPECT_REQUEST, wire);
    struct channel_event event;
    while ((event = http1_reader_peek(reader)).kind == CHANNEL_HEAD || event.kind == CHANNEL_DATA) {
        if (event.kind == CHANNEL_HEAD && http_is_interim(event.head))
            return true;
        if (event.kind == CHANNEL_HEAD)
            http_join(event.head, SLICE("Content-Encoding"), &coding);
        buffer_append(&body, event.data);
        http1_reader_take(reader, event.data.length);
    }
    hear_body(buffer_view(&body), buffer_view(&coding), heard);
    return event.kind == CHANNEL_END;
}

/* Takes one frame off `wire`, if it starts with one. No HTTP/1 message reads as a frame. */
static bool hear_websocket(struct buffer *wire, struct buffer *heard)
{
    struct slice bytes = buffer_view(wire);
    size_t size = websocket_header_size(bytes);
    struct websocket_frame frame;
    if (bytes.length < size || websocket_read_header(slice_take(bytes, size), &frame))
        return false;
    struct slice payload = slice_take(slice_drop(bytes, size), frame.length);
    websocket_append_payload(heard, &frame, 0, payload);
    buffer_append_byte(heard, '\n');
    buffer_drain(wire, size + payload.length);
    return true;
}

static void hear_fields(nghttp2_hd_inflater *inflater, struct slice block, bool last,
                        struct buffer *heard)
{
    for (int flags = NGHTTP2_HD_INFLATE_EMIT; flags & NGHTTP2_HD_INFLATE_EMIT;) {
        nghttp2_nv field;
        ssize_t used = nghttp2_hd_inflate_hd2(inflater, &field, &flags, (const uint8_t *)block.data,
                                              block.length, last);
        if (used < 0)
            return;
        block = slice_drop(block, (size_t)used);
        if (flags & NGHTTP2_HD_INFLATE_EMIT)
            buffer_printf(heard, "\n%.*s: %.*s\n", (int)field.namelen, (const char *)field.name,
                          (int)field.valuelen, (const char *)field.value);
    }
    if (last)
        nghttp2_hd_inflate_end_headers(inflater);
}

/* Data is joined for as long as it is of one stream. */
static void hear_http2(struct slice wire, struct buffer *heard)
{
    nghttp2_hd_inflater *inflater;
    REQUIRE(nghttp2_hd_inflate_new(&inflater) == 0);
    for (struct slice latest = {0}; wire.length >= FRAME_HEADER_SIZE;) {
        const uint8_t *header = (const uint8_t *)wire.data;
        size_t length = (size_t)header[0] << 16 | (size_t)header[1] << 8 | header[2];
        uint8_t type = header[3], flags = header[4];
        struct slice stream = slice_take(slice_drop(wire, 5), 4);
        struct slice payload = slice_take(slice_drop(wire, FRAME_HEADER_SIZE), length);
        wire = slice_drop(wire, FRAME_HEADER_SIZE + length);
        if (!slice_equal(stream, latest))
            buffer_append_byte(heard, '\n');
        latest = stream;
        if (type == NGHTTP2_DATA)
            buffer_append(heard, payload);
        else if (type != NGHTTP2_HEADERS && type != NGHTTP2_CONTINUATION)
            hear_piece(payload, heard);
        else
            hear_fields(inflater,
                        slice_drop(payload, flags & NGHTTP2_FLAG_PRIORITY ? PRIORITY_SIZE : 0),
                        flags & NGHTTP2_FLAG_END_HEADERS, heard);
    }
    nghttp2_hd_inflate_del(inflater);
}

void overhear(enum http_peer peer, struct slice wire, struct buffer *heard)
{
    /* The answer to a CONNECT has no length, and no body either. */
    const struct slice connected = SLICE("HTTP/1.1 200 Connection established\r\n\r\n");
    const struct slice preface = SLICE(NGHTTP2_CLIENT_MAGIC);
    if (slice_starts_with_nocase(wire, connected))
        wire = slice_drop(wire, connected.length);
    if (slice_starts_with(wire, preface))
        wire = slice_drop(wire, preface.length);
    if (slice_starts_with(wire, SLICE("\0"))) {
        hear_http2(wire, heard);
        return;
    }
    FUZZ_TEXT(rest);
    buffer_append(&rest, wire);
    while (buffer_length(&rest)) {
        struct slice start = slice_drop(wire, wire.length - buffer_length(&rest));
        if (hear_websocket(&rest, heard))
            continue;
        if (!hear_http1(peer, &rest, heard))
            buffer_clear(&rest);
        hear_piece(slice_take(start, start.length - buffer_length(&rest)), heard);
    }
}
