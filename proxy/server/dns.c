#include "proxy/server/dns.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "proxy/exchange/lookup.h"
#include "proxy/net/datagram.h"
#include "proxy/net/stream.h"
#include "proxy/server/dns_message.h"

enum {
    TURN_MAX = 32, /* queries or connections, before others have their turn */
    CALLERS_MAX = 256,
    CALLER_PATIENCE_MS = 10 * 1000,
    PREFIX_SIZE = 2,
    PORT_ATTEMPTS = 8,
};

/* A TCP connection (RFC 7766). */
struct caller {
    struct dns *dns;
    struct task task, deadline;
    struct stream *stream;
    struct endpoint peer;
    struct buffer input;
    uint64_t awaited_stamp;
    TAILQ_ENTRY(caller) link;
};

struct dns {
    const struct listener_plan *plan;
    struct audit_writer *audit;
    struct subscription policy;
    struct task policy_task;

    struct listener *listener;
    struct task accept_task;
    TAILQ_HEAD(, caller) callers; /* the oldest first */
    size_t caller_count;

    int fd;
    struct event readable;
    struct task datagram_task;
    /* The datagram in hand. One byte more than any query shows that it is too long. */
    char datagram[DNS_MESSAGE_MAX + 1];
    size_t datagram_size;
    struct datagram_route route;
    uint64_t awaited_stamp;
};

/* As for a request: a change holds from the moment its command returns. */
static bool has_current_policy(struct dns *dns, uint64_t *awaited_stamp)
{
    if (!*awaited_stamp)
        *awaited_stamp = subscription_demand(&dns->policy);
    if (dns->policy.stamp < *awaited_stamp)
        return false;
    *awaited_stamp = 0;
    return true;
}

/* A stranger's reply is never longer than its query, so a forged source gains nothing. */
static bool answer(struct dns *dns, const struct endpoint *peer, struct slice message,
                   struct buffer *reply)
{
    struct dns_query query;
    if (!dns_query_read(message, &query))
        return false;
    enum dns_code code = query.code;
    /* In a sandbox, app.localhost is the command's own server (RFC 6761 section 6.3). */
    struct host host;
    struct ip loopback;
    if (dns->plan->agent && code == DNS_OK && host_parse(slice_of(query.name), &host) &&
        host_is_localhost(&host) && ip_parse(SLICE("127.0.0.1"), &loopback)) {
        dns_reply_write(reply, &query, code, &loopback);
        return !reply->failed;
    }
    const struct lookup lookup = {*peer, dns->plan->agent, query.name, dns_query_type_name(&query)};
    if (code == DNS_OK && !lookup_judge(&lookup, dns->policy.view.snapshot, dns->audit))
        code = DNS_REFUSED;
    dns_reply_write(reply, &query, code, &dns->plan->answer);
    return !reply->failed;
}

static bool take_datagram(struct dns *dns)
{
    dns->datagram_size = sizeof dns->datagram;
    return datagram_receive(dns->fd, dns->datagram, &dns->datagram_size, &dns->route);
}

static void serve_datagrams(struct task *task)
{
    struct dns *dns = CONTAINER_OF(task, struct dns, datagram_task);
    for (int i = 0; i < TURN_MAX && (dns->awaited_stamp || take_datagram(dns)); i++) {
        if (!has_current_policy(dns, &dns->awaited_stamp))
            return;
        SCOPED(buffer_release) struct buffer reply = BUFFER_UP_TO(DNS_MESSAGE_MAX);
        if (answer(dns, &dns->route.peer, (struct slice){dns->datagram, dns->datagram_size},
                   &reply))
            datagram_reply(dns->fd, buffer_view(&reply), &dns->route);
    }
    if (event_add(&dns->readable, NULL) != 0)
        task_wake_after(task, 0);
}

static void on_readable(evutil_socket_t fd, short events, void *task)
{
    (void)fd;
    (void)events;
    task_wake(task);
}

static void caller_free(struct caller *caller)
{
    TAILQ_REMOVE(&caller->dns->callers, caller, link);
    caller->dns->caller_count--;
    task_cancel(&caller->task);
    task_cancel(&caller->deadline);
    stream_free(&caller->stream);
    buffer_release(&caller->input);
    free(caller);
}

static void on_deadline(struct task *task)
{
    caller_free(CONTAINER_OF(task, struct caller, deadline));
}

/* IO_OK if there may be more to do. */
static enum io serve_query(struct caller *caller)
{
    if (!stream_is_flushed(caller->stream))
        return IO_WAIT;
    struct slice input = buffer_view(&caller->input);
    if (input.length < PREFIX_SIZE)
        return stream_read(caller->stream, &caller->input);
    size_t size = (size_t)(uint8_t)input.data[0] << 8 | (uint8_t)input.data[1];
    if (size > DNS_MESSAGE_MAX)
        return IO_FAILED;
    if (input.length < PREFIX_SIZE + size)
        return stream_read(caller->stream, &caller->input);
    if (!has_current_policy(caller->dns, &caller->awaited_stamp))
        return IO_WAIT;

