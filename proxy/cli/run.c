/* `run`: a command in a sandbox, with a proxy of its own as the only way out. */
#include <string.h>
#include <sys/wait.h>

#include "proxy/base/file.h"
#include "proxy/cli/commands.h"
#include "proxy/cli/preset.h"
#include "proxy/cli/server_options.h"
#include "proxy/cli/settings.h"
#include "proxy/policy/model/pattern.h"
#include "proxy/preset/preset.h"
#include "proxy/run/run.h"
#include "proxy/sandbox/paths.h"

static const struct cli_option run_preset_option = {
    "preset", "NAME",
    .help = "The coding agent's preset, or none; by default by the command's name"};
static const struct cli_option run_agent_option = {
    "agent", "NAME", .help = "Be this agent; by default one that ends with the command"};
static const struct cli_option run_secret_option = {
    "secret", "NAME", .repeats = true, .help = "Grant this secret, and with it its destinations"};
static const struct cli_option run_allow_option = {"allow", "PATTERN", .repeats = true,
                                                   .help = "Allow this destination too"};
static const struct cli_option run_watch_option = {
    "watch", .help = "Let it reach unlisted public hosts, for 'log suggest'"};
static const struct cli_option run_strict_option = {
    "strict", .help = "Also refuse unregistered tokens and private keys"};
static const struct cli_option run_ask_unlisted_option = {
    "ask-unlisted", .help = "Hold a request that no rule covers for a person"};
static const struct cli_option run_quiet_option = {
    "quiet", .help = "Leave all but leaks and refusals off the receipt"};
static const struct cli_option read_option = {
    "read", "PATH", .repeats = true,
    .help = "Show this file or folder read-only, with its secrets masked"};
static const struct cli_option show_option = {
    "show", "PATH", .repeats = true,
    .help = "Show this file, folder or socket just as you have it"};
static const struct cli_option hide_option = {
    "hide", "PATH", .repeats = true, .help = "Hide this file or folder, which would be in sight"};
static const struct cli_option keep_env_option = {
    "keep-env", "VAR", .repeats = true, .help = "Pass on this variable, though it looks secret"};
static const struct cli_option publish_option = {
    "publish", "PORT", .repeats = true,
    .help = "Let the host reach this port inside, at 127.0.0.1"};
static const struct cli_option no_isolate_option = {
    "no-isolate", .help = "Only set the environment: no fence, and nothing hidden"};

static bool read_identity(struct call *call, struct run_plan *plan)
{
    struct ephemeral_agent *ephemeral = &plan->ephemeral;
    plan->agent = call_value(call, &run_agent_option);
    ephemeral->watch = call_switch(call, &run_watch_option, false);
    ephemeral->strict = call_switch(call, &run_strict_option, false);
    ephemeral->ask_unlisted = call_switch(call, &run_ask_unlisted_option, false);
    if (plan->agent && (ephemeral->watch || call_has(call, &run_secret_option) ||
                        call_has(call, &run_allow_option)))
        return call_misuse(call,
                           "--agent brings its own secrets and rules: leave it out, or change "
                           "them with 'agent edit' and 'allow --agent'");
    if (!call_values(call, &run_secret_option, &ephemeral->secrets) ||
        !call_values(call, &run_allow_option, &ephemeral->patterns))
        return false;
    for (size_t i = 0; i < ephemeral->patterns.count; i++) {
        if (!pattern_check_typed(ephemeral->patterns.items[i], PATTERN_ALLOW, &call->error))
            return call_blame(call, &run_allow_option);
    }
    return true;
}

/* The options are those of `agent add`, and are read as they are there. */
static bool read_limits(struct call *call, struct run_plan *plan)
{
    struct agent_record *limits = &plan->ephemeral.limits;
    if (plan->agent && call_has(call, &tokens_option))
        return call_misuse(call, "--agent brings its own budget, which all its runs share: leave "
                                 "it out, or use 'coatcheck agent edit NAME --tokens'");
    return settings_apply(call, &agent_record_type, &limits->record);
}

static bool read_kept_variables(struct call *call, struct text_list *names)
{
    for (size_t i = 0; i < call_count(call, &keep_env_option); i++) {
        if (!variable_check_name(slice_of(call_value_at(call, &keep_env_option, i)), &call->error))
            return call_blame(call, &keep_env_option);
    }
    return call_values(call, &keep_env_option, names);
}

