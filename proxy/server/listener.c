#include "proxy/server/listener.h"

#include <errno.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    BACKLOG = 4096,
    BACK_OFF_MS = 100
};

struct listener {
    int fd;
    struct event event;
    struct task *owner;
    struct task resume;
    bool tls;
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

static bool bind_and_listen(int fd, struct endpoint *address)
{
    static const int on = 1;
    struct sockaddr_storage raw;
    socklen_t size = endpoint_to_socket(address, &raw);
    /* Each address means its own family, so that 0.0.0.0 and :: can both be given. */
    return setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) == 0 &&
           (raw.ss_family == AF_INET ||
            setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &on, sizeof on) == 0) &&
           bind(fd, (struct sockaddr *)&raw, size) == 0 && listen(fd, BACKLOG) == 0 &&
           getsockname(fd, (struct sockaddr *)&raw, &size) == 0 &&
           endpoint_from_socket((struct sockaddr *)&raw, address);
}

struct listener *listener_open(struct endpoint *address, bool tls, struct task *owner,
                               struct error *error)
{
    char text[AUTHORITY_TEXT_SIZE];
    endpoint_format(address, text);
    int fd = socket(ip_is_v4(&address->ip) ? AF_INET : AF_INET6,
                    SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    struct listener *listener =
        fd >= 0 && bind_and_listen(fd, address) ? malloc(sizeof *listener) : NULL;
    if (!listener) {
        error_set_errno(error, "cannot listen on %s", text);
        if (fd >= 0)
            close(fd);
        return NULL;
    }
    *listener = (struct listener){.fd = fd, .owner = owner, .tls = tls};
    event_assign(&listener->event, loop_base(owner->loop), fd, EV_READ | EV_PERSIST, on_ready,
                 listener);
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

static bool find_local(struct arrival *arrival)
{
    struct sockaddr_storage raw = {0};
    struct endpoint local;
    if (getsockname(arrival->fd, (struct sockaddr *)&raw, &(socklen_t){sizeof raw}) != 0 ||
        !endpoint_from_socket((struct sockaddr *)&raw, &local))
        return false;
    arrival->local = local.ip;
    return true;
}

bool listener_accept(struct listener *listener, struct arrival *arrival)
{
    if (!listener->ready)
        return false;
    struct sockaddr_storage raw = {0};
    socklen_t size = sizeof raw;
    int fd = accept4(listener->fd, (struct sockaddr *)&raw, &size, SOCK_NONBLOCK | SOCK_CLOEXEC);
    *arrival = (struct arrival){.fd = fd, .tls = listener->tls};
    if (fd >= 0 && endpoint_from_socket((struct sockaddr *)&raw, &arrival->peer) &&
        (!arrival->tls || find_local(arrival)))
        return true;

    listener->ready = false;
    if (fd >= 0) {
        close(fd);
    } else if (errno != EAGAIN && errno != ECONNABORTED && errno != EINTR) {
        /* Out of descriptors or memory. The socket stays readable, so listening on would spin. */
        event_del(&listener->event);
        task_wake_after(&listener->resume, BACK_OFF_MS);
    }
    return false;
}