    SCOPED(buffer_release) struct buffer reply = BUFFER_UP_TO(DNS_MESSAGE_MAX);
    if (!answer(caller->dns, &caller->peer, slice_take(slice_drop(input, PREFIX_SIZE), size),
                &reply))
        return IO_FAILED;
    buffer_drain(&caller->input, PREFIX_SIZE + size);
    struct buffer *output = stream_output(caller->stream);
    buffer_append_byte(output, (char)(buffer_length(&reply) >> 8));
    buffer_append_byte(output, (char)buffer_length(&reply));
    buffer_append(output, buffer_view(&reply));
    return IO_OK;
}

static void serve_caller(struct task *task)
{
    struct caller *caller = CONTAINER_OF(task, struct caller, task);
    enum io state = serve_query(caller);
    if (state == IO_OK)
        task_wake_after(task, 0);
    else if (state != IO_WAIT)
        caller_free(caller);
}

static void admit(struct dns *dns, const struct arrival *arrival)
{
    struct caller *caller = malloc(sizeof *caller);
    if (!caller) {
        close(arrival->fd);
        return;
    }
    *caller = (struct caller){
        .dns = dns,
        .peer = arrival->peer,
        .input = BUFFER_UP_TO(PREFIX_SIZE + DNS_MESSAGE_MAX + STREAM_READ_MAX),
    };
    TAILQ_INSERT_TAIL(&dns->callers, caller, link);
    dns->caller_count++;
    task_init(&caller->task, dns->accept_task.loop, serve_caller);
    task_init(&caller->deadline, dns->accept_task.loop, on_deadline);
    task_wake_after(&caller->deadline, CALLER_PATIENCE_MS);
    caller->stream = stream_new(arrival->fd, &caller->task);
    if (caller->stream)
        task_wake(&caller->task);
    else
        caller_free(caller);
}

static void accept_callers(struct task *task)
{
    struct dns *dns = CONTAINER_OF(task, struct dns, accept_task);
    struct arrival arrival;
    for (int i = 0; i < TURN_MAX && listener_accept(dns->listener, &arrival); i++)
        admit(dns, &arrival);
    for (struct caller *oldest = TAILQ_FIRST(&dns->callers), *next;
         oldest && dns->caller_count > CALLERS_MAX; oldest = next) {
        next = TAILQ_NEXT(oldest, link);
        caller_free(oldest);
    }
}

static void adopt_policy(struct task *task)
{
    struct dns *dns = CONTAINER_OF(task, struct dns, policy_task);
    subscription_refresh(&dns->policy);
    task_wake(&dns->datagram_task);
    for (struct caller *caller = TAILQ_FIRST(&dns->callers); caller;
         caller = TAILQ_NEXT(caller, link))
        task_wake(&caller->task);
}

/* A port that the kernel chose for TCP may be taken for UDP. */
static bool open_sockets(struct dns *dns, struct listener_plan *plan, struct error *error)
{
    const struct endpoint wanted = plan->address;
    for (int i = 0; dns->fd < 0 && i < PORT_ATTEMPTS; i++) {
        listener_close(&dns->listener);
        plan->address = wanted;
        dns->listener = listener_open(plan, &dns->accept_task, error);
        if (!dns->listener)
            return false;
        dns->fd = listener_bind(plan, SOCK_DGRAM);
    }
    char text[AUTHORITY_TEXT_SIZE];
    int cause = errno;
    endpoint_format(&plan->address, text);
    errno = cause;
    return (dns->fd >= 0 && datagram_prepare(dns->fd, &plan->address.ip)) ||
           error_set_errno(error, "cannot listen on %s for UDP", text);
}

struct dns *dns_open(struct listener_plan *plan, struct loop *loop, struct audit_writer *audit,
                     struct reloader *reloader, struct error *error)
{
    struct dns *dns = malloc(sizeof *dns);
    if (!dns) {
        error_set(error, "out of memory");
        return NULL;
    }
    *dns = (struct dns){.plan = plan, .audit = audit, .fd = -1};
    TAILQ_INIT(&dns->callers);
    task_init(&dns->policy_task, loop, adopt_policy);
    task_init(&dns->accept_task, loop, accept_callers);
    task_init(&dns->datagram_task, loop, serve_datagrams);
    subscription_start(&dns->policy, reloader, &dns->policy_task);
    bool opened = open_sockets(dns, plan, error);
    event_assign(&dns->readable, loop_base(loop), dns->fd, EV_READ, on_readable,
                 &dns->datagram_task);
    if (opened)
        task_wake(&dns->datagram_task);
    else
        dns_close(&dns);
    return dns;
}

void dns_close(struct dns **dns)
{
    struct dns *self = *dns;
    if (!self)
        return;
    for (struct caller *caller = TAILQ_FIRST(&self->callers), *next; caller; caller = next) {
        next = TAILQ_NEXT(caller, link);
        caller_free(caller);
    }
    listener_close(&self->listener);
    event_del(&self->readable);
    if (self->fd >= 0)
        close(self->fd);
    subscription_end(&self->policy);
    task_cancel(&self->policy_task);
    task_cancel(&self->accept_task);
    task_cancel(&self->datagram_task);
    free(self);
    *dns = NULL;
}
