/* `run`: a command in a sandbox, with a proxy of its own as the only way out. */
#include <pthread.h>
#include <stdlib.h>
#include <sys/wait.h>

#include "proxy/base/clock.h"
#include "proxy/base/text.h"
#include "proxy/cli/approval.h"
#include "proxy/cli/commands.h"
#include "proxy/cli/env.h"
#include "proxy/cli/origin_options.h"
#include "proxy/cli/run_fence.h"
#include "proxy/cli/run_receipt.h"
#include "proxy/cli/run_record.h"
#include "proxy/cli/run_visitor.h"
#include "proxy/policy/pattern.h"
#include "proxy/sandbox/inherit.h"
#include "proxy/server/confine.h"
#include "proxy/server/dns.h"
#include "proxy/store/file.h"
#include "proxy/store/keyring.h"

enum {
    STATUS_SIGNAL_BASE = 128 /* as a shell reports a death by signal */
};

static const struct cli_option agent_option = {
    .name = "agent",
    .value = "NAME",
    .help = "Be this agent; by default one that ends with the command",
};
static const struct cli_option secret_option = {
    .name = "secret",
    .value = "NAME",
    .repeats = true,
    .help = "Grant this secret, and with it its destinations",
};
static const struct cli_option watch_option = {
    .name = "watch",
    .help = "Let it reach unlisted public hosts, for 'log suggest'",
};
static const struct cli_option allow_option = {
    .name = "allow",
    .value = "PATTERN",
    .repeats = true,
    .help = "Allow this destination too",
};
static const struct cli_option quiet_option = {
    .name = "quiet",
    .help = "Leave all but leaks and refusals off the receipt",
};

/* In the order in which the parts are made. run_release takes them down in reverse. */
struct run {
    struct call *call;
    struct sandbox_plan plan;
    struct server_options options;
    char trust_folder[PATH_MAX];
    int key_pin;
    struct sandbox *sandbox;
    int doors[DOOR_COUNT];
    struct home *home;
    struct visitor visitor;
    struct agent_record agent;
    struct receipt *receipt;
    struct server *server;
    struct environment environment;
    struct text_list arguments;
    struct run_record *record;
    int status; /* of the command, as from wait(2) */
};

static void run_release(struct run *run)
{
    text_list_clear(&run->arguments);
    environment_release(&run->environment);
    sandbox_close(&run->sandbox); /* early, so that nothing outlives its proxy */
    server_free(&run->server);
    bool started = run->record != NULL;
    run_record_end(&run->record, run->status);
    if (started)
        receipt_print(run->receipt, stderr);
    receipt_free(&run->receipt);
    agent_record_release(&run->agent);
    visitor_leave(&run->visitor);
    home_close(&run->home);
    for (size_t i = 0; i < DOOR_COUNT; i++)
        file_close(&run->doors[i]);
    file_close(&run->key_pin);
    free(run->options.redirects);
    veil_release(&run->plan.veil);
}

static bool read_values(struct call *call, const struct cli_option *option, struct text_list *list)
{
    const char *value = NULL;
    for (size_t i = 0; (value = call_value_at(call, option, i)); i++) {
        if (!text_list_add(list, value))
            return error_set(&call->error, "out of memory");
    }
    return true;
}

static bool read_visitor(struct call *call, struct visitor *visitor)
{
    visitor->watch = call_switch(call, &watch_option, false);
    if (call_has(call, &agent_option) &&
        (visitor->watch || call_has(call, &secret_option) || call_has(call, &allow_option)))
        return call_misuse(call,
                           "--agent brings its own secrets and rules: leave it out, or change "
                           "them with 'agent edit' and 'allow --agent'");
    if (!read_values(call, &secret_option, &visitor->secrets) ||
        !read_values(call, &allow_option, &visitor->patterns))
        return false;
    for (size_t i = 0; i < visitor->patterns.count; i++) {
        struct pattern pattern;
        if (!pattern_parse(slice_of(visitor->patterns.items[i]), PATTERN_ALLOW, &pattern,
                           &call->error))
            return call_blame(call, &allow_option);
    }
    return true;
}

