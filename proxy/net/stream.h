/*
 * A connected socket, plain or under TLS. It reads only when asked, which is the back-pressure, and
 * at most once in a turn of the loop, which is the fairness. Output is sent by itself. While idle
 * it holds no buffer.
 */
#pragma once

#include <openssl/types.h>

#include "proxy/net/loop.h"
#include "tokenizer/base/buffer.h"

enum {
    /* The room that stream_read may need in its buffer. */
    STREAM_READ_MAX = 256 * 1024,
};

struct stream;

/* Takes the non-blocking socket, even on failure. */
MUST_CHECK struct stream *stream_new(int fd, struct task *owner);
/* Closes at once. A TLS peer sees that the stream was cut, and so does any if output is lost. */
void stream_free(struct stream **stream);
/* Makes stream_free send a reset, for a peer that would take a plain close for a proper end. */
void stream_reset_on_close(struct stream *stream);
/* Nothing more passes either way, and the owner finds that it has failed. The text is static. */
void stream_cut(struct stream *stream, const char *problem);

void stream_set_owner(struct stream *stream, struct task *owner);

/*
 * Takes `ssl`, even on failure. `early` is ciphertext that was read before TLS was expected. A
 * second call starts TLS inside the first, as for a tunnel through an https proxy.
 */
MUST_CHECK bool stream_start_tls(struct stream *stream, SSL *ssl, struct slice early);
MUST_CHECK enum io stream_handshake(struct stream *stream);
bool stream_chose_http2(const struct stream *stream);
bool stream_alpn_was_refused(const struct stream *stream);
/* Whether output waits for the end of a renegotiation, which only stream_read brings about. */
bool stream_is_renegotiating(const struct stream *stream);

/* IO_OK if it appended something. IO_CLOSED and IO_FAILED are final. */
MUST_CHECK enum io stream_read(struct stream *stream, struct buffer *into);
/* Puts back the end of what was read, for the next reader. */
MUST_CHECK bool stream_unread(struct stream *stream, struct slice bytes);

/* Append here, now. What is appended in one turn of the loop is sent together. */
struct buffer *stream_output(struct stream *stream);
/* The same as appending there, and cheaper for much data. */
void stream_write(struct stream *stream, struct slice bytes);
/* After false from either, the owner is woken when the output has gone. */
bool stream_has_credit(struct stream *stream);
bool stream_is_flushed(struct stream *stream);
/* Output is being thrown away. What the peer sent before that can be read, and then input ends. */
bool stream_output_failed(const struct stream *stream);
/* Ends our direction in good order, once the output has gone. */
void stream_finish(struct stream *stream);

/* Static text on why the stream failed. */
const char *stream_problem(const struct stream *stream);
