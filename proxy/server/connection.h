/* A client's connection, from its first byte through CONNECT and TLS to its close. */
#pragma once

#include "proxy/server/interceptor.h"
#include "proxy/server/listener.h"
#include "proxy/server/preauth.h"
#include "proxy/server/reloader.h"

struct connection;

/* One worker's connections. The worker fills in the first part, and connection.c keeps the rest. */
struct conn_list {
    struct task *keeper; /* woken when a draining lobby has emptied */
    struct exchange_list *exchange_list;
    struct interceptor *interceptor;
    struct subscription *policy;
    size_t strangers_max;

    TAILQ_HEAD(, connection) connections;
    struct strangers strangers;
    bool policy_is_awaited;
    bool draining;
    bool grace_is_over;
    struct task grace;
};

void conn_list_init(struct conn_list *conn_list);
/* Takes the socket. If there are too many strangers, one makes way. */
void conn_list_admit(struct conn_list *conn_list, const struct arrival *arrival);
/* Lets the requests go on that waited for a newer policy. */
void conn_list_policy_changed(struct conn_list *conn_list);
/* Closes each connection as soon as it has no exchange. */
void conn_list_drain(struct conn_list *conn_list);
bool conn_list_is_empty(const struct conn_list *conn_list);
/* Closes them all at once. The desk must have been freed. */
void conn_list_clear(struct conn_list *conn_list);