/* A cover on the key's file alone would come off in a rotation. */
static bool pin_key(struct run *run, const struct home *home)
{
    if (!run->plan.isolated || veil_hides_folder_of(&run->plan.veil, home_key_path(home)))
        return true;
    run->key_pin = keyring_pin(home_keyring(home), &run->call->error);
    return run->key_pin >= 0;
}

/* The home is closed again before the sandbox forks, so that no child has the master key. */
static bool open_sandbox(struct run *run)
{
    struct call *call = run->call;
    SCOPED(home_close) struct home *home = call_open_home(call);
    if (!home || !env_write_trust(call, home, run->trust_folder) ||
        !fence_complete(call, home, run->trust_folder, &run->plan) || !pin_key(run, home))
        return false;
    home_close(&home);
    run->sandbox = sandbox_open(&run->plan, run->doors, &call->error);
    return run->sandbox != NULL;
}

static bool take_identity(struct run *run)
{
    struct call *call = run->call;
    run->home = call_open_home(call);
    if (!run->home)
        return false;
    visitors_sweep(call, run->home);
    const char *name = call_value(call, &agent_option);
    if (!name && !visitor_arrive(&run->visitor, call, run->home))
        return false;
    SCOPED(store_abort) struct store_txn *txn = call_begin_reading(call, run->home);
    if (!txn || !agent_record_get(txn, name ? name : run->visitor.name, &run->agent, &call->error))
        return false;
    if (record_is_expired(run->agent.expires_ms, clock_wall_ms()))
        return error_set(&call->error, "the agent %s has expired", run->agent.record.name);
    return true;
}

/* Only the command can reach a door, so whoever comes through one is its agent, with no key. */
static void plan_listeners(struct run *run)
{
    struct listener_plan *plans = run->options.listeners;
    if (!run->plan.isolated) {
        run->options.listener_count = endpoint_parse(SLICE("127.0.0.1:0"), &plans[0].address);
        return;
    }
    const int *doors = run->doors;
    const struct listener_plan inside[] = {
        {LISTENER_PROXY, .stream_fd = doors[DOOR_PROXY]},
        {LISTENER_TRANSPARENT, .stream_fd = doors[DOOR_HTTP],
         .stands_for = scheme_default_port(SCHEME_HTTP)},
        {LISTENER_TRANSPARENT, .stream_fd = doors[DOOR_HTTPS],
         .stands_for = scheme_default_port(SCHEME_HTTPS)},
        {LISTENER_DNS, .stream_fd = doors[DOOR_DNS_TCP], .datagram_fd = doors[DOOR_DNS_UDP]},
    };
    for (size_t i = 0; i < COUNT_OF(inside); i++) {
        plans[i] = inside[i];
        plans[i].is_bound = true;
        plans[i].agent = run->agent.record.name;
        run->options.listener_count += ip_parse(SLICE(DNS_ANSWER), &plans[i].answer);
    }
}

static bool start_proxy(struct run *run)
{
    plan_listeners(run);
    run->options.leaves_signals = true;
    const struct receipt_options receipt = {
        .agent = run->agent.record.name,
        .quiet = call_switch(run->call, &quiet_option, false),
    };
    run->receipt = receipt_new(&receipt, &run->call->error);
    if (!run->receipt)
        return false;
    run->options.observer = (struct audit_observer){receipt_note, run->receipt};
    run->server = server_start(run->home, &run->options, &run->call->error);
    return run->server && confine_process(&run->call->error);
}

static bool record_start(struct run *run, const struct snapshot *snapshot)
{
    const struct run_facts facts = {
        .home = run->home,
        .agent = run->agent.record.name,
        .detail = run->plan.isolated ? NULL : "not isolated",
        .arguments = &run->arguments,
        .snapshot = snapshot,
    };
    run->record = run_record_start(run->server, &facts, &run->call->error);
    return run->record != NULL;
}

