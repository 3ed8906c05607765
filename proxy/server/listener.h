/* A listening TCP socket. */
#pragma once

#include "proxy/base/address.h"
#include "proxy/net/loop.h"
#include "tokenizer/base/error.h"

struct listener;

/* A client that was accepted. */
struct arrival {
    int fd; /* non-blocking */
    struct endpoint peer;
    bool tls;        /* it came to a TLS listener... */
    struct ip local; /* ...at this address */
};

/* Port 0 in `address` is replaced by the one chosen. `owner` is woken when clients are waiting. */
MUST_CHECK struct listener *listener_open(struct endpoint *address, bool tls, struct task *owner,
                                          struct error *error);
void listener_close(struct listener **listener);

/* False if there is none for now. */
MUST_CHECK bool listener_accept(struct listener *listener, struct arrival *arrival);