static bool read_ports(struct call *call, struct published_ports *ports)
{
    if (call_count(call, &publish_option) > PUBLISHED_PORTS_MAX)
        return call_misuse(call, "--publish may be given at most %d times", PUBLISHED_PORTS_MAX);
    const char *text = NULL;
    for (size_t i = 0; (text = call_value_at(call, &publish_option, i)); i++) {
        uint64_t port = 0;
        if (!slice_to_number(slice_of(text), UINT16_MAX, &port) || !port)
            return call_misuse(call, "--publish must be a port, from 1 to %d", UINT16_MAX);
        if (!published_ports_have(ports, (uint16_t)port))
            ports->items[ports->count++] = (uint16_t)port;
    }
    return true;
}

static bool read_isolation(struct call *call, struct run_plan *plan)
{
    plan->sandbox.isolated = !call_switch(call, &no_isolate_option, false);
    if (!plan->sandbox.isolated &&
        (call_has(call, &read_option) || call_has(call, &show_option) ||
         call_has(call, &hide_option) || call_has(call, &publish_option)))
        return call_misuse(call,
                           "--read, --show, --hide and --publish cannot go with --no-isolate");
    return call_values(call, &read_option, &plan->read) &&
           call_values(call, &show_option, &plan->show) &&
           call_values(call, &hide_option, &plan->hide) && read_ports(call, &plan->sandbox.ports);
}

static bool choose_preset(struct call *call, struct run_plan *plan)
{
    const char *name = call_value(call, &run_preset_option);
    if (!preset_load_list(call, &plan->preset_list))
        return false;
    /* An agent's preset may be named by its command too. */
    plan->preset =
        preset_list_find_command(&plan->preset_list, name ? name : path_name(call->operands[0]));
    if (!name || plan->preset || strcmp(name, "none") == 0)
        return true;
    plan->preset = preset_require(call, &plan->preset_list, name);
    return plan->preset &&
           (plan->preset->run.commands.count || plan->preset->rule_count ||
            call_misuse(call, "that preset is for secrets: 'coatcheck secret add NAME --preset %s'",
                        name));
}

static bool read_plan(struct call *call, struct run_plan *plan)
{
    plan->command = call->operands;
    plan->home_path = call_value(call, &home_option);
    plan->quiet = call_switch(call, &run_quiet_option, false);
    if (!read_identity(call, plan) || !read_limits(call, plan) ||
        !read_kept_variables(call, &plan->kept_variables) || !read_isolation(call, plan) ||
        !origin_options_read(call, &plan->settings) ||
        !approval_options_read(call, &plan->settings) || !choose_preset(call, plan) ||
        (plan->preset && !preset_check_patterns(plan->preset, &call->error)))
        return false;
    preset_add_advice(&plan->preset_list, &plan->overlay);
    SCOPED(home_close) struct home *home = call_open_home(call);
    return home && (run_plan_complete(plan, home, &call->error) ||
                    (plan->is_misuse && call_blame(call, NULL)));
}

/* We end as the command did: a shell leaves a loop only for a child that died of its Ctrl-C. */
static bool run_run(struct call *call)
{
    (void)stop_signals_block(); /* The plan may lock the home for a moment. */
    SCOPED(run_plan_release) struct run_plan plan = {0};
    int status = 0;
    if (!read_plan(call, &plan) || !run_execute(&plan, &status, &call->error))
        return false;
    if (WIFSIGNALED(status))
        sandbox_raise_default(WTERMSIG(status));
    call->error.text[0] = '\0';
    call->failure_status = run_exit_status(status);
    return call->failure_status == EXIT_STATUS_OK;
}

const struct command run_command = {
    .name = "run",
    .operands = "COMMAND...",
    .summary = "Run a command that can find no real secret, behind its own proxy",
    .details = "It needs no server and no root. The command gets placeholders, a home of its own\n"
               "and the current folder with its secrets masked. It sees the system read-only,\n"
               "and no other file. For claude, codex, gemini and opencode, a preset allows their\n"
               "hosts and grants their model's key. The exit status is the command's.",
    .example = "coatcheck run claude",
    .options = OPTIONS(&run_preset_option, &run_agent_option, &run_secret_option, &run_allow_option,
                       &run_watch_option, &run_ask_unlisted_option, &run_strict_option,
                       &action_setting.replace, &tokens_option, &record_option, &run_quiet_option,
                       &read_option, &show_option, &hide_option, &keep_env_option, &publish_option,
                       &no_isolate_option, ORIGIN_OPTIONS, APPROVAL_OPTIONS),
    .run = run_run,
};
