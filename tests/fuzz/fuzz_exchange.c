/*
 * A client's connection and all its exchanges, played from both sides. No secret may reach the
 * client or the log, nor any origin but its own, and no request may leave before its record.
 *
 * All between the sockets is real, with keyd on threads of this process. The dialler is not: it
 * hands out socket pairs, with no TLS, so no input can reach a network. An input is a script of
 * steps, each of `@@`, a letter and bytes:
 *
 *     c  the client sends them            C  and then ends its direction
 *     o  the latest origin sends them     O  and then closes
 *     e  the latest origin sends them, and then all that it has heard
 */
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "proxy/audit/record.h"
#include "proxy/exchange/account.h"
#include "proxy/keyd/channels.h"
#include "proxy/net/trust.h"
#include "proxy/server/connection.h"
#include "proxy/server/server.h"
#include "proxy/server/worker.h"
#include "tests/fuzz/support/bait.h"
#include "tests/fuzz/support/overhear.h"
#include "tests/fuzz/support/scratch_home.h"

enum {
    PEERS_MAX = 16,
    STEPS_MAX = 64,
    DESCRIPTORS = 1024,
    HEARD_MAX = 1024 * 1024,
    RECEIVE_SIZE = 16 * 1024,
};

/* The value of a secret with a kind never travels. */
static const struct scratch_secret secrets[] = {
    {"key", .hosts = "api.test http://api.test"},
    {"slots", .hosts = "slots.test/v1/** http://slots.test/v1/**",
     .slots = "header:X-Key query:key path:/v1/bot{}/** form:key json:/key ws:/key"},
    {"limited", .hosts = "limited.test", .actions = "push:agent/* query:* tool:read model:small"},
    {"hook", "hmac", .hosts = "hook.test", .slots = "header:X-Signature"},
    {"cloud", "aws", .hosts = "*.amazonaws.com", .options = "service=s3 service=sts"},
};
static struct bait baits[COUNT_OF(secrets)];

/* Our end of a connection. */
struct peer {
    int fd;
    struct buffer received;
    struct host host; /* empty for the client */
};

static struct worker_setup setup;
static struct loop *loop;
static struct peer peers[PEERS_MAX]; /* the client first */
static size_t peer_count;
static size_t records_begun, records_ended;

/* Returns the proxy's end. */
static int add_peer(const struct host *host)
{
    int ends[2];
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
    peers[peer_count++] = (struct peer){ends[0], BUFFER_UP_TO(HEARD_MAX + RECEIVE_SIZE), *host};
    return ends[1];
}

static void check_record(const struct audit_request *request)
{
    SCOPED(buffer_release) struct buffer body = AUDIT_BODY_BUFFER;
    audit_record_request(&body, request);
    for (size_t i = 0; i < COUNT_OF(secrets); i++)
        REQUIRE(!bait_is_in(&baits[i], buffer_view(&body)));
}

/* The linker chooses these names. NOLINTBEGIN(bugprone-reserved-identifier) */
__typeof__(worker_start) __wrap_worker_start, __real_worker_start;
__typeof__(dial_start) __wrap_dial_start;
__typeof__(dial_poll) __wrap_dial_poll;
__typeof__(dial_free) __wrap_dial_free;
__typeof__(audit_begin) __wrap_audit_begin;
__typeof__(audit_end) __wrap_audit_end;
__typeof__(audit_unsent) __wrap_audit_unsent;

/* The server's own worker stays idle, and this thread works with what that was given. */
struct worker *__wrap_worker_start(const struct worker_setup *given, struct error *error)
{
    setup = *given;
    return __real_worker_start(given, error);
}

struct dial {
    struct destination destination;
    struct task *owner;
};

struct dial *__wrap_dial_start(const struct dialler *dialler, const struct dial_order *order,
                               struct task *owner)
{
    (void)dialler;
    struct dial *dial = malloc(sizeof *dial);
    REQUIRE(dial && records_begun > records_ended);
    *dial = (struct dial){order->destination, owner};
    task_wake(owner);
    return dial;
}

