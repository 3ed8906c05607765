#include "proxy/run/run.h"

#include <errno.h>
#include <netinet/in.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "proxy/base/clock.h"
#include "proxy/base/file.h"
#include "proxy/base/text.h"
#include "proxy/environment/logins.h"
#include "proxy/ipc/confine.h"
#include "proxy/policy/model/record.h"
#include "proxy/policy/snapshot/snapshot.h"
#include "proxy/run/files.h"
#include "proxy/run/preset.h"
#include "proxy/run/proxy.h"
#include "proxy/sandbox/git_review.h"
#include "proxy/sandbox/inherit.h"
#include "proxy/sandbox/login_sync.h"
#include "proxy/sandbox/netns_helper.h"
#include "proxy/sandbox/paths.h"
#include "proxy/server/dns.h"
#include "proxy/store/load.h"
#include "proxy/store/rewrite.h"

/*
 * The proxy's listeners inside a sandbox. Only the command can reach them, so none asks for a key.
 */

enum {
    DNS_PORT = 53
};

struct listeners_ctx {
    struct server_options *options;
    int helper;
    const char *agent;
    const struct published_ports *published;
    bool on_loopback; /* which of the patterns this pass is for */
    uint16_t proxy_port;
};

static struct endpoint endpoint_of(const char *address, uint16_t port)
{
    struct endpoint endpoint = {.port = port};
    return ip_parse(slice_of(address), &endpoint.ip) ? endpoint : (struct endpoint){0};
}

static bool open_listener(const struct listeners_ctx *ctx, enum listener_kind kind,
                          struct endpoint address)
{
    struct server_options *options = ctx->options;
    errno = EMFILE;
    int fd = options->listener_count < SERVER_PLANS_MAX
                 ? netns_helper_listen(ctx->helper, &address, SOCK_STREAM)
                 : -1;
    if (fd < 0)
        return false;
    struct listener_plan *plan = &options->listeners[options->listener_count++];
    *plan = (struct listener_plan){
        .kind = kind,
        .is_bound = true,
        .is_sandboxed = true,
        .stream_fd = fd,
        .datagram_fd =
            kind == LISTENER_DNS ? netns_helper_listen(ctx->helper, &address, SOCK_DGRAM) : -1,
        .agent = ctx->agent,
        .stands_for = address.port,
        .answer = endpoint_of(DNS_ANSWER, 0).ip,
    };
    return kind != LISTENER_DNS || plan->datagram_fd >= 0;
}

/* Two rules may name one port, and a system may have no IPv6. */
static void open_port(const struct listeners_ctx *ctx, const char *address, uint16_t port,
                      const struct host *tunnel)
{
    const struct endpoint endpoint = endpoint_of(address, port);
    if (!(tunnel ? netns_helper_tunnel(ctx->helper, &endpoint, tunnel, ctx->proxy_port)
                 : open_listener(ctx, LISTENER_TRANSPARENT, endpoint)) &&
        errno == EMFILE && strcmp(address, DNS_ANSWER) != 0)
        text_notice("warning: the rules name too many ports to open the host's port %u", port);
}

static void open_loopback(const struct listeners_ctx *ctx, const struct host *host, uint16_t port,
                          bool tunnel)
{
    if (published_ports_have(ctx->published, port))
        return;
    open_port(ctx, host->is_ip ? host->name : "127.0.0.1", port, tunnel ? host : NULL);
    if (!host->is_ip)
        open_port(ctx, "::1", port, tunnel ? host : NULL);
}

/* A listener opens nothing by itself: the rules judge each request that comes to it. */
static void open_for_pattern(const struct listeners_ctx *ctx, const char *text, bool tunnel)
{
    struct pattern pattern;
    if (!pattern_parse(slice_of(text), PATTERN_ALLOW, &pattern, ERROR_IGNORED))
        return;
    struct ip ip;
    bool is_local = host_is_localhost(&pattern.host) ||
                    (ip_parse(slice_of(pattern.host.name), &ip) && ip_is_loopback(&ip));
    if (!is_local && !ctx->on_loopback && pattern.port && !tunnel && !pattern.host.is_ip)
        open_port(ctx, DNS_ANSWER, pattern.port, NULL);
    if (!is_local || !ctx->on_loopback)
        return;
    if (pattern.port)
        open_loopback(ctx, &pattern.host, pattern.port, tunnel);
    for (enum scheme scheme = SCHEME_HTTPS; !pattern.port && scheme <= SCHEME_HTTP; scheme++) {
        if (!pattern.has_scheme || pattern.scheme == scheme)
            open_loopback(ctx, &pattern.host, scheme_default_port(scheme), tunnel);
    }
}

