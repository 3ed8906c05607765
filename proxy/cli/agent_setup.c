/* `agent setup`: prints a script, and changes nothing. */
#include "proxy/base/clock.h"
#include "proxy/base/proxy_url.h"
#include "proxy/base/text.h"
#include "proxy/cli/commands.h"
#include "proxy/environment/credentials.h"
#include "proxy/sandbox/setup.h"
#include "proxy/store/load.h"

static const struct cli_option proxy_option = {
    "proxy", "[https://]HOST:PORT", .help = "Where the agent's computer finds the proxy"};
static const struct cli_option root_option = {
    "root", "DIR", .help = "The script prepares the image in DIR, and checks nothing"};
static const struct cli_option undo_option = {
    "undo", .help = "The script removes what an earlier one installed"};

static void warn_of_agent(const struct agent_record *agent)
{
    if (record_is_expired(agent->expires_ms, clock_wall_ms()))
        text_notice("warning: the agent %s has expired", agent->record.name);
    if (!agent->sources.count)
        text_notice("warning: %s has no --from, so its lookups and redirected traffic are refused",
                    agent->record.name);
}

/* This comes before any word about the agent, since an issuer may know only of its own. */
static bool may_disclose(struct call *call, const struct home *home, const struct admin_op *op)
{
    const struct actor actor = call_actor(call);
    SCOPED(admin_result_release) struct admin_result result = {0};
    struct admin_error error;
    return admin_apply(&(struct admin){.home = home}, &actor, op, 1, true, &result, &error) ||
           error_set(&call->error, "%s", error.text.text);
}

static bool load_secrets(struct call *call, const struct home *home,
                         const struct agent_record *agent, struct secret_records *secrets)
{
    SCOPED(store_abort) struct store_txn *txn = call_begin_reading(call, home);
    return txn && secret_records_get(txn, &agent->secrets, secrets, &call->error);
}

static bool append_script(struct call *call, const char *root, struct buffer *script)
{
    const char *name = call->operands[0];
    struct destination proxy;
    if (!proxy_url_parse(slice_of(call_value(call, &proxy_option)), &proxy))
        return call_misuse(call, "give --proxy HOST:PORT as the agent's computer reaches it, as in "
                                 "192.0.2.1:8877, with https:// before it for a TLS listener");
    const struct handout handout = handout_of("setup", &proxy);
    struct admin_op op = {ADMIN_DISCLOSE_KEY, &agent_record_type, name, .summary = handout.summary};
    SCOPED(home_close) struct home *home = call_open_home(call);
    if (!home || !may_disclose(call, home, &op))
        return false;

    SCOPED(ca_root_free) struct ca_root *ca = home_load_ca(home, &call->error);
    SCOPED(snapshot_release)
    struct snapshot *snapshot = ca ? snapshot_load_for_agent(home, name, NULL, &call->error) : NULL;
    if (!snapshot)
        return false;
    SCOPED(secret_records_release) struct secret_records secrets = {0};
    const struct setup setup = {
        .plan = {.proxy = proxy.host, .port = proxy.port, .tls = proxy.scheme == SCHEME_HTTPS},
        .snapshot = snapshot,
        .agent = snapshot_agent(snapshot, slice_of(name)),
        .secrets = &secrets,
        .ca = ca,
    };
    if (!setup.agent)
        return error_set(&call->error, "there is no agent named %s", name);

    /* Only a whole script is recorded, and only for the very agent whose key it holds. */
    const struct agent_record *agent = agent_record_of(setup.agent);
    op.if_uid = agent->record.uid;
    if (!load_secrets(call, home, agent, &secrets) ||
        !setup_append_script(script, &setup, root, &call->error) ||
        !call_apply(call, home, &op, 1, NULL))
        return false;
    warn_of_agent(agent);
    home_warn_of_ca_expiry(ca);
    return true;
}

static bool run_setup(struct call *call)
{
    const char *root = call_value(call, &root_option);
    if (root && !*root)
        return call_misuse(call, "--root needs a folder");
    if (call_switch(call, &undo_option, false))
        setup_append_undoing(&call->text, root);
    else if (!append_script(call, root, &call->text))
        return false;
    return output_text(&call->text, &call->error);
}

const struct command agent_setup_command = {
    .name = "agent setup",
    .operands = "NAME",
    .summary = "Print a script that enrols an agent's own computer",
    .details = "Run there as root, it installs the CA, sets the variables for shells, services,\n"
               "apt and sudo, and checks the result. It holds the agent's key, and no secret.",
    .example = "coatcheck agent setup builder --proxy 192.0.2.1:8877 | ssh vm sudo sh",
    .options = OPTIONS(&proxy_option, &root_option, &undo_option),
    .run = run_setup,
    .remote = {PLACE_SERVER, .needs = PERMIT_ISSUE},
};
