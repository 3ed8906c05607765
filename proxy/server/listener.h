/* A listening TCP socket. */
#pragma once

#include "proxy/base/address.h"
#include "proxy/net/loop.h"
#include "tokenizer/base/error.h"

struct listener;

/* Port 0 in `address` is replaced by the one chosen. `owner` is woken when clients are waiting. */
MUST_CHECK struct listener *listener_open(struct endpoint *address, struct task *owner,
                                          struct error *error);
void listener_close(struct listener **listener);

/* A non-blocking socket, or -1 if there is none for now. */
MUST_CHECK int listener_accept(struct listener *listener, struct endpoint *peer);
