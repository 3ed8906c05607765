/* Opens a TCP connection to the first of several addresses that answers (RFC 8305). */
#pragma once

#include "proxy/net/io.h"
#include "proxy/net/resolver.h"
#include "tokenizer/base/budget.h"

struct connector;

/*
 * Tries the families in turn, from that of the first address. Each socket that is open beside the
 * first is taken from `sockets`. NULL without memory.
 */
MUST_CHECK struct connector *connector_start(const struct resolution *addresses, uint16_t port,
                                             struct budget *sockets, struct task *owner);
void connector_free(struct connector **connector);

struct connected {
    int fd; /* the caller's, after IO_OK */
    struct ip peer;
    int last_errno; /* after IO_FAILED */
};

MUST_CHECK enum io connector_poll(struct connector *connector, struct connected *result);
