#include "proxy/origin/dial.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "proxy/net/connector.h"

enum {
    DIAL_DEADLINE_MS = 30 * 1000
};

/* Of `lookup`, `connector` and `stream`, the one that is set says how far the dial has come. */
struct dial {
    const struct dialler *dialler;
    struct dial_order order;
    struct route route;
    struct task *owner;
    struct task deadline;
    bool timed_out;

    struct lookup *lookup;
    struct connector *connector;
    struct stream *stream;
    struct ip address;
};

static enum io fail(struct dial_result *result, enum reason reason, const char *problem)
{
    *result = (struct dial_result){.reason = reason, .problem = problem};
    return IO_FAILED;
}

static void on_deadline(struct task *task)
{
    struct dial *dial = CONTAINER_OF(task, struct dial, deadline);
    dial->timed_out = true;
    task_wake(dial->owner);
}

struct dial *dial_start(const struct dialler *dialler, const struct dial_order *order,
                        struct task *owner)
{
    struct dial *dial = malloc(sizeof *dial);
    if (!dial)
        return NULL;
    *dial = (struct dial){
        .dialler = dialler,
        .order = *order,
        .route = routes_find(&dialler->routes, &order->destination),
        .owner = owner,
    };
    task_init(&dial->deadline, owner->loop, on_deadline);
    task_wake_after(&dial->deadline, DIAL_DEADLINE_MS);
    dial->lookup = lookup_start(dialler->resolver, &dial->route.host, order->asker, owner);
    if (!dial->lookup)
        dial_free(&dial);
    return dial;
}

void dial_free(struct dial **dial)
{
    struct dial *self = *dial;
    if (!self)
        return;
    task_cancel(&self->deadline);
    lookup_free(&self->lookup);
    connector_free(&self->connector);
    stream_free(&self->stream);
    free(self);
    *dial = NULL;
}

bool dial_order_accepts(const struct dial_order *order, const struct far_end *far_end)
{
    return destination_equal(&order->destination, &far_end->destination) &&
           (far_end->chosen_by_operator || address_is_permitted(&order->permit, &far_end->address));
}

static struct far_end far_end_at(const struct dial *dial, const struct ip *address)
{
    return (struct far_end){dial->order.destination, *address, dial->route.chosen_by_operator};
}

static struct resolution keep_permitted(const struct dial *dial, const struct resolution *found)
{
    struct resolution kept = {0};
    for (size_t i = 0; i < found->count; i++) {
        const struct far_end far_end = far_end_at(dial, &found->addresses[i]);
        const struct endpoint endpoint = {far_end.address, dial->route.port};
        if (!dial_order_accepts(&dial->order, &far_end))
            kept.problem = "the name leads to an address that is not public";
        else if (routes_lead_back(&dial->dialler->routes, &endpoint))
            kept.problem = "the name leads back to this proxy";
        else
            kept.addresses[kept.count++] = far_end.address;
    }
    return kept;
}

static enum io await_lookup(struct dial *dial, struct dial_result *result)
{
    const struct resolution *found = lookup_result(dial->lookup);
    if (!found)
        return IO_WAIT;
    if (!found->count)
        return fail(result, REASON_ORIGIN_UNREACHABLE, found->problem);
    const struct resolution permitted = keep_permitted(dial, found);
    if (!permitted.count)
        return fail(result, REASON_ADDRESS_NOT_ALLOWED, permitted.problem);

    lookup_free(&dial->lookup);
    dial->connector = connector_start(&permitted, dial->route.port, dial->owner);
    return dial->connector ? IO_OK : fail(result, REASON_OVERLOADED, "out of memory");
}

static bool needs_tls(const struct dial *dial)
{
    return dial->order.destination.scheme == SCHEME_HTTPS && dial->order.protocol != DIAL_RAW;
}

static enum io await_connection(struct dial *dial, struct dial_result *result)
{
    struct connected connected;
    enum io state = connector_poll(dial->connector, &connected);
    if (state == IO_WAIT)
        return IO_WAIT;
    if (state != IO_OK) {
        bool ours = connected.last_errno == EMFILE || connected.last_errno == ENFILE;
        return fail(result, ours ? REASON_OVERLOADED : REASON_ORIGIN_UNREACHABLE,
                    strerrordesc_np(connected.last_errno));
    }

    connector_free(&dial->connector);
    dial->address = connected.peer;
    dial->stream = stream_new(connected.fd, dial->owner);
    const struct destination *destination = &dial->order.destination;
    if (!dial->stream ||
        (needs_tls(dial) && !stream_start_tls(dial->stream,
                                              trust_client(dial->dialler->trust, destination,
                                                           dial->order.protocol == DIAL_ANY_HTTP),
                                              SLICE(""))))
        return fail(result, REASON_OVERLOADED, "out of memory");
    return IO_OK;
}

static enum io await_handshake(struct dial *dial, struct dial_result *result)
{
    enum io state = stream_handshake(dial->stream);
    return state == IO_FAILED ? fail(result, REASON_ORIGIN_TLS, stream_problem(dial->stream))
                              : state;
}

enum io dial_poll(struct dial *dial, struct dial_result *result)
{
    if (dial->timed_out)
        return fail(result, REASON_ORIGIN_TIMEOUT,
                    dial->lookup ? "no answer to the name's look-up" : "no connection in time");

    enum io state = dial->lookup ? await_lookup(dial, result) : IO_OK;
    if (state == IO_OK && dial->connector)
        state = await_connection(dial, result);
    if (state == IO_OK && needs_tls(dial))
        state = await_handshake(dial, result);
    if (state != IO_OK)
        return state;

    *result =
        (struct dial_result){.stream = dial->stream, .far_end = far_end_at(dial, &dial->address)};
    dial->stream = NULL;
    return IO_OK;
}