enum io __wrap_dial_poll(struct dial *dial, struct dial_result *result)
{
    *result = (struct dial_result){.reason = REASON_ORIGIN_UNREACHABLE, .problem = "too many"};
    if (peer_count == PEERS_MAX)
        return IO_FAILED;
    *result = (struct dial_result){
        .stream = stream_new(add_peer(&dial->destination.host), dial->owner),
        .far_end = {.destination = dial->destination, .chosen_by_operator = true},
    };
    return IO_OK;
}

void __wrap_dial_free(struct dial **dial)
{
    free(*dial);
    *dial = NULL;
}

bool __wrap_audit_begin(struct audit_writer *writer, const struct audit_request *request)
{
    (void)writer;
    check_record(request);
    records_begun++;
    return true;
}

void __wrap_audit_end(struct audit_writer *writer, const struct audit_request *request)
{
    (void)writer;
    check_record(request);
    records_ended++;
}

void __wrap_audit_unsent(struct audit_writer *writer, const struct audit_request *request)
{
    (void)writer;
    check_record(request);
}
/* NOLINTEND(bugprone-reserved-identifier) */

static void fill_home(void)
{
    struct error error;
    struct scratch_secret wanted[COUNT_OF(secrets)];
    FUZZ_TEXT(pair);
    for (size_t i = 0; i < COUNT_OF(secrets); i++) {
        baits[i] = bait_make(secrets[i].name);
        wanted[i] = secrets[i];
        if (!slice_equal(slice_of(secrets[i].kind), SLICE("aws")))
            continue;
        buffer_printf(&pair, "{\"AccessKeyId\":\"%.20s\",\"SecretAccessKey\":\"%s\"}",
                      bait_make("id").text, baits[i].text);
        wanted[i].value = buffer_string(&pair);
    }
    struct store_txn *txn = store_begin(home_store(scratch_home()), STORE_WRITE, &error);
    REQUIRE(txn);
    scratch_add_secrets(txn, wanted, COUNT_OF(wanted));
    scratch_allow(txn, "other.test", false);
    scratch_allow(txn, "masked.test", true);
    REQUIRE(store_commit(&txn, &error));
}

/* No traffic may make the worker break keyd's protocol. */
static void reject(enum keyd_client client, const char *reason)
{
    (void)client;
    fuzz_fail(__FILE__, __LINE__, reason);
}

static struct ipc_peer *start_keyd(void)
{
    static struct keyd keyd;
    struct error error;
    int own[IPC_CHANNELS];
    int keyds[IPC_CHANNELS];
    for (size_t i = 0; i < IPC_CHANNELS; i++) {
        int ends[2];
        REQUIRE(ipc_open(ends));
        own[i] = ends[0];
        keyds[i] = ends[1];
    }
    const struct keyd_setup keyd_setup = {scratch_home(), .reject = reject};
    SUCCEED(keyd_start(&keyd, &keyd_setup, &error), &error);
    SUCCEED(channels_attach(&keyd, KEYD_WORKER, keyds, &error), &error);
    struct ipc_peer *peer = ipc_peer_new(own, &error);
    SUCCEED(peer, &error);
    return peer;
}

static void resolve_nothing(void *context, const struct host *host, struct resolution *result)
{
    (void)context, (void)host;
    result->problem = "no name is looked up";
}

static void start_server(void)
{
    static struct server_options options = {.workers = 1, .silence_ms = 60 * 1000};
    static struct server_backend backend = {.descriptors = DESCRIPTORS};
    static struct server *volatile server;
    struct error error;
    fill_home();
    backend.peer = start_keyd();
    const struct audit_backend log = ipc_audit_backend(backend.peer);
    backend.audit = audit_writer_new(&log, &error);
    backend.trust = trust_new(&error);
    backend.resolver = resolver_new(resolve_nothing, NULL);
    REQUIRE(backend.audit && backend.trust && backend.resolver);
    server = server_start(&backend, &options, &error);
    loop = loop_new();
    REQUIRE(server && loop);
}

static bool receive(struct peer *peer)
{
    if (peer->fd < 0 || buffer_length(&peer->received) >= HEARD_MAX)
        return false;
    char bytes[RECEIVE_SIZE];
    ssize_t size = recv(peer->fd, bytes, sizeof bytes, 0);
    buffer_append(&peer->received, (struct slice){bytes, size > 0 ? (size_t)size : 0});
    return size > 0;
}

