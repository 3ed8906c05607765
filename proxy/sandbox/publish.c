#include "proxy/sandbox/publish.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "proxy/store/file.h"

enum {
    CLIENTS_MAX = 256,
    CHUNK_SIZE = 32 * 1024,
};

struct crossing {
    int outside, inside;
    uint16_t port;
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

static void *copy_inward(void *context)
{
    const struct crossing *crossing = context;
    copy(crossing->outside, crossing->inside);
    return NULL;
}

static void *relay(void *context)
{
    struct crossing *crossing = context;
    crossing->inside = connect_inside(crossing->port);
    pthread_t inward;
    if (crossing->inside >= 0 && pthread_create(&inward, NULL, copy_inward, crossing) == 0) {
        copy(crossing->inside, crossing->outside);
        pthread_join(inward, NULL);
    }
    file_close(&crossing->inside);
    file_close(&crossing->outside);
    free(crossing);
    client_count--;
    return NULL;
}

void publish_accept(int listener, uint16_t port)
{
    int client = accept(listener, NULL, NULL);
    if (client < 0)
        return;
    struct crossing *crossing = client_count++ < CLIENTS_MAX ? malloc(sizeof *crossing) : NULL;
    if (crossing)
        *crossing = (struct crossing){.outside = client, .port = port};
    pthread_t thread;
    if (crossing && pthread_create(&thread, NULL, relay, crossing) == 0) {
        pthread_detach(thread);
        return;
    }
    free(crossing);
    close(client);
    client_count--;
}
