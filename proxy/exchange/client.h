/* What the exchanges on one client connection share. The connection owns it and outlives them. */
#pragma once

#include "proxy/base/address.h"
#include "proxy/exchange/account.h"
#include "proxy/policy/eval/identity.h"
#include "tokenizer/base/http_message.h"

/*
 * What a CONNECT established: an identity and a name, and no right to anything. A redirected client
 * has one too. Where its handshake gave no name, or the kernel no port, each request's Host does.
 */
struct tunnel {
    struct destination destination; /* the scheme follows from what the client then speaks */
    bool sni_differs;
    bool redirected;
    struct buffer authorization; /* the CONNECT's, checked again for each request */
    struct http_head *fields;    /* the CONNECT's, where sealed secrets are served; else NULL */
};

struct client {
    struct endpoint peer;
    struct ip aim; /* where it thinks we are: good for naming a certificate, and nothing else */
    const char *listener_agent; /* the one that its listener is tied to, or NULL */
    struct account *account;    /* NULL until a request has identified its agent */
    struct tunnel *tunnel;      /* NULL until a CONNECT has succeeded */
    bool is_on_tls_listener;
    bool is_enrolling; /* so it has an exchange under way, though it may have no account */
};

/* `authorization` is as for identify. */
MUST_CHECK bool client_open_tunnel(struct client *client, const struct destination *destination,
                                   struct slice authorization);
/* `port` is 0 if it is not known. */
MUST_CHECK bool client_open_redirected(struct client *client, uint16_t port);
/* `authorization` is the request's own, which counts only outside a tunnel. */
struct identity client_identify(const struct client *client, const struct snapshot *snapshot,
                                struct slice authorization, int64_t now_ms);
void client_release(struct client *client);
