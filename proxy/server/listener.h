/* A listening socket, and what it means that a client came to it. */
#pragma once

#include "proxy/base/address.h"
#include "proxy/net/loop.h"
#include "tokenizer/base/error.h"

enum listener_kind {
    LISTENER_PROXY,
    LISTENER_TLS,         /* a proxy, inside TLS */
    LISTENER_TRANSPARENT, /* its clients take it for the origin */
    LISTENER_DNS,
};

struct listener_plan {
    enum listener_kind kind;
    struct endpoint address; /* to bind; port 0 is replaced by the one chosen */

    bool is_bound;     /* then it owns its sockets, and `address` is theirs */
    bool is_sandboxed; /* they are in another network namespace */
    int stream_fd;
    int datagram_fd; /* for LISTENER_DNS */

    /* Unless NULL, every client is the agent of this name, with no key and from any address. */
    const char *agent;
    /* For LISTENER_TRANSPARENT: the destination port. 0: the one that the client aimed at. */
    uint16_t stands_for;
    /* For LISTENER_DNS: the IPv4 address that every name has. */
    struct ip answer;
};

struct listener;

/* A client that was accepted. */
struct accepted_socket {
    int fd; /* non-blocking */
    const struct listener_plan *plan;
    struct endpoint peer;
    /* What it aimed at, unless it came to a plain proxy. The port is 0 if that is not known. */
    struct endpoint destination;
};

/* Binds the plan's sockets, unless they are bound. Clients are refused until they listen. */
MUST_CHECK bool listener_plan_bind(struct listener_plan *plan, struct error *error);
MUST_CHECK bool listener_plan_listen(const struct listener_plan *plan, struct error *error);
void listener_plan_close(struct listener_plan *plan);
/* Only binds a stream socket, to see whether that can be done. 0, or an errno. */
int listener_try_address(const struct endpoint *address);

/*
 * Takes the stream socket of a plan that listens. The plan must outlive every socket that was
 * accepted. `owner` is woken when clients are waiting. NULL without memory.
 */
MUST_CHECK struct listener *listener_open(struct listener_plan *plan, struct task *owner);
void listener_close(struct listener **listener);

/* False if there is none for now. */
MUST_CHECK bool listener_accept(struct listener *listener, struct accepted_socket *accepted);
/* Lets clients wait for a while, for an owner that has no room. */
void listener_pause(struct listener *listener, int64_t delay_ms);

/*
 * Sockets that a service manager bound and handed down: sd_listen_fds(3). It keeps them open while
 * the server restarts, so clients wait and are not refused.
 */
size_t listener_inherited_count(void);
/* Each goes to the plan with its address. One that none has adds a proxy's plan, up to `max`. */
MUST_CHECK bool listener_inherit(size_t inherited, struct listener_plan *plans, size_t *count,
                                 size_t max, struct error *error);