static void open_for_rule(void *ctx, const struct rule_record *rule)
{
    if (rule->action == RULE_ALLOW)
        open_for_pattern(ctx, rule->pattern, rule->tunnel);
}

/*
 * Fills the options' listeners, of which the first is the proxy proper. The others are for clients
 * that go round it: a resolver, ports 80 and 443, and each port that a rule or a grant names. One
 * that it names on localhost leads to the host's, unless it is published.
 */
static bool open_inner_listeners(struct server_options *options, int helper,
                                 const struct snapshot *snapshot, const struct agent *agent,
                                 const struct published_ports *published, struct error *error)
{
    struct listeners_ctx ctx = {options, helper, agent_name(agent), .published = published};
    const uint16_t http = scheme_default_port(SCHEME_HTTP);
    const uint16_t https = scheme_default_port(SCHEME_HTTPS);
    if (!open_listener(&ctx, LISTENER_PROXY, endpoint_of("127.0.0.1", 0)) ||
        !open_listener(&ctx, LISTENER_DNS, endpoint_of("127.0.0.1", DNS_PORT)) ||
        !open_listener(&ctx, LISTENER_TRANSPARENT, endpoint_of(DNS_ANSWER, http)) ||
        !open_listener(&ctx, LISTENER_TRANSPARENT, endpoint_of(DNS_ANSWER, https)))
        return error_set_errno(error, "cannot listen in the sandbox's network namespace");
    struct sockaddr_in address = {0};
    (void)getsockname(options->listeners[0].stream_fd, (struct sockaddr *)&address,
                      &(socklen_t){sizeof address});
    ctx.proxy_port = ntohs(address.sin_port);
    const struct text_list *grants = &agent_record_of(agent)->secrets;
    for (int pass = 0; pass < 2; pass++) {
        /* Those on loopback come first, since a client has no other way to them. */
        ctx.on_loopback = pass == 0;
        for (size_t i = 0; i < grants->count; i++) {
            const struct secret_record *secret =
                snapshot_secret(snapshot, slice_of(grants->items[i]));
            for (size_t k = 0; k < secret->hosts.count; k++)
                open_for_pattern(&ctx, secret->hosts.items[k], false);
        }
        snapshot_each_rule(snapshot, agent, open_for_rule, &ctx);
    }
    return true;
}

/* In the order in which the parts are made. run_release takes them down in reverse. */
struct run {
    struct run_plan *plan;
    struct sandbox_access *access;
    struct error *error;
    struct home *home;
    int key_pin;
    struct run_preset preset;
    struct snapshot *snapshot; /* the agent's part of the policy, as it is at the start */
    const struct agent *agent;
    struct run_proxy proxy;
    struct run_files files;
    struct environment environment;
    struct text_list arguments;
    struct run_record record;
    int status; /* of the command, as from wait(2) */
    bool was_killed;
};

static void print_warnings(struct text_list *warnings)
{
    for (size_t i = 0; i < warnings->count; i++)
        text_notice("warning: %s", warnings->items[i]);
    text_list_clear(warnings);
}

static void run_release(struct run *run)
{
    SCOPED(print_warnings) struct text_list warnings = {0};
    text_list_clear(&run->arguments);
    environment_release(&run->environment);
    run_files_release(&run->files);
    (void)!run_proxy_stop(&run->proxy, ERROR_IGNORED);
    run_record_end(&run->record, run->status);
    if (run->record.home && !run->was_killed)
        (void)fputs(buffer_string(&run->proxy.receipt), stderr);
    run_proxy_release(&run->proxy);
    /* Whoever killed `run` expects nothing more of it, so its agent is left to the next. */
    if (run->was_killed)
        ephemeral_agent_abandon(&run->plan->ephemeral);
    ephemeral_agent_remove(&run->plan->ephemeral, &warnings);
    snapshot_release(&run->snapshot);
    run_preset_release(&run->preset);
    file_close(&run->key_pin);
    home_close(&run->home);
    sandbox_access_close(run->access);
}