static bool prepare_command(struct run *run)
{
    struct call *call = run->call;
    struct error *error = &call->error;
    bool needs_key = !run->plan.isolated && !run->agent.keyless;
    SCOPED(secret_free)
    struct secret *key =
        needs_key ? agent_record_open(&run->agent, home_master_key(run->home), error) : NULL;
    if (needs_key && !key)
        return false;
    const struct environment_plan plan = {
        .agent = run->agent.record.name,
        .key = key,
        .proxy = {"127.0.0.1", .is_ip = true},
        .port = run->options.listeners[0].address.port,
        .trust_folder = run->trust_folder,
    };
    const struct veil *veil = run->plan.isolated ? &run->plan.veil : NULL;
    SCOPED(snapshot_release) struct snapshot *snapshot = snapshot_load(run->home, error);
    return snapshot && environment_add_proxy(&run->environment, &plan, error) &&
           env_add_secrets(call, run->home, &run->agent, run->trust_folder, &run->environment) &&
           inherit_variables(&run->environment, snapshot, veil, error) &&
           inherit_arguments(&run->arguments, call->operands, snapshot, error) &&
           record_start(run, snapshot);
}

static void *serve(void *server)
{
    server_run(server);
    return NULL;
}

static bool attend(struct run *run, int *status)
{
    if (!run->plan.isolated)
        text_notice("warning: with --no-isolate, the command can bypass the proxy and read every "
                    "secret in the home");
    pthread_t thread;
    if (pthread_create(&thread, NULL, serve, run->server))
        return error_set(&run->call->error, "cannot start a thread");
    bool ended =
        sandbox_run(run->sandbox, &run->arguments, &run->environment, status, &run->call->error);
    if (ended)
        run->status = *status;
    server_stop(run->server);
    pthread_join(thread, NULL);
    return ended;
}

static bool run_to_end(struct call *call, int *status)
{
    SCOPED(run_release)
    struct run run = {.call = call, .key_pin = -1, .status = RUN_STATUS_UNKNOWN};
    for (size_t i = 0; i < DOOR_COUNT; i++)
        run.doors[i] = -1;
    return read_visitor(call, &run.visitor) && fence_read(call, &run.plan) &&
           origin_options_read(call, &run.options) && approval_options_read(call, &run.options) &&
           open_sandbox(&run) && take_identity(&run) && start_proxy(&run) &&
           prepare_command(&run) && attend(&run, status);
}

/* We end as the command did: a shell leaves a loop only for a child that died of its Ctrl-C. */
static bool run_run(struct call *call)
{
    int status = 0;
    if (!run_to_end(call, &status))
        return false;
    if (WIFSIGNALED(status))
        sandbox_suffer(WTERMSIG(status));
    call->error.text[0] = '\0';
    call->failure_status =
        WIFSIGNALED(status) ? STATUS_SIGNAL_BASE + WTERMSIG(status) : WEXITSTATUS(status);
    return call->failure_status == EXIT_STATUS_OK;
}

const struct command run_command = {
    .name = "run",
    .operands = "COMMAND...",
    .summary = "Run a command whose only way out is a proxy of its own",
    .details = "It needs no server and no root. The command gets placeholders, and cannot see\n"
               "the home, ~/.ssh or other well-known credentials. This fences the network: it is\n"
               "no file sandbox. The exit status is the command's.",
    .example = "coatcheck run --secret OPENAI_API_KEY -- python agent.py",
    .options = OPTIONS(&agent_option, &secret_option, &allow_option, &watch_option, &quiet_option,
                       &hide_option, &show_option, &publish_option, &no_isolate_option,
                       ORIGIN_OPTIONS, APPROVAL_OPTIONS),
    .run = run_run,
};
