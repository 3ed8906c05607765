/*
 * A client's connection, from its first byte through CONNECT and TLS to its close. A worker's
 * conn_list owns its connections, and each of those owns its socket and the `struct client` that
 * its exchanges share.
 */
#pragma once

#include "ca/leaves.h"
#include "proxy/exchange/client.h"
#include "proxy/server/listener.h"
#include "proxy/server/policy_feed.h"
#include "tokenizer/base/error.h"

enum {
    /* Sources that fall on the same counter count as one. */
    PREAUTH_SOURCES = 256,
};

/*
 * The TLS server that clients meet inside a tunnel, and on a TLS listener. Threads share it, the
 * leaves must outlive it, and SSL_CTX_free ends it.
 */
MUST_CHECK SSL_CTX *interceptor_new(struct ipc_peer *peer, struct error *error);

struct connection;

/* One worker's connections. The worker fills in the first part, and connection.c keeps the rest,
 * from zero. */
struct conn_list {
    struct task *owner; /* woken when the list has emptied while it drains */
    struct exchange_list *exchange_list;
    SSL_CTX *interceptor;
    struct subscription *policy;
    size_t preauth_max;

    TAILQ_HEAD(, connection) connections;
    atomic_size_t count; /* of those, which the server's thread reads too */
    /* Those of them that have not identified an agent yet, the oldest first. */
    TAILQ_HEAD(, connection) preauth;
    size_t preauth_count;
    size_t preauth_by_source[PREAUTH_SOURCES];
    bool policy_is_awaited;
    bool draining;
    bool grace_is_over;
    struct task grace;
};

void conn_list_init(struct conn_list *conn_list);
/* Takes the socket. If too many connections are unidentified, one of those is closed. */
void conn_list_add(struct conn_list *conn_list, const struct accepted_socket *accepted);
/* Lets the requests go on that waited for a newer policy. */
void conn_list_policy_changed(struct conn_list *conn_list);
/* Closes each connection as soon as it has no exchange. */
void conn_list_drain(struct conn_list *conn_list);
bool conn_list_is_empty(const struct conn_list *conn_list);
/* Closes them all at once. The exchange list must have been freed. */
void conn_list_clear(struct conn_list *conn_list);