/*
 * If the key's folder is in sight, only a mount on the file hides the key. A rotation replaces that
 * file, which takes the mount off for a moment, so none is allowed during the run.
 */
static bool pin_key(struct run *run)
{
    char folder[PATH_MAX];
    if (!realpath(home_key_path(run->home), folder))
        return error_set_errno(run->error, "cannot find the master key");
    path_parent(folder, folder);
    if (!mounts_shows(&run->plan->sandbox.mounts, folder))
        return true;
    run->key_pin = store_pin_key(home_store(run->home), run->error);
    return run->key_pin >= 0;
}

static bool take_named_identity(struct run *run)
{
    struct error *error = run->error;
    struct overlay *overlay = &run->plan->overlay;
    SCOPED(agent_record_release) struct agent_record agent = {0};
    SCOPED(store_abort)
    struct store_txn *txn = store_begin(home_store(run->home), STORE_READ, error);
    if (!txn || !agent_record_get(txn, run->plan->agent, &agent, error))
        return false;
    store_abort(&txn);
    if (record_is_expired(agent.expires_ms, clock_wall_ms()))
        return error_set(error, "the agent %s has expired", agent.record.name);
    overlay->strict = run->plan->ephemeral.strict;
    overlay->ask_unlisted = run->plan->ephemeral.ask_unlisted;
    overlay->records_steps = run->plan->ephemeral.limits.records_steps;
    if (!text_list_add_all(&overlay->actions, &run->plan->ephemeral.limits.actions))
        return error_no_memory(error);
    return run_preset_find_keys(&run->preset, run->plan, run->home, &agent.secrets, error) &&
           record_set_text(&overlay->agent, agent.record.name, error);
}

/* An ephemeral agent's grants are stored, so that other commands can see and withdraw them. */
static bool take_new_identity(struct run *run)
{
    struct error *error = run->error;
    struct overlay *overlay = &run->plan->overlay;
    struct ephemeral_agent *ephemeral = &run->plan->ephemeral;
    if (!run_preset_find_keys(&run->preset, run->plan, run->home, &ephemeral->secrets, error))
        return false;
    if (!text_list_add_all(&ephemeral->secrets, &overlay->grants))
        return error_no_memory(error);
    text_list_clear(&overlay->grants);
    SCOPED(print_warnings) struct text_list warnings = {0};
    return ephemeral_agent_add(ephemeral, run->home, &warnings, error) &&
           record_set_text(&overlay->agent, ephemeral->name, error);
}

/*
 * Every secret, but no other agent, so that a run does not pay for their number. That is enough to
 * prepare the command, since only registered secrets are taken out of what it is given. Requests
 * wait for the whole policy, and record.c looks for other agents' keys by itself.
 *
 * While the store is unchanged, the part that was loaded at the start serves again.
 */
static struct snapshot *load_part(const struct run *run, struct error *error)
{
    SCOPED(store_abort)
    struct store_txn *txn = store_begin(home_store(run->home), STORE_READ, error);
    if (!txn)
        return NULL;
    if (run->snapshot && store_generation(txn) == snapshot_generation(run->snapshot))
        return snapshot_retain(run->snapshot);
    store_abort(&txn);
    return snapshot_load_for_agent(run->home, run->plan->overlay.agent, &run->plan->overlay, error);
}

static bool load_policy(struct run *run)
{
    run->home = home_open(run->plan->home_path, run->error);
    if (!run->home || !pin_key(run))
        return false;
    struct text_list warnings = {0};
    ephemeral_agents_sweep(run->home, &warnings);
    print_warnings(&warnings);
    if (!(run->plan->agent ? take_named_identity(run) : take_new_identity(run)) ||
        !run_preset_add_rules(&run->preset, run->plan, run->error))
        return false;
    run->snapshot = load_part(run, run->error);
    if (!run->snapshot)
        return false;
    const char *name = run->plan->overlay.agent;
    run->agent = snapshot_agent(run->snapshot, slice_of(name));
    if (!run->agent)
        return error_set(run->error, "the agent %s was removed", name);
    /* A part of the policy is not checked as a whole, so a grant in it may name nothing. */
    const struct text_list *grants = &agent_record_of(run->agent)->secrets;
    for (size_t i = 0; i < grants->count; i++) {
        if (!snapshot_secret(run->snapshot, slice_of(grants->items[i])))
            return error_set(run->error, "the agent %s is granted a secret that does not exist",
                             name);
    }
    return true;
}

