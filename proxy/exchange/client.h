/* What the exchanges on one client connection share. The connection owns it and outlives them. */
#pragma once

#include "proxy/base/address.h"
#include "proxy/exchange/account.h"

/* What a CONNECT established: an identity and a name, and no right to anything. */
struct tunnel {
    struct destination destination; /* the scheme follows from what the client then speaks */
    bool sni_differs;
    struct buffer authorization; /* the CONNECT's, checked again for each request */
};

struct client {
    struct endpoint peer;
    struct account *account; /* NULL until a request has identified its agent */
    struct tunnel *tunnel;   /* NULL until a CONNECT has succeeded */
};

/* `authorization` is as for identify. */
MUST_CHECK bool client_open_tunnel(struct client *client, const struct destination *destination,
                                   struct slice authorization);
void client_release(struct client *client);
