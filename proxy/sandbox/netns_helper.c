#include "proxy/sandbox/netns_helper.h"

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/mount.h>
#include <linux/nsfs.h>
#include <net/if.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "proxy/base/file.h"
#include "proxy/sandbox/internal.h"
#include "proxy/server/dns.h"

/* Joins clients to a port on loopback. The caller is in the sandbox's network namespace. */

struct port_relay {
    uint16_t port;
    /* If these are set, the port is the proxy's, which is first asked for this tunnel. */
    struct host tunnel_host;
    uint16_t tunnel_port;
};

enum {
    CLIENTS_MAX = 256,
    CHUNK_SIZE = 32 * 1024,
};

struct relay_connection {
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
static void copy_stream(int from, int to)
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
    const struct relay_connection *connection = context;
    copy_stream(connection->client, connection->server);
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

static void *serve_client(void *context)
{
    struct relay_connection *connection = context;
    const struct port_relay *relay = &connection->relay;
    connection->server = connect_inside(relay->port);
    pthread_t other_way;
    if (connection->server >= 0 &&
        (!relay->tunnel_port || open_tunnel(connection->server, relay)) &&
        pthread_create(&other_way, NULL, copy_from_client, connection) == 0) {
        copy_stream(connection->server, connection->client);
        pthread_join(other_way, NULL);
    }
    file_close(&connection->server);
    file_close(&connection->client);
    free(connection);
    client_count--;
    return NULL;
}

/* Takes a client that waits at `listener`, and serves it on threads of its own. */
static void port_relay_accept(int listener, const struct port_relay *relay)
{
    int client = accept(listener, NULL, NULL);
    if (client < 0)
        return;
    struct relay_connection *connection =
        client_count++ < CLIENTS_MAX ? malloc(sizeof *connection) : NULL;
    if (connection)
        *connection = (struct relay_connection){.client = client, .relay = *relay};
    pthread_t thread;
    if (connection && pthread_create(&thread, NULL, serve_client, connection) == 0) {
        pthread_detach(thread);
        return;
    }
    free(connection);
    close(client);
    client_count--;
}

enum {
    RELAYS_MAX = 4 * PUBLISHED_PORTS_MAX
};

/* The first source is the helper's socket. Each other is a listener, with its relay beside it. */
struct sources {
    struct pollfd items[RELAYS_MAX + 1];
    struct port_relay relays[RELAYS_MAX + 1];
    size_t count;
};

bool published_ports_have(const struct published_ports *ports, uint16_t port)
{
    for (size_t i = 0; i < ports->count; i++) {
        if (ports->items[i] == port)
            return true;
    }
    return false;
}

/* -1, with errno set, for a failure. */
static int bind_at(const struct endpoint *endpoint, int type)
{
    struct sockaddr_storage address;
    socklen_t size = endpoint_to_socket(endpoint, &address);
    int fd = socket(address.ss_family, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    int stream = type == SOCK_STREAM;
    if (fd >= 0 &&
        (setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &stream, sizeof stream) ||
         bind(fd, (const struct sockaddr *)&address, size) || (stream && listen(fd, SOMAXCONN))))
        file_close(&fd);
    return fd;
}

static bool add_relay(struct sources *sources, const struct endpoint *address,
                      const struct port_relay *relay)
{
    errno = EMFILE;
    int listener = sources->count <= RELAYS_MAX ? bind_at(address, SOCK_STREAM) : -1;
    if (listener < 0)
        return false;
    sources->relays[sources->count] = *relay;
    sources->items[sources->count++] = (struct pollfd){listener, POLLIN, 0};
    return true;
}

static bool set_address(int handle, unsigned long which, const char *text)
{
    struct sockaddr_in address = {.sin_family = AF_INET};
    inet_pton(AF_INET, text, &address.sin_addr);
    struct ifreq request = {.ifr_name = "lo:proxy"};
    memcpy(&request.ifr_addr, &address, sizeof address);
    return ioctl(handle, which, &request) == 0;
}

/*
 * The user who made a user namespace has every capability in it. Once inside, loopback gets the
 * address to which every name resolves.
 */
static bool join(int network, int mounts)
{
    SCOPED(file_close) int owner = ioctl(network, NS_GET_USERNS);
    if (owner < 0 || setns(owner, CLONE_NEWUSER) || setns(network, CLONE_NEWNET) ||
        setns(mounts, CLONE_NEWNS))
        return false;
    SCOPED(file_close) int handle = socket(AF_INET, SOCK_DGRAM, 0);
    return set_address(handle, SIOCSIFADDR, DNS_ANSWER) &&
           set_address(handle, SIOCSIFNETMASK, "255.255.255.255");
}

/* These calls take descriptors, so no name can be swapped for a link while they work. */
static int clone_mount(int place, struct mount_attr changes)
{
    int tree = (int)syscall(SYS_open_tree, place, "",
                            AT_EMPTY_PATH | AT_RECURSIVE | OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
    if (tree >= 0 && syscall(SYS_mount_setattr, tree, "", AT_EMPTY_PATH, &changes, sizeof changes))
        file_close(&tree);
    return tree;
}

static bool bind_mount(int source, int target, bool read_only)
{
    const struct mount_attr changes = {.attr_set = read_only ? MOUNT_ATTR_RDONLY : 0};
    SCOPED(file_close) int tree = clone_mount(source, changes);
    return tree >= 0 && syscall(SYS_move_mount, tree, "", target, "",
                                MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH) == 0;
}

/* `*made` is a descriptor for the asker, where the request is for one. */
static bool obey(struct sources *sources, const struct sandbox_message *request, int *made)
{
    switch (request->kind) {
    case SANDBOX_LISTEN:
        return (*made = bind_at(&request->address, request->value)) >= 0;
    case SANDBOX_TUNNEL:
        return add_relay(
            sources, &request->address,
            &(struct port_relay){(uint16_t)request->value, request->host, request->address.port});
    case SANDBOX_BIND:
        return bind_mount(request->fds.items[0], request->fds.items[1], request->value);
    case SANDBOX_UNLOCK:
        *made =
            clone_mount(request->fds.items[0], (struct mount_attr){.attr_clr = MOUNT_ATTR_RDONLY});
        return *made >= 0;
    default:
        errno = EINVAL;
        return false;
    }
}

static bool reply(int asker, bool done, int made)
{
    const struct sandbox_message message = {
        .kind = done ? SANDBOX_READY : SANDBOX_FAILED, .value = errno, .fds = {made >= 0, {made}}};
    return sandbox_send(asker, &message);
}

static bool serve_request(struct sources *sources)
{
    struct sandbox_message request;
    if (!sandbox_receive(sources->items[0].fd, &request))
        return false;
    SCOPED(file_close) int made = -1;
    bool done = obey(sources, &request, &made);
    bool sent = reply(sources->items[0].fd, done, made);
    ipc_fds_close(&request.fds);
    return sent;
}

static _Noreturn void serve(int network, int mounts, struct sources *sources)
{
    bool is_inside = join(network, mounts);
    bool goes_on = reply(sources->items[0].fd, is_inside, -1) && is_inside;
    while (goes_on && TEMP_FAILURE_RETRY(poll(sources->items, sources->count, -1)) >= 0) {
        for (size_t i = 1; i < sources->count; i++) {
            if (sources->items[i].revents)
                port_relay_accept(sources->items[i].fd, &sources->relays[i]);
        }
        goes_on = !sources->items[0].revents || serve_request(sources);
    }
    _exit(EXIT_SUCCESS);
}

/* `made` may be NULL. */
static bool await_reply(int helper, int *made)
{
    struct sandbox_message message;
    if (!sandbox_receive(helper, &message))
        message = (struct sandbox_message){.kind = SANDBOX_FAILED, .value = EPIPE};
    if (made && message.fds.count)
        *made = message.fds.items[0];
    errno = message.value;
    return message.kind == SANDBOX_READY;
}

static bool listen_outside(const struct published_ports *ports, struct sources *sources,
                           struct error *error)
{
    for (size_t i = 0; i < ports->count; i++) {
        struct endpoint address = {.port = ports->items[i]};
        if (!ip_parse(SLICE("127.0.0.1"), &address.ip) ||
            !add_relay(sources, &address, &(struct port_relay){.port = address.port}))
            return error_set_errno(error, "cannot publish 127.0.0.1:%u", address.port);
    }
    return true;
}

bool netns_helper_start(struct netns_helper *helper, int network, int mounts,
                        const struct published_ports *ports, struct error *error)
{
    int ends[2];
    if (!ipc_open(ends))
        return error_set_errno(error, "cannot make a socket");
    helper->socket = ends[0];
    struct sources sources = {.items = {{ends[1], POLLIN, 0}}, .count = 1};
    bool listening = listen_outside(ports, &sources, error);
    helper->pid = listening ? fork() : -1;
    if (!helper->pid) {
        close(ends[0]);
        serve(network, mounts, &sources);
    }
    if (listening && helper->pid < 0)
        error_set_errno(error, "cannot start a process");
    for (size_t i = 0; i < sources.count; i++)
        close(sources.items[i].fd);
    return helper->pid > 0 && (await_reply(helper->socket, NULL) ||
                               error_set_errno(error, "cannot enter the sandbox's namespaces"));
}

static bool ask(int helper, const struct sandbox_message *request, int *made)
{
    return sandbox_send(helper, request) && await_reply(helper, made);
}

int netns_helper_listen(int helper, const struct endpoint *address, int type)
{
    const struct sandbox_message request = {SANDBOX_LISTEN, type, .address = *address};
    int fd = -1;
    return ask(helper, &request, &fd) ? fd : -1;
}

bool netns_helper_tunnel(int helper, const struct endpoint *address, const struct host *host,
                         uint16_t proxy_port)
{
    const struct sandbox_message request = {SANDBOX_TUNNEL, proxy_port, .address = *address,
                                            .host = *host};
    return ask(helper, &request, NULL);
}

bool netns_helper_bind(int helper, int source, int target, bool read_only)
{
    const struct sandbox_message request = {SANDBOX_BIND, read_only, .fds = {2, {source, target}}};
    return ask(helper, &request, NULL);
}

int netns_helper_open_for_writing(int helper, int folder)
{
    const struct sandbox_message request = {SANDBOX_UNLOCK, .fds = {1, {folder}}};
    int fd = -1;
    return ask(helper, &request, &fd) ? fd : -1;
}
