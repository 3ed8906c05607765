#include "proxy/origin/dial.h"

#include <errno.h>
#include <openssl/ssl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "proxy/base/file.h"
#include "tokenizer/shape/shape.h"

enum {
    STAGGER_MS = 200,

    DIAL_DEADLINE_MS = 30 * 1000,
    /* Where only the parent can resolve outside names, a look-up may never be answered. */
    OPTIONAL_LOOKUP_MS = 2 * 1000,
};

#define LEADS_TO_CONSOLE "the name leads to coatcheck's console"

/* Opening a TCP connection to the first of several addresses that answers (RFC 8305). */

enum connect_state {
    UNTRIED,
    PENDING,
    CONNECTED,
    OVER
};

struct connect_attempt {
    struct connector *connector;
    struct endpoint endpoint;
    enum connect_state state;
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
    struct connect_attempt attempts[];
};

static struct connect_attempt *find_attempt(struct connector *connector, enum connect_state state)
{
    for (size_t i = 0; i < connector->count; i++) {
        if (connector->attempts[i].state == state)
            return &connector->attempts[i];
    }
    return NULL;
}

static struct connect_attempt *next_untried(struct connector *connector)
{
    bool v4 = connector->v4_is_next;
    connector->v4_is_next = !v4;
    for (size_t i = 0; i < connector->count; i++) {
        struct connect_attempt *attempt = &connector->attempts[i];
        if (attempt->state == UNTRIED && ip_is_v4(&attempt->endpoint.ip) == v4)
            return attempt;
    }
    return find_attempt(connector, UNTRIED);
}

static void fail_attempt(struct connect_attempt *attempt, int code)
{
    file_close(&attempt->fd);
    attempt->state = OVER;
    attempt->connector->last_errno = code;
    task_wake(&attempt->connector->stagger);
}

static void on_connect(evutil_socket_t fd, short events, void *context)
{
    (void)events;
    struct connect_attempt *attempt = context;
    int code = 0;
    socklen_t size = sizeof code;
    if (getsockopt(fd, SOL_SOCKET, SO_ERROR, &code, &size) != 0 || code) {
        fail_attempt(attempt, code ? code : errno);
        return;
    }
    attempt->state = CONNECTED;
    task_wake(attempt->connector->owner);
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
    struct connect_attempt *slow = find_attempt(connector, PENDING);
    event_del(&slow->event);
    close(slow->fd);
    slow->state = OVER;
}

