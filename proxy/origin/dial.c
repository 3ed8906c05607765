#include "proxy/origin/dial.h"

#include <errno.h>
#include <openssl/ssl.h>
#include <stdlib.h>
#include <string.h>

#include "proxy/net/connector.h"
#include "tokenizer/shape/shape.h"

enum {
    DIAL_DEADLINE_MS = 30 * 1000,
    /* Where only the parent can resolve outside names, a look-up may never be answered. */
    OPTIONAL_LOOKUP_MS = 2 * 1000,
};

/* In order. Without a parent, or without TLS, some are left out. */
enum step {
    STEP_RESOLVE,
    STEP_RESOLVE_PARENT,
    STEP_CONNECT,
    STEP_VERIFY_PARENT,
    STEP_AWAIT_TUNNEL,
    STEP_VERIFY,
    STEP_DONE,
};

struct dial {
    const struct dialler *dialler;
    const struct parent *parent; /* NULL if there is none */
    struct dial_order order;
    struct route route;
    struct task *owner;
    struct task deadline;
    bool timed_out;

    enum step step;
    struct far_end far_end;
    struct lookup *lookup;
    struct connector *connector;
    struct stream *stream;
    struct buffer answer; /* the parent's */

    bool offered_session;
    bool omits_session, omits_alpn; /* since a handshake with it has failed */
};

static enum io fail(struct dial_result *result, enum reason reason, const char *problem)
{
    *result = (struct dial_result){.reason = reason, .problem = problem};
    return IO_FAILED;
}

/* Moves on to `step`, if what it needs could be made. */
static enum io proceed(struct dial *dial, enum step step, bool ready, struct dial_result *result)
{
    dial->step = step;
    return ready ? IO_OK : fail(result, REASON_OVERLOADED, "out of memory");
}

static void on_deadline(struct task *task)
{
    struct dial *dial = CONTAINER_OF(task, struct dial, deadline);
    dial->timed_out = true;
    task_wake(dial->owner);
}

static bool parent_resolves(const struct dial *dial)
{
    return dial->parent && dial->parent->dns != PARENT_DNS_LOCAL;
}

static bool lookup_is_optional(const struct dial *dial)
{
    return dial->parent && dial->parent->dns == PARENT_DNS_PARENT;
}

static bool start_resolving(struct dial *dial)
{
    const struct dial_order *order = &dial->order;
    dial->route = routes_find(&dial->dialler->routes, &order->destination);
    dial->far_end = (struct far_end){.destination = order->destination,
                                     .chosen_by_operator = dial->route.chosen_by_operator,
                                     .forwarded = order->forwarded};
    task_wake_after(&dial->deadline,
                    lookup_is_optional(dial) ? OPTIONAL_LOOKUP_MS : DIAL_DEADLINE_MS);
    dial->lookup =
        lookup_start(dial->dialler->resolver, &dial->route.host, order->asker, dial->owner);
    return dial->lookup != NULL;
}

struct dial *dial_start(const struct dialler *dialler, const struct dial_order *order,
                        struct task *owner)
{
    struct dial *dial = malloc(sizeof *dial);
    if (!dial)
        return NULL;
    *dial = (struct dial){
        .dialler = dialler,
        .parent = dialler->parent.address.port ? &dialler->parent : NULL,
        .order = *order,
        .owner = owner,
        .answer = BUFFER_UP_TO(PARENT_ANSWER_MAX + STREAM_READ_MAX),
    };
    task_init(&dial->deadline, owner->loop, on_deadline);
    if (!start_resolving(dial))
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
    buffer_release(&self->answer);
    free(self);
    *dial = NULL;
}

bool dial_order_accepts(const struct dial_order *order, const struct far_end *far_end)
{
    if (!destination_equal(&order->destination, &far_end->destination) ||
        order->forwarded != far_end->forwarded)
        return false;
    if (far_end->chosen_by_operator)
        return true;
    return far_end->unresolved
               ? order->permit.allow_private || !parent_name_is_private(&order->destination.host)
               : address_is_permitted(&order->permit, &far_end->address);
}

bool dialler_can_forward(const struct dialler *dialler, const struct dial_order *order)
{
    const struct parent *parent = &dialler->parent;
    const struct destination *destination = &order->destination;
    if (!parent->address.port || parent->dns == PARENT_DNS_LOCAL ||
        destination->scheme != SCHEME_HTTP)
        return false;
    /* The parent would put the URL's host in the Host field (RFC 9112 section 3.2.2). */
    struct route route = routes_find(&dialler->routes, destination);
    if (route.chosen_by_operator || route.port != destination->port)
        return false;
    /* Its error pages reach the agent and may quote the request, so a login must be maskable. */
    const struct secret *login = NULL;
    return !parent_find_login(parent, order->policy, &login) &&
           (!login || shape_is_guardable(login));
}

