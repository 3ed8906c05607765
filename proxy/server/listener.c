#include "proxy/server/listener.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#include "proxy/base/file.h"

enum {
    BACKLOG = 4096,
    BACK_OFF_MS = 100,
    PORT_ATTEMPTS = 16,
    /* The worker of a server that was just killed holds the port a moment longer. */
    BUSY_ATTEMPTS = 25,
    BUSY_PAUSE_NS = 20 * 1000 * 1000,
    /* SO_ORIGINAL_DST and IP6T_SO_ORIGINAL_DST, whose kernel headers clash with libc's. */
    ORIGINAL_DESTINATION = 80,

    FIRST_INHERITED_FD = 3,
};

struct listener {
    int fd;
    struct event event;
    struct task *owner;
    struct task resume;
    const struct listener_plan *plan;
    bool ready;
};

static void on_ready(evutil_socket_t fd, short events, void *context)
{
    (void)fd;
    (void)events;
    struct listener *listener = context;
    listener->ready = true;
    task_wake(listener->owner);
}

static void resume(struct task *task)
{
    struct listener *listener = CONTAINER_OF(task, struct listener, resume);
    if (event_add(&listener->event, NULL) != 0)
        task_wake_after(task, BACK_OFF_MS);
}

static bool find_local(int fd, struct endpoint *local)
{
    struct sockaddr_storage raw = {0};
    return getsockname(fd, (struct sockaddr *)&raw, &(socklen_t){sizeof raw}) == 0 &&
           endpoint_from_socket((struct sockaddr *)&raw, local);
}

static bool bind_to(int fd, int type, const struct endpoint *address)
{
    static const int on = 1;
    struct sockaddr_storage raw;
    socklen_t size = endpoint_to_socket(address, &raw);
    /* Each address means its own family, so that 0.0.0.0 and :: can both be given. */
    return (type == SOCK_DGRAM || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) == 0) &&
           (raw.ss_family == AF_INET ||
            setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &on, sizeof on) == 0) &&
           bind(fd, (struct sockaddr *)&raw, size) == 0;
}

/* -1 with errno set. */
static int bind_socket(int type, const struct endpoint *address)
{
    int fd = socket(ip_is_v4(&address->ip) ? AF_INET : AF_INET6, type | SOCK_CLOEXEC, 0);
    if (fd < 0 || bind_to(fd, type, address))
        return fd;
    int cause = errno;
    close(fd);
    errno = cause;
    return -1;
}

int listener_try_address(const struct endpoint *address)
{
    SCOPED(file_close) int fd = bind_socket(SOCK_STREAM, address);
    return fd < 0 ? errno : 0;
}

static int bind_patiently(int type, const struct endpoint *address)
{
    int fd = bind_socket(type, address);
    for (int i = 0; fd < 0 && errno == EADDRINUSE && i < BUSY_ATTEMPTS; i++) {
        nanosleep(&(struct timespec){.tv_nsec = BUSY_PAUSE_NS}, NULL);
        fd = bind_socket(type, address);
    }
    return fd;
}

/* A port that the kernel chose for TCP may be taken for UDP. */
static void bind_sockets(struct listener_plan *plan)
{
    const struct endpoint wanted = plan->address;
    plan->is_bound = true;
    plan->stream_fd = plan->datagram_fd = -1;
    for (int i = 0; plan->datagram_fd < 0 && i < PORT_ATTEMPTS; i++) {
        file_close(&plan->stream_fd);
        plan->stream_fd = bind_patiently(SOCK_STREAM, &wanted);
        if (plan->stream_fd < 0 || plan->kind != LISTENER_DNS ||
            !find_local(plan->stream_fd, &plan->address))
            return;
        plan->datagram_fd =
            (wanted.port ? bind_patiently : bind_socket)(SOCK_DGRAM, &plan->address);
        if (wanted.port)
            return;
    }
}

/* A reply must come from the address that its query went to, which the kernel is asked to tell. */
static bool prepare_datagrams(const struct listener_plan *plan)
{
    bool v4 = ip_is_v4(&plan->address.ip);
    return plan->datagram_fd >= 0 && fcntl(plan->datagram_fd, F_SETFL, O_NONBLOCK) == 0 &&
           setsockopt(plan->datagram_fd, v4 ? IPPROTO_IP : IPPROTO_IPV6,
                      v4 ? IP_PKTINFO : IPV6_RECVPKTINFO, &(int){1}, sizeof(int)) == 0;
}

bool listener_plan_bind(struct listener_plan *plan, struct error *error)
{
    char text[AUTHORITY_TEXT_SIZE];
    endpoint_format(&plan->address, text);
    if (!plan->is_bound)
        bind_sockets(plan);
    if (plan->stream_fd < 0 || fcntl(plan->stream_fd, F_SETFL, O_NONBLOCK) ||
        !find_local(plan->stream_fd, &plan->address))
        return error_set_errno(error, "cannot listen on %s", text);
    return plan->kind != LISTENER_DNS || prepare_datagrams(plan) ||
           error_set_errno(error, "cannot listen on %s for UDP", text);
}

bool listener_plan_listen(const struct listener_plan *plan, struct error *error)
{
    char text[AUTHORITY_TEXT_SIZE];
    endpoint_format(&plan->address, text);
    return listen(plan->stream_fd, BACKLOG) == 0 ||
           error_set_errno(error, "cannot listen on %s", text);
}