static void try_next(struct task *task)
{
    struct connector *connector = CONTAINER_OF(task, struct connector, stagger);
    struct connect_attempt *attempt = next_untried(connector);
    if (!attempt || find_attempt(connector, CONNECTED)) {
        task_wake(connector->owner);
        return;
    }
    make_room(connector);
    struct sockaddr_storage address;
    socklen_t size = endpoint_to_socket(&attempt->endpoint, &address);
    attempt->state = PENDING;
    attempt->fd = socket(address.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    event_assign(&attempt->event, loop_base(task->loop), attempt->fd, EV_WRITE, on_connect,
                 attempt);
    if (attempt->fd >= 0 &&
        (connect(attempt->fd, (struct sockaddr *)&address, size) == 0 || errno == EINPROGRESS) &&
        event_add(&attempt->event, NULL) == 0)
        task_wake_after(task, STAGGER_MS);
    else
        fail_attempt(attempt, errno);
}

/*
 * Tries the families in turn, from that of the first address. Each socket that is open beside the
 * first is taken from `sockets`. NULL without memory.
 */
static struct connector *connector_start(const struct resolution *addresses, uint16_t port,
                                         struct budget *sockets, struct task *owner)
{
    struct connector *connector =
        calloc(1, sizeof *connector + addresses->count * sizeof *connector->attempts);
    if (!connector)
        return NULL;
    *connector = (struct connector){owner, .sockets = sockets, .count = addresses->count,
                                    .v4_is_next = ip_is_v4(&addresses->addresses[0])};
    for (size_t i = 0; i < addresses->count; i++) {
        connector->attempts[i].connector = connector;
        connector->attempts[i].endpoint = (struct endpoint){addresses->addresses[i], port};
    }
    task_init(&connector->stagger, owner->loop, try_next);
    task_wake(&connector->stagger);
    return connector;
}

static void connector_free(struct connector **connector)
{
    struct connector *self = *connector;
    if (!self)
        return;
    for (size_t i = 0; i < self->count; i++) {
        struct connect_attempt *attempt = &self->attempts[i];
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

/* The dial, step by step. */

/* In order. Without a parent, or without TLS, some are left out. */
enum dial_step {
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

    enum dial_step step;
    struct far_end far_end;
    struct resolver_query *lookup;
    struct connector *connector;
    struct stream *stream;
    struct buffer answer; /* the parent's */
    struct dial_result failure;

    bool offered_session;
    bool omits_session, omits_alpn; /* since a handshake with it has failed */
};

static enum io fail(struct dial *dial, enum reason reason, const char *problem)
{
    dial->failure = (struct dial_result){.reason = reason, .problem = problem};
    return IO_FAILED;
}

/* Moves on to `step`, if what it needs could be made. */
static enum io proceed(struct dial *dial, enum dial_step step, bool ready)
{
    dial->step = step;
    return ready ? IO_OK : fail(dial, REASON_OVERLOADED, "out of memory");
}

static void on_deadline(struct task *task)
{
    struct dial *dial = CONTAINER_OF(task, struct dial, deadline);
    dial->timed_out = true;
    task_wake(dial->owner);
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
        resolver_query(dial->dialler->resolver, &dial->route.host, order->asker, dial->owner);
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
    resolver_query_free(&self->lookup);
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

/* It judges the names alone while the address is unknown. */
bool dialler_finds_console(const struct dialler *dialler, const struct far_end *far_end)
{
    const struct routes *routes = &dialler->routes;
    const struct route route = routes_find(routes, &far_end->destination);
    return routes_name_console(routes, far_end->destination.host.name) ||
           routes_name_console(routes, route.host.name) ||
           (!far_end->unresolved &&
            routes_lead_to_console(routes, &(struct endpoint){far_end->address, route.port}));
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
    return !parent_find_login(parent, *order->policy, &login) &&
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
        else if (routes_lead_to_console(&dial->dialler->routes, &endpoint))
            kept.problem = LEADS_TO_CONSOLE;
        else
            kept.addresses[kept.count++] = far_end.address;
    }
    return kept;
}

static enum io look_up_parent(struct dial *dial)
{
    dial->timed_out = false;
    task_cancel(&dial->deadline);
    task_wake_after(&dial->deadline, DIAL_DEADLINE_MS);
    resolver_query_free(&dial->lookup);
    /* As its own asker, so that an agent's look-ups that hang cannot hold this one up. */
    dial->lookup = resolver_query(dial->dialler->resolver, &dial->parent->address.host,
                                  dial->parent, dial->owner);
    return proceed(dial, STEP_RESOLVE_PARENT, dial->lookup);
}

/*
 * The parent may choose any of the name's addresses, so all must be permitted, and the connection
 * is recorded as leading to the most private of them.
 */
static enum io check_for_parent(struct dial *dial, const struct resolution *found)
{
    /*
     * If a failed look-up counted as "no such name", whoever can slow or break a look-up could have
     * the parent connect to an address that the guard never saw.
     */
    if (!found->count && !found->no_such_name && !lookup_is_optional(dial))
        return fail(dial, REASON_ORIGIN_UNREACHABLE,
                    "the name's look-up failed, so its address cannot be judged; with no outside "
                    "DNS, serve needs --parent-dns parent");
    const struct resolution permitted = keep_permitted(dial, found);
    if (permitted.problem)
        return fail(dial, REASON_ADDRESS_NOT_ALLOWED, permitted.problem);
    struct far_end *far_end = &dial->far_end;
    far_end->unresolved = !found->count;
    for (size_t i = 0; i < found->count; i++) {
        if (!i || address_classify(&found->addresses[i]) > address_classify(&far_end->address))
            far_end->address = found->addresses[i];
    }
    if (!dial_order_accepts(&dial->order, far_end))
        return fail(dial, REASON_ADDRESS_NOT_ALLOWED, "the name is one of a private network");
    return look_up_parent(dial);
}

static enum io start_connecting(struct dial *dial, const struct resolution *addresses,
                                uint16_t port)
{
    dial->connector = connector_start(addresses, port, dial->order.sockets, dial->owner);
    resolver_query_free(&dial->lookup);
    return proceed(dial, STEP_CONNECT, dial->connector);
}

static enum io resolve(struct dial *dial)
{
    const struct far_end named = {dial->order.destination, .unresolved = true};
    if (dialler_finds_console(dial->dialler, &named))
        return fail(dial, REASON_ADDRESS_NOT_ALLOWED, "the name is that of coatcheck's console");
    const struct resolution *found = resolver_result(dial->lookup);
    if (!found && !dial->timed_out)
        return IO_WAIT;
    /* An IP literal is always checked here, even where the parent resolves names. */
    if (dial->parent && dial->parent->dns != PARENT_DNS_LOCAL &&
        (!dial->route.host.is_ip || (found && found->count)))
        return check_for_parent(dial, found ? found : &(struct resolution){0});
    if (!found)
        return fail(dial, REASON_ORIGIN_TIMEOUT, "no answer to the name's look-up");
    if (!found->count)
        return fail(dial, REASON_ORIGIN_UNREACHABLE, found->problem);
    const struct resolution permitted = keep_permitted(dial, found);
    if (!permitted.count)
        return fail(dial, REASON_ADDRESS_NOT_ALLOWED, permitted.problem);
    if (!dial->parent)
        return start_connecting(dial, &permitted, dial->route.port);

    /* A parent is given one address only, and more of them can reach IPv4. */
    size_t first_v4 = 0;
    while (first_v4 < permitted.count && !ip_is_v4(&permitted.addresses[first_v4]))
        first_v4++;
    dial->far_end.address = permitted.addresses[first_v4 < permitted.count ? first_v4 : 0];
    dial->route.host.is_ip = true;
    ip_format(&dial->far_end.address, dial->route.host.name);
    return look_up_parent(dial);
}

/* The operator chose the parent, so the address guard does not judge it. */
static enum io resolve_parent(struct dial *dial)
{
    const struct resolution *found = resolver_result(dial->lookup);
    if (!found)
        return IO_WAIT;
    if (!found->count)
        return fail(dial, REASON_ORIGIN_UNREACHABLE, "the parent proxy's name does not resolve");
    uint16_t port = dial->parent->address.port;
    for (size_t i = 0; i < found->count; i++) {
        if (routes_lead_back(&dial->dialler->routes, &(struct endpoint){found->addresses[i], port}))
            return fail(dial, REASON_ADDRESS_NOT_ALLOWED, "the parent proxy is this proxy itself");
    }
    return start_connecting(dial, found, port);
}

/* `early` is what the origin has said already. */
static enum io start_origin_tls(struct dial *dial, struct slice early)
{
    const struct dial_order *order = &dial->order;
    if (order->destination.scheme != SCHEME_HTTPS || order->protocol == DIAL_RAW)
        return proceed(dial, STEP_DONE, stream_unread(dial->stream, early));
    SSL *ssl =
        trust_client(dial->dialler->trust, &order->destination, order->protocol == DIAL_ANY_HTTP);
    if (ssl && dial->omits_session)
        (void)SSL_set_session(ssl, NULL);
    if (ssl && dial->omits_alpn)
        (void)SSL_set_alpn_protos(ssl, NULL, 0);
    dial->offered_session = ssl && SSL_get_session(ssl);
    return proceed(dial, STEP_VERIFY, stream_start_tls(dial->stream, ssl, early));
}

static enum io ask_for_tunnel(struct dial *dial)
{
    if (dial->order.forwarded)
        return proceed(dial, STEP_DONE, true);
    const struct secret *login = NULL;
    const char *problem = parent_find_login(dial->parent, *dial->order.policy, &login);
    if (problem)
        return fail(dial, REASON_PARENT_REFUSED, problem);
    parent_append_connect(stream_output(dial->stream), &dial->route.host, dial->route.port, login);
    return proceed(dial, STEP_AWAIT_TUNNEL, true);
}

static enum io await_connection(struct dial *dial)
{
    struct connector *connector = dial->connector;
    struct connect_attempt *winner = find_attempt(connector, CONNECTED);
    if (!winner && (find_attempt(connector, UNTRIED) || find_attempt(connector, PENDING)))
        return IO_WAIT;
    if (!winner) {
        bool ours = connector->last_errno == EMFILE || connector->last_errno == ENFILE;
        return fail(dial, ours ? REASON_OVERLOADED : REASON_ORIGIN_UNREACHABLE,
                    dial->parent && !ours ? "the parent proxy cannot be reached"
                                          : strerrordesc_np(connector->last_errno));
    }

    winner->state = OVER; /* The stream takes its socket. */
    dial->stream = stream_new(winner->fd, dial->owner);
    if (!dial->parent)
        dial->far_end.address = winner->endpoint.ip;
    connector_free(&dial->connector);
    if (!dial->stream)
        return fail(dial, REASON_OVERLOADED, "out of memory");
    if (!dial->parent)
        return start_origin_tls(dial, SLICE(""));
    if (dial->parent->address.scheme == SCHEME_HTTP)
        return ask_for_tunnel(dial);
    SSL *ssl = trust_client(dial->dialler->trust, &dial->parent->address, false);
    return proceed(dial, STEP_VERIFY_PARENT, stream_start_tls(dial->stream, ssl, SLICE("")));
}

static enum io verify_parent(struct dial *dial)
{
    enum io state = stream_handshake(dial->stream);
    if (state == IO_FAILED)
        return fail(dial, REASON_ORIGIN_TLS,
                    "the parent proxy has no trusted certificate for its name, or speaks no TLS");
    return state == IO_OK ? ask_for_tunnel(dial) : state;
}

static enum io await_tunnel(struct dial *dial)
{
    enum io state = stream_read(dial->stream, &dial->answer);
    if (state == IO_WAIT)
        return IO_WAIT;
    if (state != IO_OK)
        return fail(dial, REASON_PARENT_REFUSED, "the parent proxy closed without an answer");
    struct parent_answer answer;
    state = parent_read_answer(buffer_view(&dial->answer), &answer);
    if (state == IO_FAILED)
        return fail(dial, REASON_ORIGIN_PROTOCOL, "the parent proxy's answer is not HTTP");
    if (state != IO_OK)
        return state;
    if (answer.status < 300)
        return start_origin_tls(dial, answer.rest);
    enum reason reason;
    const char *problem = parent_explain(dial->parent, answer.status, &reason);
    return fail(dial, reason, problem);
}

static enum io verify(struct dial *dial)
{
    enum io state = stream_handshake(dial->stream);
    if (state != IO_FAILED)
        return state == IO_OK ? proceed(dial, STEP_DONE, true) : state;
    /*
     * Some servers end a handshake over a session that they cannot resume, or over ALPN. Neither
     * has a part in verifying the origin, so we dial once more without the one that is to blame.
     */
    if (!dial->omits_alpn && stream_alpn_was_refused(dial->stream))
        dial->omits_alpn = true;
    else if (!dial->omits_session && dial->offered_session)
        dial->omits_session = true;
    else
        return fail(dial, REASON_ORIGIN_TLS, stream_problem(dial->stream));
    stream_free(&dial->stream);
    buffer_release(&dial->answer);
    task_cancel(&dial->deadline);
    return proceed(dial, STEP_RESOLVE, start_resolving(dial));
}

enum io dial_poll(struct dial *dial, struct dial_result *result)
{
    static enum io (*const steps[])(struct dial *) = {
        [STEP_RESOLVE] = resolve,           [STEP_RESOLVE_PARENT] = resolve_parent,
        [STEP_CONNECT] = await_connection,  [STEP_VERIFY_PARENT] = verify_parent,
        [STEP_AWAIT_TUNNEL] = await_tunnel, [STEP_VERIFY] = verify,
    };
    enum io state = IO_OK;
    if (dial->timed_out && dial->step != STEP_RESOLVE)
        state = fail(dial, REASON_ORIGIN_TIMEOUT,
                     dial->parent ? "no connection through the parent proxy in time"
                                  : "no connection in time");
    while (state == IO_OK && dial->step != STEP_DONE)
        state = steps[dial->step](dial);
    if (state == IO_OK && dialler_finds_console(dial->dialler, &dial->far_end))
        state = fail(dial, REASON_ADDRESS_NOT_ALLOWED, LEADS_TO_CONSOLE);
    *result = dial->failure;
    if (state == IO_OK) {
        *result = (struct dial_result){.stream = dial->stream, .far_end = dial->far_end};
        dial->stream = NULL;
    }
    return state;
}
