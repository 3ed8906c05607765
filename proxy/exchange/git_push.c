#include "proxy/exchange/git_push.h"

enum {
    /* gitprotocol-pack(5): a packet's length and its band, and the longest that any git takes. */
    PACKET_HEADER = 5,
    PACKET_MAX = 1000,
};

bool git_push_is(const struct http_head *request)
{
    return slice_equal_nocase(http_value(request, SLICE("Content-Type")),
                              SLICE("application/x-git-receive-pack-request"));
}

void git_push_append_error(struct buffer *body, struct slice explanation)
{
    struct slice text = slice_take(explanation, PACKET_MAX - PACKET_HEADER - 1);
    /* Band 3 is for an error that ends the exchange. */
    buffer_printf(body, "%04zx\3%.*s\n0000", PACKET_HEADER + text.length + 1, SLICE_ARGS(text));
}
