/* WebSocket's handshake and frames (RFC 6455), with no extensions. */
#pragma once

#include "tokenizer/base/http_message.h"

enum {
    WEBSOCKET_HEADER_MAX = 14,
    WEBSOCKET_CONTROL_MAX = 125,
    WEBSOCKET_MASK_SIZE = 4,
};

enum websocket_opcode {
    WEBSOCKET_CONTINUATION = 0,
    WEBSOCKET_TEXT = 1,
    WEBSOCKET_BINARY = 2,
    WEBSOCKET_CLOSE = 8,
    WEBSOCKET_PING = 9,
    WEBSOCKET_PONG = 10,
};

struct websocket_frame {
    enum websocket_opcode opcode;
    bool final;
    bool masked;
    char mask[WEBSOCKET_MASK_SIZE];
    uint64_t length;
};

bool websocket_is_offered(const struct http_head *request);
/* Whether a 101 is the answer to that very offer. */
bool websocket_is_accepted(const struct http_head *request, const struct http_head *response);

/* Puts back the hop-by-hop fields of either half of the handshake. */
MUST_CHECK bool websocket_add_upgrade(struct http_head *head);

/* The size of a frame's header, as far as its first bytes tell. */
size_t websocket_header_size(struct slice start);
/* Reads a whole header. Returns static text on what is wrong with it, or NULL. */
const char *websocket_read_header(struct slice header, struct websocket_frame *frame);

/* Appends part of a payload, which starts at `offset` in it, with the frame's mask toggled. */
void websocket_append_payload(struct buffer *out, const struct websocket_frame *frame,
                              uint64_t offset, struct slice part);
/* Appends a whole frame. If it is to be masked, its mask is drawn here. */
void websocket_write(struct buffer *out, struct websocket_frame frame, struct slice payload);
