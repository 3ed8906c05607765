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

bool client_open_redirected(struct client *client, uint16_t port)
{
    if (!client_open_tunnel(client, &(struct destination){.port = port}, (struct slice){0}))
        return false;
    client->tunnel->redirected = true;
    return true;
}

struct identity client_identify(const struct client *client, const struct snapshot *snapshot,
                                struct slice authorization, int64_t now_ms)
{
    const struct tunnel *tunnel = client->tunnel;
    if (client->listener_agent || (tunnel && tunnel->redirected))
        return identify_without_key(snapshot, client->listener_agent, &client->peer.ip, now_ms);
    return identify(snapshot, tunnel ? buffer_view(&tunnel->authorization) : authorization,
                    &client->peer.ip, now_ms);
}

void client_release(struct client *client)
{
    account_close(&client->account);
    if (client->tunnel) {
        buffer_release(&client->tunnel->authorization);
        http_head_free(&client->tunnel->fields);
    }
    free(client->tunnel);
    client->tunnel = NULL;
}
