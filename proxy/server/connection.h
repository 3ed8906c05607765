/* A client's connection, from its first byte through CONNECT and TLS to its close. */
#pragma once

#include "proxy/server/interceptor.h"
#include "proxy/server/listener.h"
#include "proxy/server/reloader.h"
#include "proxy/server/strangers.h"

struct connection;

/* One worker's connections. The worker fills in the first part, and connection.c keeps the rest. */
struct lobby {
    struct task *keeper; /* woken when a draining lobby has emptied */
    struct desk *desk;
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

void lobby_init(struct lobby *lobby);
/* Takes the socket. If there are too many strangers, one makes way. */
void lobby_admit(struct lobby *lobby, const struct arrival *arrival);
/* Lets the requests go on that waited for a newer policy. */
void lobby_policy_changed(struct lobby *lobby);
/* Closes each connection as soon as it has no exchange. */
void lobby_drain(struct lobby *lobby);
bool lobby_is_empty(const struct lobby *lobby);
/* Closes them all at once. The desk must have been freed. */
void lobby_clear(struct lobby *lobby);
