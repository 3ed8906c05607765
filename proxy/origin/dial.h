/*
 * The one way to an origin: route, resolve, guard the address, connect, verify. The name that was
 * decided on is the one that is resolved and verified, and the address judged is the one dialled.
 * With a parent proxy, nothing else is ever dialled; it may resolve the name again by itself.
 */
#pragma once

#include "proxy/base/address.h"
#include "proxy/base/reason.h"
#include "proxy/net/resolver.h"
#include "proxy/net/stream.h"
#include "proxy/net/trust.h"
#include "proxy/origin/parent.h"
#include "proxy/origin/routes.h"
#include "proxy/policy/eval/address_guard.h"
#include "tokenizer/base/budget.h"
#include "tokenizer/base/error.h"

/* What all workers dial with. It outlives their dials. */
struct dialler {
    struct resolver *resolver;
    struct trust *trust;
    struct routes routes;
    struct parent parent;
};

enum dial_protocol {
    DIAL_RAW, /* bare TCP, whatever the scheme */
    DIAL_HTTP1,
    DIAL_ANY_HTTP, /* the origin chooses, in the TLS handshake */
    DIAL_HTTP2,    /* with no TLS, because the client speaks it so */
};

struct dial_order {
    enum dial_protocol protocol;
    struct destination destination;
    struct address_permit permit;
    const void *asker;      /* see resolver_query */
    struct budget *sockets; /* pays for each socket that is open beside the first */
    /* Where the worker keeps its present policy, which has the parent's secret. The pool sets it.
     */
    struct snapshot *const *policy;
    bool forwarded; /* requests go to the parent in absolute form, with no tunnel */
};

/* The far end of a connection, which decides whom else it may serve. */
struct far_end {
    struct destination destination;
    struct ip address;
    bool unresolved; /* only the parent knows the address */
    bool chosen_by_operator;
    bool forwarded;
};

struct dial_result {
    /* After IO_OK. The caller takes the stream. */
    struct stream *stream;
    struct far_end far_end;
    /* After IO_FAILED. The text is static. */
    enum reason reason;
    const char *problem;
};

struct dial;

/* NULL without memory. */
MUST_CHECK struct dial *dial_start(const struct dialler *dialler, const struct dial_order *order,
                                   struct task *owner);
/* After anything but IO_WAIT, the dial is only to be freed. */
MUST_CHECK enum io dial_poll(struct dial *dial, struct dial_result *result);
void dial_free(struct dial **dial);

/* Whether `order` may be `forwarded`, which suits the many parents that tunnel only to port 443. */
bool dialler_can_forward(const struct dialler *dialler, const struct dial_order *order);

/* Whether it is a console's now. One may have started since the dial. */
bool dialler_finds_console(const struct dialler *dialler, const struct far_end *far_end);

/* Whether a dial for `order` could have ended at `far_end`. */
bool dial_order_accepts(const struct dial_order *order, const struct far_end *far_end);
