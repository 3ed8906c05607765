/* `env`: an agent's variables, and the public files that they name. */

#include <string.h>

#include "proxy/base/clock.h"
#include "proxy/base/text.h"
#include "proxy/cli/commands.h"
#include "proxy/origin/parent.h"
#include "proxy/policy/model/agent_record.h"
#include "proxy/sandbox/environment.h"
#include "proxy/sandbox/trust.h"

#define DEFAULT_PROXY "127.0.0.1:8877"

static const struct cli_option proxy_option = {
    "proxy", "[https://]HOST:PORT", .help = "Where the agent finds the proxy; " DEFAULT_PROXY};
static const struct cli_option dir_option = {
    "dir", "DIR", .help = "Where the certificates go; under $XDG_CACHE_HOME"};
static const struct cli_option format_option = {
    "format", "FORMAT", .help = "shell (the default), dotenv, docker or json"};

enum env_format {
    FORMAT_SHELL,
    FORMAT_DOTENV,
    FORMAT_DOCKER,
    FORMAT_JSON,
};

static bool read_format(struct call *call, enum env_format *format)
{
    static const char *const names[] = {"shell", "dotenv", "docker", "json"};
    const char *given = call_value(call, &format_option);
    *format = call->as_json ? FORMAT_JSON : FORMAT_SHELL;
    if (!given)
        return true;
    if (call->as_json)
        return call_misuse(call, "give --json or --format, not both");
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (strcmp(given, names[i]) == 0) {
            *format = (enum env_format)i;
            return true;
        }
    }
    return call_misuse(call, "--format must be shell, dotenv, docker or json");
}

static bool read_proxy(struct call *call, struct environment_plan *plan)
{
    const char *given = call_value(call, &proxy_option);
    struct destination proxy;
    if (parent_parse_url(slice_of(given ? given : DEFAULT_PROXY), &proxy)) {
        plan->proxy = proxy.host;
        plan->port = proxy.port;
        plan->tls = proxy.scheme == SCHEME_HTTPS;
        return true;
    }
    return call_misuse(call, "--proxy must be HOST:PORT, as in 192.0.2.1:8877 or [::1]:8877, with "
                             "https:// before it for a TLS listener");
}

static bool print_environment(struct call *call, const struct environment *environment,
                              enum env_format format)
{
    switch (format) {
    case FORMAT_SHELL:
        environment_append_exports(&call->text, environment);
        break;
    case FORMAT_DOTENV:
        if (!environment_append_dotenv(&call->text, environment, &call->error))
            return false;
        break;
    case FORMAT_DOCKER:
        environment_append_bare(&call->text, environment);
        break;
    case FORMAT_JSON:
        json_open(&call->json, NULL, '{');
        for (size_t i = 0; i < environment->count; i++)
            json_string(&call->json, environment->items[i].name, environment->items[i].value);
        json_close(&call->json, '}');
        return output_json(&call->json, &call->error);
    }
    return output_text(&call->text, &call->error);
}

static bool load_agent(struct call *call, const struct home *home, struct agent_record *agent,
                       struct secret_records *secrets)
{
    SCOPED(store_abort) struct store_txn *txn = call_begin_reading(call, home);
    if (!txn || !agent_record_get(txn, call->operands[0], agent, &call->error) ||
        !secret_records_get(txn, &agent->secrets, secrets, &call->error))
        return false;
    if (record_is_expired(agent->expires_ms, clock_wall_ms()))
        text_notice("warning: the agent %s has expired", agent->record.name);
    return true;
}

static bool run_env(struct call *call)
{
    char folder[PATH_MAX];
    struct environment_plan plan = {.agent = call->operands[0], .trust_folder = folder};
    enum env_format format = FORMAT_SHELL;
    if (!read_proxy(call, &plan) || !read_format(call, &format))
        return false;
    SCOPED(home_close) struct home *home = call_open_home(call);
    SCOPED(agent_record_release) struct agent_record agent = {0};
    SCOPED(secret_records_release) struct secret_records secrets = {0};
    if (!home || !load_agent(call, home, &agent, &secrets))
        return false;
    bool is_misuse = false;
    if (!trust_install(home, call_value(call, &dir_option), folder, &is_misuse, &call->error))
        return is_misuse && call_blame(call, NULL);

    environment_warn_of_expired(&secrets);
    plan.key = agent.keyless ? NULL : agent.key;
    SCOPED(environment_release) struct environment environment = {0};
    return environment_add_proxy(&environment, &plan, &call->error) &&
           environment_add_secrets(&environment, &secrets, folder, NULL, &call->error) &&
           print_environment(call, &environment, format);
}

const struct command env_command = {
    .name = "env",
    .operands = "AGENT",
    .summary = "Print the variables that an agent needs",
    .details = "They name the proxy, with the agent's key; the certificates to trust, which are\n"
               "written into --dir; and the placeholder of each secret that it was granted.",
    .example = "eval \"$(coatcheck env builder)\"",
    .options = OPTIONS(&proxy_option, &dir_option, &format_option, &json_option),
    .run = run_env,
};
