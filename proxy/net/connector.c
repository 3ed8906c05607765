#include "proxy/net/connector.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    STAGGER_MS = 200
};

enum attempt_state {
    UNTRIED,
    PENDING,
    CONNECTED,
    OVER
};

struct attempt {
    struct connector *connector;
    struct endpoint endpoint;
    enum attempt_state state;
    int fd;
    struct event event;
};

struct connector {
    struct task *owner;
    struct task stagger;
    struct budget *sockets;
    size_t extra_sockets; /* taken from that */
    int last_errno;
    bool v4_is_next;
    size_t count;
    struct attempt attempts[];
};

static struct attempt *find(struct connector *connector, enum attempt_state state)
{
    for (size_t i = 0; i < connector->count; i++) {
        if (connector->attempts[i].state == state)
            return &connector->attempts[i];
    }
    return NULL;
}

static struct attempt *next_untried(struct connector *connector)
{
    bool v4 = connector->v4_is_next;
    connector->v4_is_next = !v4;
    for (size_t i = 0; i < connector->count; i++) {
        struct attempt *attempt = &connector->attempts[i];
        if (attempt->state == UNTRIED && ip_is_v4(&attempt->endpoint.ip) == v4)
            return attempt;
    }
    return find(connector, UNTRIED);
}

static void give_up(struct attempt *attempt, int code)
{
    if (attempt->fd >= 0)
        close(attempt->fd);
    attempt->state = OVER;
    attempt->connector->last_errno = code;
    task_wake(&attempt->connector->stagger);
}

static void on_settled(evutil_socket_t fd, short events, void *context)
{
    (void)events;
    struct attempt *attempt = context;
    int code = 0;
    socklen_t size = sizeof code;
    if (getsockopt(fd, SOL_SOCKET, SO_ERROR, &code, &size) != 0 || code) {
        give_up(attempt, code ? code : errno);
        return;
    }
    attempt->state = CONNECTED;
    task_wake(attempt->connector->owner);
}

static bool begin(struct attempt *attempt, struct event_base *base)
{
    struct sockaddr_storage address;
    socklen_t size = endpoint_to_socket(&attempt->endpoint, &address);
    attempt->state = PENDING;
    attempt->fd = socket(address.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (attempt->fd < 0 ||
        (connect(attempt->fd, (struct sockaddr *)&address, size) != 0 && errno != EINPROGRESS))
        return false;
    event_assign(&attempt->event, base, attempt->fd, EV_WRITE, on_settled, attempt);
    return event_add(&attempt->event, NULL) == 0;
}

/* With no room for one more socket, an attempt that has had its time makes way. */
static void make_room(struct connector *connector)
{
    size_t open = 0;
    for (size_t i = 0; i < connector->count; i++)
        open += connector->attempts[i].state == PENDING;
    if (open <= connector->extra_sockets)
        return;
    if (budget_take(connector->sockets, 1)) {
        connector->extra_sockets++;
        return;
    }
    struct attempt *slow = find(connector, PENDING);
    event_del(&slow->event);
    close(slow->fd);
    slow->state = OVER;
}

static void try_next(struct task *task)
{
    struct connector *connector = CONTAINER_OF(task, struct connector, stagger);
    struct attempt *attempt = next_untried(connector);
    if (!attempt || find(connector, CONNECTED)) {
        task_wake(connector->owner);
        return;
    }
    make_room(connector);
    if (begin(attempt, loop_base(task->loop)))
        task_wake_after(task, STAGGER_MS);
    else
        give_up(attempt, errno);
}

struct connector *connector_start(const struct resolution *addresses, uint16_t port,
                                  struct budget *sockets, struct task *owner)
{
    struct connector *connector =
        calloc(1, sizeof *connector + addresses->count * sizeof *connector->attempts);
    if (!connector)
        return NULL;
    connector->owner = owner;
    connector->sockets = sockets;
    connector->count = addresses->count;
    connector->v4_is_next = ip_is_v4(&addresses->addresses[0]);
    for (size_t i = 0; i < addresses->count; i++) {
        connector->attempts[i].connector = connector;
        connector->attempts[i].endpoint = (struct endpoint){addresses->addresses[i], port};
    }
    task_init(&connector->stagger, owner->loop, try_next);
    task_wake(&connector->stagger);
    return connector;
}

void connector_free(struct connector **connector)
{
    struct connector *self = *connector;
    if (!self)
        return;
    for (size_t i = 0; i < self->count; i++) {
        struct attempt *attempt = &self->attempts[i];
        if (attempt->state == PENDING || attempt->state == CONNECTED) {
            event_del(&attempt->event);
            close(attempt->fd);
        }
    }
    budget_return(self->sockets, self->extra_sockets);
    task_cancel(&self->stagger);
    free(self);
    *connector = NULL;
}

enum io connector_poll(struct connector *connector, struct connected *result)
{
    struct attempt *winner = find(connector, CONNECTED);
    if (winner) {
        winner->state = OVER;
        *result = (struct connected){.fd = winner->fd, .peer = winner->endpoint.ip};
        return IO_OK;
    }
    *result = (struct connected){.fd = -1, .last_errno = connector->last_errno};
    return find(connector, UNTRIED) || find(connector, PENDING) ? IO_WAIT : IO_FAILED;
}
