/* A blocking connection to a proxy, plain or under TLS, for a command that has only the one. */
#pragma once

#include "proxy/base/address.h"
#include "proxy/net/tls.h"
#include "proxy/origin/trust.h"

enum {
    LINE_BLOCK = 64 * 1024,
    /* The room that line_receive may need. */
    LINE_RECEIVE_MAX = 4 * LINE_BLOCK,
};

/* It must stay where it is once it is open. */
struct line {
    int fd;
    struct trust *trust;
    struct tls *tls;
    struct buffer wire_in, wire_out;
};

#define LINE_CLOSED ((struct line){.fd = -1})

/* An https proxy is verified against the system's roots, or $SSL_CERT_FILE. */
MUST_CHECK bool line_open(struct line *line, const struct destination *proxy, struct error *error);
void line_close(struct line *line);

MUST_CHECK bool line_queue(struct line *line, struct slice bytes);
/* Queues the end of our direction. */
void line_queue_end(struct line *line);
/* Sends what the socket takes without waiting. */
MUST_CHECK bool line_send(struct line *line);
/* Sends all that is queued, and waits up to a minute for input. False, with errno, if none comes.
 */
MUST_CHECK bool line_await(struct line *line);
/* Appends what has come, without waiting. It may do so with any result, which is never IO_OK. */
MUST_CHECK enum io line_receive(struct line *line, struct buffer *into);