static struct resolution keep_permitted(const struct dial *dial, const struct resolution *found)
{
    struct resolution kept = {0};
    struct far_end far_end = dial->far_end;
    for (size_t i = 0; i < found->count; i++) {
        far_end.address = found->addresses[i];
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

static enum io turn_to_parent(struct dial *dial, struct dial_result *result)
{
    dial->timed_out = false;
    task_cancel(&dial->deadline);
    task_wake_after(&dial->deadline, DIAL_DEADLINE_MS);
    lookup_free(&dial->lookup);
    /* As its own asker, so that an agent's look-ups that hang cannot hold this one up. */
    dial->lookup = lookup_start(dial->dialler->resolver, &dial->parent->address.host, dial->parent,
                                dial->owner);
    return proceed(dial, STEP_RESOLVE_PARENT, dial->lookup, result);
}

/* The parent may choose any of the name's addresses, so the most closed one stands for all. */
static enum io judge_for_parent(struct dial *dial, const struct resolution *found,
                                struct dial_result *result)
{
    /* Else whoever can slow or break a look-up would pass the guard. */
    if (!found->count && !found->no_such_name && !lookup_is_optional(dial))
        return fail(result, REASON_ORIGIN_UNREACHABLE,
                    "the name's look-up failed, so its address cannot be judged; with no outside "
                    "DNS, serve needs --parent-dns parent");
    const struct resolution permitted = keep_permitted(dial, found);
    if (permitted.problem)
        return fail(result, REASON_ADDRESS_NOT_ALLOWED, permitted.problem);
    struct far_end *far_end = &dial->far_end;
    far_end->unresolved = !found->count;
    for (size_t i = 0; i < found->count; i++) {
        if (!i || address_classify(&found->addresses[i]) > address_classify(&far_end->address))
            far_end->address = found->addresses[i];
    }
    if (!dial_order_accepts(&dial->order, far_end))
        return fail(result, REASON_ADDRESS_NOT_ALLOWED, "the name is one of a private network");
    return turn_to_parent(dial, result);
}

/* A parent is given one address only, and more of them can reach IPv4. */
static struct ip choose_one(const struct resolution *addresses)
{
    for (size_t i = 0; i < addresses->count; i++) {
        if (ip_is_v4(&addresses->addresses[i]))
            return addresses->addresses[i];
    }
    return addresses->addresses[0];
}

static enum io start_connecting(struct dial *dial, const struct resolution *addresses,
                                uint16_t port, struct dial_result *result)
{
    dial->connector = connector_start(addresses, port, dial->order.sockets, dial->owner);
    lookup_free(&dial->lookup);
    return proceed(dial, STEP_CONNECT, dial->connector, result);
}

static enum io resolve(struct dial *dial, struct dial_result *result)
{
    const struct resolution *found = lookup_result(dial->lookup);
    if (!found && !dial->timed_out)
        return IO_WAIT;
    /* An IP literal never goes unjudged. */
    if (parent_resolves(dial) && (!dial->route.host.is_ip || (found && found->count)))
        return judge_for_parent(dial, found ? found : &(struct resolution){0}, result);
    if (!found)
        return fail(result, REASON_ORIGIN_TIMEOUT, "no answer to the name's look-up");
    if (!found->count)
        return fail(result, REASON_ORIGIN_UNREACHABLE, found->problem);
    const struct resolution permitted = keep_permitted(dial, found);
    if (!permitted.count)
        return fail(result, REASON_ADDRESS_NOT_ALLOWED, permitted.problem);
    if (!dial->parent)
        return start_connecting(dial, &permitted, dial->route.port, result);

    dial->far_end.address = choose_one(&permitted);
    dial->route.host.is_ip = true;
    ip_format(&dial->far_end.address, dial->route.host.name);
    return turn_to_parent(dial, result);
}

/* The operator chose the parent, so the address guard does not judge it. */
static enum io resolve_parent(struct dial *dial, struct dial_result *result)
{
    const struct resolution *found = lookup_result(dial->lookup);
    if (!found)
        return IO_WAIT;
    if (!found->count)
        return fail(result, REASON_ORIGIN_UNREACHABLE, "the parent proxy's name does not resolve");
    uint16_t port = dial->parent->address.port;
    for (size_t i = 0; i < found->count; i++) {
        if (routes_lead_back(&dial->dialler->routes, &(struct endpoint){found->addresses[i], port}))
            return fail(result, REASON_ADDRESS_NOT_ALLOWED,
                        "the parent proxy is this proxy itself");
    }
    return start_connecting(dial, found, port, result);
}

/* `early` is what the origin has said already. */
static enum io meet_origin(struct dial *dial, struct slice early, struct dial_result *result)
{
    const struct dial_order *order = &dial->order;
    if (order->destination.scheme != SCHEME_HTTPS || order->protocol == DIAL_RAW)
        return proceed(dial, STEP_DONE, stream_unread(dial->stream, early), result);
    SSL *ssl =
        trust_client(dial->dialler->trust, &order->destination, order->protocol == DIAL_ANY_HTTP);
    if (ssl && dial->omits_session)
        (void)SSL_set_session(ssl, NULL);
    if (ssl && dial->omits_alpn)
        (void)SSL_set_alpn_protos(ssl, NULL, 0);
    dial->offered_session = ssl && SSL_get_session(ssl);
    return proceed(dial, STEP_VERIFY, stream_start_tls(dial->stream, ssl, early), result);
}

static enum io ask_for_tunnel(struct dial *dial, struct dial_result *result)
{
    if (dial->order.forwarded)
        return proceed(dial, STEP_DONE, true, result);
    const struct secret *login = NULL;
    const char *problem = parent_find_login(dial->parent, dial->order.policy, &login);
    if (problem)
        return fail(result, REASON_PARENT_REFUSED, problem);
    parent_append_connect(stream_output(dial->stream), &dial->route.host, dial->route.port, login);
    return proceed(dial, STEP_AWAIT_TUNNEL, true, result);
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
                    dial->parent && !ours ? "the parent proxy cannot be reached"
                                          : strerrordesc_np(connected.last_errno));
    }

