#include "proxy/inspect/cursor.h"

enum {
    BYTES_PER_TURN = 256 * 1024
};

/* At the guard's first output, which settles whether the body goes on decoded. */
static bool begin(struct body_cursor *cursor, struct relay *relay, const struct http_head *head)
{
    cursor->has_begun = true;
    if (relay->framer || guard_commit(relay->guard))
        return true;
    cursor->keeps_length = head->body == HTTP_BODY_SIZED;
    return decoding_start(&cursor->decoding, head, relay->budget);
}

enum cursor_status cursor_read(struct body_cursor *cursor, struct relay *relay,
                               const struct http_head *head, cursor_reader *read, void *context)
{
    struct slice rest = slice_drop(buffer_view(&relay->cleared), cursor->read);
    if (rest.length && !cursor->has_begun && !begin(cursor, relay, head))
        return CURSOR_NO_MEMORY;
    for (size_t work = 0; decoding_has_work(&cursor->decoding, rest);) {
        if (work >= BYTES_PER_TURN)
            return CURSOR_BUSY;
        struct slice sent = rest;
        struct slice decoded;
        if (!decoding_turn(&cursor->decoding, &rest, &decoded))
            return CURSOR_NO_MEMORY;
        sent.length -= rest.length;
        cursor->read += sent.length;
        cursor->total += sent.length;
        read(context, sent, decoded);
        work += sent.length + (decoding_is_needed(&cursor->decoding) ? CHAIN_PIECE_MAX : 0);
    }
    /* To the origin, the last byte of a declared length is the end. */
    return relay->ended || (cursor->keeps_length && cursor->total == head->length)
               ? CURSOR_AT_END
               : CURSOR_CAUGHT_UP;
}
