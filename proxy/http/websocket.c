#include "proxy/http/websocket.h"

#include <openssl/evp.h>
#include <openssl/rand.h>
#include <openssl/sha.h>
#include <string.h>

#include "tokenizer/base/encode.h"

enum {
    FINAL_BIT = 0x80,
    RESERVED_BITS = 0x70,
    OPCODE_BITS = 0x0f,
    MASKED_BIT = 0x80,
    LENGTH_BITS = 0x7f,
    LENGTH_IN_2_BYTES = 126,
    LENGTH_IN_8_BYTES = 127,
    HANDSHAKE_TEXT_MAX = 256,
};

bool websocket_is_offered(const struct http_head *request)
{
    return request->version == HTTP_1_1 && slice_equal(request->method, SLICE("GET")) &&
           !http_has_content(request) &&
           http_lists(request, SLICE("Connection"), SLICE("upgrade")) &&
           http_lists(request, SLICE("Upgrade"), SLICE("websocket"));
}

/* Section 4.2.2. */
bool websocket_is_accepted(const struct http_head *request, const struct http_head *response)
{
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(HANDSHAKE_TEXT_MAX);
    buffer_append(&text, http_value(request, SLICE("Sec-WebSocket-Key")));
    buffer_append_text(&text, "258EAFA5-E914-47DA-95CA-C5AB0DC85B11");
    unsigned char digest[SHA_DIGEST_LENGTH];
    if (text.failed ||
        !EVP_Digest(buffer_bytes(&text), buffer_length(&text), digest, NULL, EVP_sha1(), NULL))
        return false;
    buffer_clear(&text);
    base64_encode(&text, (struct slice){(const char *)digest, sizeof digest});
    return slice_equal(http_value(response, SLICE("Sec-WebSocket-Accept")), buffer_view(&text)) &&
           slice_equal_nocase(http_value(response, SLICE("Upgrade")), SLICE("websocket")) &&
           !http_value(response, SLICE("Sec-WebSocket-Extensions")).length;
}

bool websocket_add_upgrade(struct http_head *head)
{
    return http_add(head, SLICE("Upgrade"), SLICE("websocket")) &&
           http_add(head, SLICE("Connection"), SLICE("Upgrade"));
}

static size_t length_size(unsigned code)
{
    return code == LENGTH_IN_8_BYTES ? 8 : code == LENGTH_IN_2_BYTES ? 2 : 0;
}

size_t websocket_header_size(struct slice start)
{
    if (start.length < 2)
        return 2;
    unsigned second = (unsigned char)start.data[1];
    return 2 + length_size(second & LENGTH_BITS) + (second & MASKED_BIT ? WEBSOCKET_MASK_SIZE : 0);
}

const char *websocket_read_header(struct slice header, struct websocket_frame *frame)
{
    const unsigned char *bytes = (const unsigned char *)header.data;
    unsigned opcode = bytes[0] & OPCODE_BITS;
    bool control = opcode >= WEBSOCKET_CLOSE;
    if (bytes[0] & RESERVED_BITS || opcode > (control ? WEBSOCKET_PONG : WEBSOCKET_BINARY))
        return "a WebSocket frame uses an extension";

    size_t size = length_size(bytes[1] & LENGTH_BITS);
    *frame = (struct websocket_frame){
        .opcode = (enum websocket_opcode)opcode,
        .final = bytes[0] & FINAL_BIT,
        .masked = bytes[1] & MASKED_BIT,
        .length = size ? 0 : bytes[1] & LENGTH_BITS,
    };
    for (size_t i = 0; i < size; i++)
        frame->length = frame->length << 8 | bytes[2 + i];
    if (frame->masked)
        memcpy(frame->mask, bytes + 2 + size, sizeof frame->mask);
    if (frame->length > INT64_MAX ||
        (control && (!frame->final || frame->length > WEBSOCKET_CONTROL_MAX)))
        return "a WebSocket frame is too long, or a control frame is split";
    return NULL;
}

void websocket_append_payload(struct buffer *out, const struct websocket_frame *frame,
                              uint64_t offset, struct slice part)
{
    buffer_append(out, part);
    if (!frame->masked || !part.length || out->failed)
        return;
    char *bytes = buffer_bytes(out) + buffer_length(out) - part.length;
    char mask[sizeof(uint64_t)];
    for (size_t i = 0; i < sizeof mask; i++)
        mask[i] = frame->mask[(offset + i) % WEBSOCKET_MASK_SIZE];

    size_t at = 0;
    for (; at + sizeof mask <= part.length; at += sizeof mask) {
        for (size_t i = 0; i < sizeof mask; i++)
            bytes[at + i] = (char)(bytes[at + i] ^ mask[i]);
    }
    for (size_t i = 0; at + i < part.length; i++)
        bytes[at + i] = (char)(bytes[at + i] ^ mask[i]);
}

void websocket_write(struct buffer *out, struct websocket_frame frame, struct slice payload)
{
    unsigned code = payload.length > UINT16_MAX           ? LENGTH_IN_8_BYTES
                    : payload.length >= LENGTH_IN_2_BYTES ? LENGTH_IN_2_BYTES
                                                          : (unsigned)payload.length;
    buffer_append_byte(out, (char)(frame.opcode | (frame.final ? FINAL_BIT : 0)));
    buffer_append_byte(out, (char)(code | (frame.masked ? MASKED_BIT : 0)));
    for (size_t i = length_size(code); i > 0; i--)
        buffer_append_byte(out, (char)((uint64_t)payload.length >> (8 * (i - 1))));
    /*
     * We never reuse the client's mask. It could choose one under which a harmless payload spells a
     * secret on the wire.
     */
    if (frame.masked) {
        out->failed |= RAND_bytes((unsigned char *)frame.mask, sizeof frame.mask) != 1;
        buffer_append(out, (struct slice){frame.mask, sizeof frame.mask});
    }
    websocket_append_payload(out, &frame, 0, payload);
}