/* Lets the proxy work until it waits for a peer, or for time to pass. */
static void settle(void)
{
    for (bool any = true; any;) {
        event_base_loop(loop_base(loop), EVLOOP_NONBLOCK);
        any = false;
        for (size_t i = 0; i < peer_count; i++)
            any |= receive(&peers[i]);
    }
}

static void say(const struct peer *peer, struct slice bytes)
{
    if (peer->fd >= 0 && bytes.length)
        (void)send(peer->fd, bytes.data, bytes.length, MSG_NOSIGNAL);
}

static void hang_up(struct peer *peer)
{
    if (peer->fd >= 0)
        close(peer->fd);
    peer->fd = -1;
}

static void take_step(char letter, struct slice bytes)
{
    bool is_clients = letter == 'c' || letter == 'C';
    if (!is_clients && peer_count == 1)
        return;
    struct peer *peer = &peers[is_clients ? 0 : peer_count - 1];
    say(peer, bytes);
    if (letter == 'e')
        say(peer, buffer_view(&peer->received));
    if (letter == 'C')
        shutdown(peer->fd, SHUT_WR);
    if (letter == 'O')
        hang_up(peer);
    settle();
}

static bool is_meant_for(const struct scratch_secret *secret, const struct host *host)
{
    struct slice hosts = slice_of(secret->hosts);
    struct slice first = slice_cut(&hosts, ' ');
    return !secret->kind && slice_equal(slice_cut(&first, '/'), slice_of(host->name));
}

static void judge(const struct peer *peer)
{
    FUZZ_TEXT(heard);
    overhear(peer == peers ? HTTP_CLIENT : HTTP_ORIGIN, buffer_view(&peer->received), &heard);
    for (size_t i = 0; i < COUNT_OF(secrets); i++) {
        if (is_meant_for(&secrets[i], &peer->host) || !bait_is_in(&baits[i], buffer_view(&heard)))
            continue;
        fuzz_fail(__FILE__, __LINE__,
                  peer == peers ? "no secret reaches the client"
                                : "no secret reaches a wrong origin");
    }
}

static void do_nothing(struct task *task)
{
    (void)task;
}

static void play(struct slice script)
{
    static const struct listener_plan plan = {.kind = LISTENER_PROXY, .agent = "bot"};
    if (!loop)
        start_server();
    struct task owner;
    struct subscription policy = {0};
    task_init(&owner, loop, do_nothing);
    subscription_start(&policy, setup.feed, &owner);
    /* The audit writer enters its file in the store, some time after the start. */
    while (subscription_demand(&policy) > policy.stamp) {
        event_base_loop(loop_base(loop), EVLOOP_ONCE);
        subscription_refresh(&policy);
    }
    struct conn_list conn_list = {.owner = &owner,
                                  .exchange_list =
                                      exchange_list_new(loop, setup.services, &policy.view),
                                  .interceptor = setup.interceptor,
                                  .policy = &policy,
                                  .preauth_max = 1};
    conn_list_init(&conn_list);
    const struct agent_record *agent =
        agent_record_of(snapshot_agent(policy.view.snapshot, SLICE("bot")));
    struct account *account = account_open(setup.services->accounts, agent->record.uid);
    conn_list_add(&conn_list, &(struct accepted_socket){.fd = add_peer(&(struct host){.name = ""}),
                                                        .plan = &plan});

    for (int i = 0; i < STEPS_MAX && script.length; i++) {
        struct slice step = slice_take(script, slice_find(script, SLICE("@@")));
        script = slice_drop(script, step.length + 2);
        if (step.length)
            take_step(step.data[0], slice_drop(step, 1));
    }

    exchange_list_free(&conn_list.exchange_list);
    conn_list_clear(&conn_list);
    subscription_end(&policy);
    task_cancel(&owner);
    REQUIRE(records_begun == records_ended && account_memory(account)->used == 0);
    account_close(&account);
    while (peer_count) {
        struct peer *peer = &peers[--peer_count];
        judge(peer);
        hang_up(peer);
        buffer_release(&peer->received);
    }
}

const struct fuzz_parser fuzz_parsers[] = {{'x', play}, {0}};
