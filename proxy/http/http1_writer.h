/* Writes one HTTP/1 message, with framing of our own. */
#pragma once

#include "tokenizer/base/http_message.h"

enum http1_framing {
    HTTP1_BY_LENGTH,
    HTTP1_BY_CHUNKS,
    HTTP1_BY_CLOSE,
};

/* Starts as zeroes, but for what the user sets before the head. */
struct http1_writer {
    bool old_peer; /* it speaks HTTP/1.0: no chunks and no interim responses */
    bool last;     /* the connection ends after this message; the writer may set this too */

    enum http1_framing framing;
    uint64_t remaining;
    bool begun;   /* the final head is written */
    bool overrun; /* there was more data than the head declared, and it was not written */
    bool ended;   /* all of the message is written, and agrees with its head */
};

void http1_write_head(struct http1_writer *writer, const struct http_head *head,
                      struct buffer *out);
/* These frame data that the caller writes between them. After false, it must write none. */
MUST_CHECK bool http1_open_data(struct http1_writer *writer, size_t length, struct buffer *out);
void http1_close_data(const struct http1_writer *writer, struct buffer *out);
/* Trailers may be NULL. Only chunks can carry them. */
void http1_write_end(struct http1_writer *writer, const struct http_head *trailers,
                     struct buffer *out);