void listener_plan_close(struct listener_plan *plan)
{
    if (!plan->is_bound)
        return;
    file_close(&plan->stream_fd);
    file_close(&plan->datagram_fd);
}

struct listener *listener_open(struct listener_plan *plan, struct task *owner)
{
    struct listener *listener = malloc(sizeof *listener);
    if (!listener)
        return NULL;
    *listener = (struct listener){.fd = plan->stream_fd, .owner = owner, .plan = plan};
    plan->stream_fd = -1;
    event_assign(&listener->event, loop_base(owner->loop), listener->fd, EV_READ | EV_PERSIST,
                 on_ready, listener);
    task_init(&listener->resume, owner->loop, resume);
    resume(&listener->resume);
    return listener;
}

void listener_close(struct listener **listener)
{
    if (!*listener)
        return;
    event_del(&(*listener)->event);
    task_cancel(&(*listener)->resume);
    close((*listener)->fd);
    free(*listener);
    *listener = NULL;
}

/* A redirect rewrote the destination, and the kernel's connection tracking has the first. */
static bool find_original_destination(struct accepted_socket *accepted)
{
    struct endpoint *destination = &accepted->destination;
    if (!find_local(accepted->fd, destination))
        return false;
    struct sockaddr_storage raw = {0};
    struct endpoint first;
    if (getsockopt(accepted->fd, ip_is_v4(&destination->ip) ? IPPROTO_IP : IPPROTO_IPV6,
                   ORIGINAL_DESTINATION, &raw, &(socklen_t){sizeof raw}) == 0 &&
        endpoint_from_socket((struct sockaddr *)&raw, &first) &&
        (first.port != destination->port || !ip_equal(&first.ip, &destination->ip)))
        *destination = first;
    else
        destination->port = 0;
    if (accepted->plan->stands_for)
        destination->port = accepted->plan->stands_for;
    return true;
}

void listener_pause(struct listener *listener, int64_t delay_ms)
{
    listener->ready = false;
    event_del(&listener->event);
    task_wake_after(&listener->resume, delay_ms);
}

bool listener_accept(struct listener *listener, struct accepted_socket *accepted)
{
    if (!listener->ready)
        return false;
    struct sockaddr_storage raw = {0};
    socklen_t size = sizeof raw;
    int fd = accept4(listener->fd, (struct sockaddr *)&raw, &size, SOCK_NONBLOCK | SOCK_CLOEXEC);
    *accepted = (struct accepted_socket){.fd = fd, .plan = listener->plan};
    if (fd >= 0 && endpoint_from_socket((struct sockaddr *)&raw, &accepted->peer) &&
        (listener->plan->kind == LISTENER_PROXY || find_original_destination(accepted)))
        return true;

    listener->ready = false;
    if (fd >= 0) {
        close(fd);
    } else if (errno != EAGAIN && errno != ECONNABORTED && errno != EINTR) {
        /* Out of descriptors or memory. The socket stays readable, so listening on would spin. */
        listener_pause(listener, BACK_OFF_MS);
    }
    return false;
}

size_t listener_inherited_count(void)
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

static bool adopt(int fd, struct listener_plan *plans, size_t *count, size_t max,
                  struct error *error)
{
    struct endpoint address;
    bool is_datagram = socket_option(fd, SO_TYPE) == SOCK_DGRAM;
    if (!find_local(fd, &address) || (!is_datagram && !socket_option(fd, SO_ACCEPTCONN)) ||
        fcntl(fd, F_SETFD, FD_CLOEXEC))
        return error_set(error, "LISTEN_FDS: descriptor %d is not a listening IP socket", fd);

    struct listener_plan *plan = plans;
    while (plan < plans + *count &&
           (plan->address.port != address.port || !ip_equal(&plan->address.ip, &address.ip)))
        plan++;
    if (plan == plans + *count && *count == max)
        return error_set(error, "LISTEN_FDS: at most %zu listeners", max);
    if (plan == plans + *count)
        plans[(*count)++] = (struct listener_plan){.kind = LISTENER_PROXY, .address = address};
    if (is_datagram && plan->kind != LISTENER_DNS)
        return error_set(error, "LISTEN_FDS: UDP port %u is not named by --dns", address.port);
    if (!plan->is_bound)
        plan->stream_fd = plan->datagram_fd = -1;
    plan->is_bound = true;
    *(is_datagram ? &plan->datagram_fd : &plan->stream_fd) = fd;
    return true;
}

bool listener_inherit(size_t inherited, struct listener_plan *plans, size_t *count, size_t max,
                      struct error *error)
{
    for (size_t i = 0; i < inherited; i++) {
        if (!adopt(FIRST_INHERITED_FD + (int)i, plans, count, max, error))
            return false;
    }
    for (size_t i = 0; i < *count; i++) {
        const struct listener_plan *plan = &plans[i];
        if (plan->is_bound && plan->kind == LISTENER_DNS &&
            (plan->stream_fd < 0 || plan->datagram_fd < 0))
            return error_set(error, "LISTEN_FDS: --dns needs both a TCP and a UDP socket");
    }
    return true;
}