static bool start_proxy(struct run *run)
{
    struct run_plan *plan = run->plan;
    struct node_settings *settings = &plan->settings;
    struct server_options *server = &settings->server;
    if (!plan->sandbox.isolated)
        server->listener_count =
            endpoint_parse(SLICE("127.0.0.1:0"), &server->listeners[0].address);
    else if (!open_inner_listeners(server, run->access->helper, run->snapshot, run->agent,
                                   &plan->sandbox.ports, run->error))
        return false;
    server->overlay = &plan->overlay;
    server->loads_lazily = true;
    settings->home_path = plan->home_path;
    settings->run.preset = plan->preset ? plan->preset->name : NULL;
    settings->run.quiet = plan->quiet;
    audit_new_id(settings->run.id);
    return run_proxy_start(&run->proxy, settings, run->error);
}

static bool add_our_variables(struct run *run)
{
    struct error *error = run->error;
    const struct run_plan *plan = run->plan;
    const struct agent_record *agent = agent_record_of(run->agent);
    bool needs_key = !plan->sandbox.isolated && !agent->keyless;
    const struct environment_plan proxy = {
        .agent = agent->record.name,
        .key = needs_key ? agent_key(run->agent) : NULL,
        .proxy = {"127.0.0.1", .is_ip = true},
        .port = plan->settings.server.listeners[0].address.port,
        .trust_folder = plan->trust_folder,
    };
    SCOPED(secret_records_release) struct secret_records secrets = {0};
    for (size_t i = 0; i < agent->secrets.count; i++) {
        const struct secret_record *secret =
            snapshot_secret(run->snapshot, slice_of(agent->secrets.items[i]));
        if (!record_append(&secret_record_type, &secrets.all, &secret->record))
            return error_no_memory(error);
    }
    SCOPED(text_list_clear) struct text_list warnings = {0};
    if (!environment_note_expired(&secrets, &warnings, error))
        return false;
    for (size_t i = 0; i < warnings.count; i++)
        text_notice("warning: %s", warnings.items[i]);
    return environment_add_proxy(&run->environment, &proxy, error) &&
           environment_add_secrets(&run->environment, &secrets, plan->trust_folder, error) &&
           environment_install(&run->environment, plan->trust_folder, error) &&
           run_preset_give_keys(&run->preset, plan, run->snapshot, &run->environment, error);
}

static bool add_users_variables(struct run *run)
{
    struct error *error = run->error;
    struct run_plan *plan = run->plan;
    const struct preset_run *preset = plan->preset ? &plan->preset->run : &(struct preset_run){0};
    const struct inheritance from = {
        .snapshot = run->snapshot,
        .agent = run->agent,
        .preset_list = &plan->preset_list,
        .kept = &plan->kept_variables,
        .moved = &preset->folder_variables,
        .mounts = plan->sandbox.isolated ? &plan->sandbox.mounts : NULL,
        .overmounts = run->files.overmounts,
    };
    if (!text_list_add_all(&plan->kept_variables, &run->preset.gateway_variables))
        return error_no_memory(error);
    return inherit_variables(&run->environment, &from, error) &&
           environment_offer_all(&run->environment, &preset->env, error);
}

static bool has_logins(const struct run_plan *plan)
{
    return plan->preset && plan->preset->run.login_count;
}

static bool prepare_command(struct run *run)
{
    const struct run_plan *plan = run->plan;
    if (plan->sandbox.isolated &&
        !run_files_cover(&run->files, plan, run->access, run->snapshot, run->error))
        return false;
    if (!add_our_variables(run) || !add_users_variables(run))
        return false;
    if (plan->sandbox.isolated &&
        (!run_files_give(&run->files, plan, run->agent, &run->environment, run->error) ||
         (has_logins(plan) &&
          !login_sync(&plan->private_home, run->home, plan->preset, run->snapshot, run->error))))
        return false;
    return inherit_arguments(&run->arguments, plan->command, run->snapshot, run->error);
}

