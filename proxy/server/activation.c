#include "proxy/server/activation.h"

#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    FIRST_FD = 3
};

size_t activation_count(void)
{
    uint64_t process = 0;
    uint64_t count = 0;
    bool is_for_us = slice_to_number(slice_of(getenv("LISTEN_PID")), INT_MAX, &process) &&
                     (pid_t)process == getpid() &&
                     slice_to_number(slice_of(getenv("LISTEN_FDS")), SHRT_MAX, &count);
    return is_for_us ? count : 0;
}

static int socket_option(int fd, int name)
{
    int value = 0;
    return getsockopt(fd, SOL_SOCKET, name, &value, &(socklen_t){sizeof value}) ? 0 : value;
}

static struct listener_plan *plan_for(const struct endpoint *address,
                                      struct server_options *options)
{
    for (size_t i = 0; i < options->listener_count; i++) {
        struct listener_plan *plan = &options->listeners[i];
        if (plan->address.port == address->port && ip_equal(&plan->address.ip, &address->ip))
            return plan;
    }
    if (options->listener_count == SERVER_LISTENERS_MAX)
        return NULL;
    struct listener_plan *plan = &options->listeners[options->listener_count++];
    *plan = (struct listener_plan){.kind = LISTENER_PROXY, .address = *address};
    return plan;
}

static bool adopt(int fd, struct server_options *options, struct error *error)
{
    struct sockaddr_storage raw = {0};
    struct endpoint address;
    bool is_datagram = socket_option(fd, SO_TYPE) == SOCK_DGRAM;
    if (getsockname(fd, (struct sockaddr *)&raw, &(socklen_t){sizeof raw}) ||
        !endpoint_from_socket((struct sockaddr *)&raw, &address) ||
        (!is_datagram && !socket_option(fd, SO_ACCEPTCONN)) || fcntl(fd, F_SETFD, FD_CLOEXEC))
        return error_set(error, "LISTEN_FDS: descriptor %d is not a listening IP socket", fd);

    struct listener_plan *plan = plan_for(&address, options);
    if (!plan)
        return error_set(error, "LISTEN_FDS: at most %d listeners", SERVER_LISTENERS_MAX);
    if (is_datagram && plan->kind != LISTENER_DNS)
        return error_set(error, "LISTEN_FDS: UDP port %u is not named by --dns", address.port);
    if (!plan->is_bound)
        plan->stream_fd = plan->datagram_fd = -1;
    plan->is_bound = plan->is_inherited = true;
    *(is_datagram ? &plan->datagram_fd : &plan->stream_fd) = fd;
    return true;
}

bool activation_adopt(size_t count, struct server_options *options, struct error *error)
{
    for (size_t i = 0; i < count; i++) {
        if (!adopt(FIRST_FD + (int)i, options, error))
            return false;
    }
    for (size_t i = 0; i < options->listener_count; i++) {
        const struct listener_plan *plan = &options->listeners[i];
        if (plan->is_inherited && plan->kind == LISTENER_DNS &&
            (plan->stream_fd < 0 || plan->datagram_fd < 0))
            return error_set(error, "LISTEN_FDS: --dns needs both a TCP and a UDP socket");
    }
    return true;
}