    connector_free(&dial->connector);
    dial->stream = stream_new(connected.fd, dial->owner);
    if (!dial->stream)
        return fail(result, REASON_OVERLOADED, "out of memory");
    if (!dial->parent) {
        dial->far_end.address = connected.peer;
        return meet_origin(dial, SLICE(""), result);
    }
    if (dial->parent->address.scheme == SCHEME_HTTP)
        return ask_for_tunnel(dial, result);
    SSL *ssl = trust_client(dial->dialler->trust, &dial->parent->address, false);
    return proceed(dial, STEP_VERIFY_PARENT, stream_start_tls(dial->stream, ssl, SLICE("")),
                   result);
}

static enum io verify_parent(struct dial *dial, struct dial_result *result)
{
    enum io state = stream_handshake(dial->stream);
    if (state == IO_FAILED)
        return fail(result, REASON_ORIGIN_TLS,
                    "the parent proxy has no trusted certificate for its name, or speaks no TLS");
    return state == IO_OK ? ask_for_tunnel(dial, result) : state;
}

static enum io await_tunnel(struct dial *dial, struct dial_result *result)
{
    enum io state = stream_read(dial->stream, &dial->answer);
    if (state == IO_WAIT)
        return IO_WAIT;
    if (state != IO_OK)
        return fail(result, REASON_PARENT_REFUSED, "the parent proxy closed without an answer");
    struct parent_answer answer;
    state = parent_read_answer(buffer_view(&dial->answer), &answer);
    if (state == IO_FAILED)
        return fail(result, REASON_ORIGIN_PROTOCOL, "the parent proxy's answer is not HTTP");
    if (state != IO_OK)
        return state;
    if (answer.status < 300)
        return meet_origin(dial, answer.rest, result);
    enum reason reason;
    const char *problem = parent_explain(dial->parent, answer.status, &reason);
    return fail(result, reason, problem);
}

/*
 * Some servers end a handshake over a session that they cannot resume, or over ALPN. Neither has a
 * part in verifying the origin, so we dial once more without the one that is to blame.
 */
static enum io redial_or_fail(struct dial *dial, struct dial_result *result)
{
    if (!dial->omits_alpn && stream_alpn_was_refused(dial->stream))
        dial->omits_alpn = true;
    else if (!dial->omits_session && dial->offered_session)
        dial->omits_session = true;
    else
        return fail(result, REASON_ORIGIN_TLS, stream_problem(dial->stream));
    stream_free(&dial->stream);
    buffer_release(&dial->answer);
    task_cancel(&dial->deadline);
    return proceed(dial, STEP_RESOLVE, start_resolving(dial), result);
}

static enum io verify(struct dial *dial, struct dial_result *result)
{
    enum io state = stream_handshake(dial->stream);
    if (state == IO_FAILED)
        return redial_or_fail(dial, result);
    return state == IO_OK ? proceed(dial, STEP_DONE, true, result) : state;
}

enum io dial_poll(struct dial *dial, struct dial_result *result)
{
    static enum io (*const steps[])(struct dial *, struct dial_result *) = {
        [STEP_RESOLVE] = resolve,           [STEP_RESOLVE_PARENT] = resolve_parent,
        [STEP_CONNECT] = await_connection,  [STEP_VERIFY_PARENT] = verify_parent,
        [STEP_AWAIT_TUNNEL] = await_tunnel, [STEP_VERIFY] = verify,
    };
    if (dial->timed_out && dial->step != STEP_RESOLVE)
        return fail(result, REASON_ORIGIN_TIMEOUT,
                    dial->parent ? "no connection through the parent proxy in time"
                                 : "no connection in time");
    while (dial->step != STEP_DONE) {
        enum io state = steps[dial->step](dial, result);
        if (state != IO_OK)
            return state;
    }
    *result = (struct dial_result){.stream = dial->stream, .far_end = dial->far_end};
    dial->stream = NULL;
    return IO_OK;
}