/* What the overlay grants is in no other record. */
static bool record_start(struct run *run)
{
    const struct overlay *overlay = &run->plan->overlay;
    SCOPED(buffer_release) struct buffer detail = BUFFER_UP_TO(PRESET_FILE_MAX);
    buffer_append_text(&detail, run->plan->sandbox.isolated ? "" : "; not isolated");
    for (size_t i = 0; i < overlay->grants.count; i++)
        buffer_printf(&detail, "; secret %s", overlay->grants.items[i]);
    for (size_t i = 0; i < overlay->secrets.count; i++)
        buffer_printf(&detail, "; secret %s from the environment, for %s",
                      overlay->secrets.items[i].record.name,
                      overlay->secrets.items[i].hosts.items[0]);
    const struct run_facts facts = {
        .home = run->home,
        .id = run->plan->settings.run.id,
        .agent = overlay->agent,
        .preset = run->plan->preset ? run->plan->preset->name : NULL,
        .detail = buffer_length(&detail) ? buffer_string(&detail) + sizeof "; " - 1 : NULL,
        .arguments = &run->arguments,
        .snapshot = run->snapshot,
    };
    return run_record_start(&run->record, &facts, run->error);
}

/* Covers again what the host has replaced. If that fails, the command must end. */
static bool renew_files(const struct run *run)
{
    SCOPED(text_list_clear) struct text_list changed = {0};
    if (!overmounts_renew(run->files.overmounts, &changed, run->error))
        return false;
    /* The earlier copies then stay. */
    SCOPED(snapshot_release)
    struct snapshot *now = changed.count ? load_part(run, ERROR_IGNORED) : NULL;
    for (size_t i = 0; now && i < changed.count; i++)
        file_masks_renew(&run->files.masks, now, changed.items[i]);
    return true;
}

static bool watch_command(struct run *run)
{
    const struct overmounts *overmounts = run->files.overmounts;
    struct pollfd sources[] = {{run->access->parent, POLLIN, 0},
                               {run->proxy.supervisor.control, POLLIN, 0},
                               {overmounts ? overmounts_events(overmounts) : -1, POLLIN, 0}};
    bool is_safe = true;
    while (is_safe && !sources[0].revents && !sources[1].revents) {
        if (poll(sources, COUNT_OF(sources), overmounts ? OVERMOUNTS_CHECK_MS : -1) >= 0 &&
            overmounts)
            is_safe = renew_files(run);
    }
    if (!is_safe || sources[1].revents) /* The parent then ends the command. */
        shutdown(run->access->parent, SHUT_WR);
    run->was_killed = !sandbox_await_end(run->access, &run->status);
    return is_safe;
}

static bool serve_command(struct run *run)
{
    struct error *error = run->error;
    if (!run->plan->sandbox.isolated)
        text_notice("warning: with --no-isolate, the command can bypass the proxy and read every "
                    "secret in the home");
    bool launched = sandbox_launch(run->access, &run->arguments, &run->environment, error);
    bool ended = launched && watch_command(run);
    struct error cause;
    if (!run_proxy_stop(&run->proxy, &cause))
        text_notice("%s", cause.text);
    if (!launched || !run->plan->sandbox.isolated)
        return ended;
    git_review(&run->files.git);
    if (!has_logins(run->plan))
        return ended;
    /* With the present policy, for the tokens that were captured meanwhile. */
    SCOPED(snapshot_release) struct snapshot *now = load_part(run, &cause);
    if (!now || !login_sync(&run->plan->private_home, run->home, run->plan->preset, now, &cause))
        text_notice("warning: a new login may not reach other folders: %s", cause.text);
    return ended;
}

/* All that the child does. It closes `access`. */
static bool prepare_and_serve(struct run_plan *plan, struct sandbox_access *access,
                              struct error *error)
{
    SCOPED(run_release)
    struct run run = {plan,
                      access,
                      error,
                      .key_pin = -1,
                      .preset.overlay = &plan->overlay,
                      .status = RUN_STATUS_UNKNOWN};
    return load_policy(&run) && start_proxy(&run) && prepare_command(&run) &&
           confine_process(CONFINE_HELPER, error) && run_proxy_await(&run.proxy, error) &&
           record_start(&run) && serve_command(&run);
}

bool run_execute(struct run_plan *plan, int *status, struct error *error)
{
    SCOPED(sandbox_close) struct sandbox *sandbox = sandbox_open(&plan->sandbox, error);
    struct sandbox_access access;
    pid_t proxy = sandbox ? sandbox_fork(&sandbox, &access, error) : -1;
    if (!proxy)
        return prepare_and_serve(plan, &access, error);
    return proxy > 0 && confine_process(CONFINE_HELPER, error) &&
           sandbox_run(sandbox, status, error);
}
