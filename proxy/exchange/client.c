#include "proxy/exchange/client.h"

#include <stdlib.h>

bool client_open_tunnel(struct client *client, const struct destination *destination,
                        struct slice authorization)
{
    struct buffer copy = BUFFER_UP_TO(authorization.length);
    buffer_append(&copy, authorization);
    client->tunnel = copy.failed ? NULL : malloc(sizeof *client->tunnel);
    if (client->tunnel)
        *client->tunnel = (struct tunnel){.destination = *destination, .authorization = copy};
    else
        buffer_release(&copy);
    return client->tunnel != NULL;
}

void client_release(struct client *client)
{
    account_close(&client->account);
    if (client->tunnel)
        buffer_release(&client->tunnel->authorization);
    free(client->tunnel);
    client->tunnel = NULL;
}
