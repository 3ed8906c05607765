/*
 * A client's connection, plain or under TLS, for a process that has no loop and may wait. Its user
 * drains what was received, and may poll `fd` beside other descriptors.
 */
#pragma once

#include "proxy/base/address.h"
#include "proxy/net/tls.h"
#include "proxy/net/trust.h"

enum {
    /* The most that is read, or may be queued, at a time. */
    BLOCKING_PIECE_MAX = 64 * 1024,
    /* TLS to a server may run within TLS to a proxy. */
    BLOCKING_LAYERS_MAX = 2,
};

struct blocking {
    int fd;
    int64_t silence_ms; /* the longest wait for a byte to come or go; 0 is for ever */
    enum io input;      /* IO_WAIT until it ends */
    bool timed_out;
    bool send_failed; /* what is queued from then on is dropped, but input may remain */

    /* Each layer turns in[i] into in[i + 1], and out[i + 1] into out[i]. The socket's are first. */
    size_t depth;
    struct tls *layers[BLOCKING_LAYERS_MAX];
    struct buffer in[BLOCKING_LAYERS_MAX + 1], out[BLOCKING_LAYERS_MAX + 1];
};

struct blocking blocking_unconnected(int64_t silence_ms);
/* Wipes all that was sent and received. */
void blocking_release(struct blocking *connection);

/* Whether an address may be dialled. If not, it sets the error. */
typedef bool blocking_admit(void *context, const struct endpoint *address, struct error *error);

struct blocking_peer {
    const char *title; /* as in "cannot reach the proxy" */
    const struct destination *destination;
    const struct endpoint *dial; /* in place of looking its name up; may be NULL */
    blocking_admit *admit;       /* may be NULL */
    void *context;
};

/* Tries each address in turn. */
MUST_CHECK bool blocking_connect(struct blocking *connection, const struct blocking_peer *peer,
                                 struct error *error);
/* Adds a layer of TLS that is verified for the peer. `trust` must outlive the connection. */
MUST_CHECK bool blocking_start_tls(struct blocking *connection, const struct blocking_peer *peer,
                                   struct trust *trust, struct error *error);

/* The plaintext that has come. It is another buffer after blocking_start_tls. */
struct buffer *blocking_received(struct blocking *connection);
/* Takes in what has come, without waiting. */
void blocking_receive(struct blocking *connection);

MUST_CHECK bool blocking_queue(struct blocking *connection, struct slice bytes);
/* Queues the close_notify of TLS, if there is any. */
void blocking_queue_end(struct blocking *connection);
/* Sends what the socket takes without waiting. Returns whether some is left. */
bool blocking_flush(struct blocking *connection);

/* Waits until bytes have gone, or have come, or the input has ended. False if it had ended. */
MUST_CHECK bool blocking_wait(struct blocking *connection);
/* Static text on why the input ended. */
const char *blocking_problem(const struct blocking *connection);
