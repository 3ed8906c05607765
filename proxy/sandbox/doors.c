#include "proxy/sandbox/doors.h"

#include <arpa/inet.h>
#include <errno.h>
#include <linux/nsfs.h>
#include <net/if.h>
#include <poll.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "proxy/sandbox/intercom.h"
#include "proxy/sandbox/publish.h"
#include "proxy/server/dns.h"
#include "proxy/store/file.h"

#define LOOPBACK "127.0.0.1"

struct place {
    const char *address;
    uint16_t port;
    int type;
};

static const struct place places[DOOR_COUNT] = {
    [DOOR_PROXY] = {LOOPBACK, 0, SOCK_STREAM},     [DOOR_HTTP] = {DNS_ANSWER, 80, SOCK_STREAM},
    [DOOR_HTTPS] = {DNS_ANSWER, 443, SOCK_STREAM}, [DOOR_DNS_UDP] = {LOOPBACK, 53, SOCK_DGRAM},
    [DOOR_DNS_TCP] = {LOOPBACK, 53, SOCK_STREAM},
};

/* -1, with errno set, for a failure. */
static int bind_at(const struct place *place)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(place->port)};
    inet_pton(AF_INET, place->address, &address.sin_addr);
    int fd = socket(AF_INET, place->type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    int stream = place->type == SOCK_STREAM;
    if (fd >= 0 && (setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &stream, sizeof stream) ||
                    bind(fd, (const struct sockaddr *)&address, sizeof address) ||
                    (stream && listen(fd, SOMAXCONN))))
        file_close(&fd);
    return fd;
}

/* The user who made a user namespace has every capability in it. */
static bool join(int network)
{
    if (setns(network, CLONE_NEWNET) == 0)
        return true;
    SCOPED(file_close) int owner = ioctl(network, NS_GET_USERNS);
    return owner >= 0 && setns(owner, CLONE_NEWUSER) == 0 && setns(network, CLONE_NEWNET) == 0;
}

static bool set_address(int handle, unsigned long which, const char *text)
{
    struct sockaddr_in address = {.sin_family = AF_INET};
    inet_pton(AF_INET, text, &address.sin_addr);
    struct ifreq request = {.ifr_name = "lo:proxy"};
    memcpy(&request.ifr_addr, &address, sizeof address);
    return ioctl(handle, which, &request) == 0;
}

static bool bind_inside(int network, int sockets[static DOOR_COUNT])
{
    if (!join(network))
        return false;
    SCOPED(file_close) int handle = socket(AF_INET, SOCK_DGRAM, 0);
    if (!set_address(handle, SIOCSIFADDR, DNS_ANSWER) ||
        !set_address(handle, SIOCSIFNETMASK, "255.255.255.255"))
        return false;
    for (size_t i = 0; i < DOOR_COUNT; i++) {
        sockets[i] = bind_at(&places[i]);
        if (sockets[i] < 0)
            return false;
    }
    return true;
}

/* `sources` has a listener for each port, and then the intercom, which hangs up with the parent. */
static _Noreturn void be_doorman(int network, const struct published_ports *ports,
                                 struct pollfd *sources)
{
    const struct pollfd *intercom = &sources[ports->count];
    struct intercom_message message = {.kind = INTERCOM_READY, .fd_count = DOOR_COUNT};
    if (!bind_inside(network, message.fds))
        message = (struct intercom_message){.kind = INTERCOM_FAILED, .value = errno};
    bool sent = intercom_send(intercom->fd, &message);
    for (size_t i = 0; i < message.fd_count; i++)
        close(message.fds[i]);
    while (sent && ports->count && poll(sources, ports->count + 1, -1) >= 0 && !intercom->revents) {
        for (size_t i = 0; i < ports->count; i++) {
            if (sources[i].revents)
                publish_accept(sources[i].fd, ports->items[i]);
        }
    }
    _exit(EXIT_SUCCESS);
}

static bool listen_outside(const struct published_ports *ports, struct pollfd *sources,
                           struct error *error)
{
    for (size_t i = 0; i < ports->count; i++) {
        const struct place place = {LOOPBACK, ports->items[i], SOCK_STREAM};
        sources[i] = (struct pollfd){bind_at(&place), POLLIN, 0};
        if (sources[i].fd < 0)
            return error_set_errno(error, "cannot publish " LOOPBACK ":%u", place.port);
    }
    return true;
}

static bool receive_sockets(int intercom, int sockets[static DOOR_COUNT], struct error *error)
{
    struct intercom_message message;
    if (!intercom_receive(intercom, &message))
        message = (struct intercom_message){.kind = INTERCOM_FAILED, .value = EPIPE};
    if (message.kind != INTERCOM_READY) {
        errno = message.value;
        return error_set_errno(error, "cannot listen in the sandbox's network namespace");
    }
    memcpy(sockets, message.fds, DOOR_COUNT * sizeof *sockets);
    return true;
}

bool doors_open(int network, const struct published_ports *ports, int sockets[static DOOR_COUNT],
                struct doorman *doorman, struct error *error)
{
    int ends[2];
    if (!intercom_open(ends))
        return error_set_errno(error, "cannot make a socket");
    doorman->intercom = ends[0];
    struct pollfd sources[DOORS_PUBLISHED_MAX + 1] = {0};
    sources[ports->count] = (struct pollfd){ends[1], POLLIN, 0};
    bool listening = listen_outside(ports, sources, error);
    doorman->pid = listening ? fork() : -1;
    if (!doorman->pid) {
        close(ends[0]);
        be_doorman(network, ports, sources);
    }
    if (listening && doorman->pid < 0)
        error_set_errno(error, "cannot start a process");
    for (size_t i = 0; i <= ports->count; i++) {
        if (sources[i].events)
            file_close(&sources[i].fd);
    }
    return doorman->pid > 0 && receive_sockets(doorman->intercom, sockets, error);
}

void doorman_dismiss(struct doorman *doorman)
{
    file_close(&doorman->intercom);
    if (doorman->pid > 0)
        waitpid(doorman->pid, NULL, 0);
    *doorman = DOORMAN_NONE;
}
