#include "proxy/sandbox/port_relay.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "proxy/base/file.h"

enum {
    CLIENTS_MAX = 256,
    CHUNK_SIZE = 32 * 1024,
};

struct crossing {
    int client, server;
    struct port_relay relay;
};

static atomic_uint client_count;

static int connect_to(const void *address, socklen_t size)
{
    int fd = socket(((const struct sockaddr *)address)->sa_family, SOCK_STREAM, 0);
    if (fd >= 0 && connect(fd, address, size))
        file_close(&fd);
    return fd;
}

/* A server on "localhost" may have chosen either family. */
static int connect_inside(uint16_t port)
{
    const struct sockaddr_in four = {
        .sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
    const struct sockaddr_in6 six = {
        .sin6_family = AF_INET6, .sin6_port = htons(port), .sin6_addr = in6addr_loopback};
    int fd = connect_to(&four, sizeof four);
    return fd >= 0 ? fd : connect_to(&six, sizeof six);
}

/* An end is passed on as an end of this direction. A failure ends both. */
static void copy(int from, int to)
{
    const int on = 1;
    (void)setsockopt(to, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    char chunk[CHUNK_SIZE];
    ssize_t size = 0;
    while ((size = read(from, chunk, sizeof chunk)) > 0) {
        if (send(to, chunk, (size_t)size, MSG_NOSIGNAL) != size)
            break;
    }
    shutdown(to, size ? SHUT_RDWR : SHUT_WR);
}

static void *copy_from_client(void *context)
{
    const struct crossing *crossing = context;
    copy(crossing->client, crossing->server);
    return NULL;
}

/* The answer is read a byte at a time, since what follows its head is the client's. */
static bool open_tunnel(int proxy, const struct port_relay *relay)
{
    char authority[AUTHORITY_TEXT_SIZE];
    authority_format(&relay->tunnel_host, relay->tunnel_port, authority);
    SCOPED(buffer_release) struct buffer head = BUFFER_UP_TO(CHUNK_SIZE);
    buffer_printf(&head, "CONNECT %s HTTP/1.1\r\nHost: %s\r\n\r\n", authority, authority);
    if (!file_write(proxy, buffer_view(&head)))
        return false;
    buffer_clear(&head);
    char byte = 0;
    while (!head.failed && !slice_ends_with(buffer_view(&head), SLICE("\r\n\r\n")) &&
           read(proxy, &byte, 1) == 1)
        buffer_append_byte(&head, byte);
    return slice_starts_with(buffer_view(&head), SLICE("HTTP/1.1 200 "));
}

static void *cross(void *context)
{
    struct crossing *crossing = context;
    const struct port_relay *relay = &crossing->relay;
    crossing->server = connect_inside(relay->port);
    pthread_t other_way;
    if (crossing->server >= 0 && (!relay->tunnel_port || open_tunnel(crossing->server, relay)) &&
        pthread_create(&other_way, NULL, copy_from_client, crossing) == 0) {
        copy(crossing->server, crossing->client);
        pthread_join(other_way, NULL);
    }
    file_close(&crossing->server);
    file_close(&crossing->client);
    free(crossing);
    client_count--;
    return NULL;
}

void port_relay_accept(int listener, const struct port_relay *relay)
{
    int client = accept(listener, NULL, NULL);
    if (client < 0)
        return;
    struct crossing *crossing = client_count++ < CLIENTS_MAX ? malloc(sizeof *crossing) : NULL;
    if (crossing)
        *crossing = (struct crossing){.client = client, .relay = *relay};
    pthread_t thread;
    if (crossing && pthread_create(&thread, NULL, cross, crossing) == 0) {
        pthread_detach(thread);
        return;
    }
    free(crossing);
    close(client);
    client_count--;
}
