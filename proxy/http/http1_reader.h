/*
 * Turns the bytes of one HTTP/1 message, and any interim responses before it, into events. The
 * reader owns the heads that it gives out.
 *
 * A client's lines must be exactly as RFC 9112 has them. Servers disagree on anything else, and an
 * agent could use that to smuggle a request past the policy. An origin's lines are read as curl or
 * a browser would read them, and are repaired. That cannot smuggle anything, since we write our own
 * framing and never reuse a connection on which a repair was needed.
 *
 * No library does this for us. llhttp takes only the methods on its list, and the version in Debian
 * 12 is at once too lenient for requests (bare LF, folded lines) and too strict for responses.
 */
#pragma once

#include "proxy/http/channel.h"
#include "proxy/net/loop.h"
#include "tokenizer/base/budget.h"

enum http1_expecting {
    HTTP1_EXPECT_REQUEST,
    HTTP1_EXPECT_RESPONSE,
    HTTP1_EXPECT_RESPONSE_TO_HEAD,
};

struct http1_reader;

/* It drains `input`, which must outlive it, and leaves there what follows the message. */
MUST_CHECK struct http1_reader *http1_reader_new(enum http1_expecting expecting,
                                                 struct buffer *input);
void http1_reader_free(struct http1_reader **reader);
/*
 * What pays for long fields and for decoding; set it before the first peek. The one before it is
 * paid back, after which a coded body can be read no further.
 */
void http1_reader_set_budget(struct http1_reader *reader, struct budget *budget);

/* As channel_peek. Append to the input only after CHANNEL_NOTHING or CHANNEL_END. */
struct channel_event http1_reader_peek(struct http1_reader *reader);
/* Takes the head, or `size` bytes of data. */
void http1_reader_take(struct http1_reader *reader, size_t size);

/* After a head: all further input is data, until it ends. */
void http1_reader_upgrade(struct http1_reader *reader);

/* After CHANNEL_NOTHING: no more input will come. That ends the message, or fails it. */
void http1_reader_input_ended(struct http1_reader *reader, enum io how, const char *problem);
void http1_reader_fail(struct http1_reader *reader, enum channel_fault fault, const char *problem);

/* Whether a head or trailers have begun and not ended. */
bool http1_reader_is_amid_fields(const struct http1_reader *reader);
/* Whether the final head has come, and lets another message follow on the connection. */
bool http1_reader_keeps_alive(const struct http1_reader *reader);
