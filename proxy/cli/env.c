/* `env`: an agent's variables, and the public files that they name. */

#include "proxy/cli/env.h"

#include "proxy/base/proxy_url.h"
#include "proxy/cli/commands.h"
#include "proxy/cli/remote.h"
#include "proxy/environment/credentials.h"
#include "proxy/sandbox/trust.h"
#include "tokenizer/base/encode.h"
#include "tokenizer/base/http_message.h"

#define DEFAULT_PROXY "127.0.0.1:8877"

static const struct cli_option proxy_option = {
    "proxy", "[https://]HOST:PORT", .help = "Where the agent finds the proxy; " DEFAULT_PROXY};
const struct cli_option env_dir_option = {
    "dir", "DIR", .help = "Where the certificates go; under $XDG_CACHE_HOME"};
const struct cli_option env_format_option = {"format", "FORMAT",
                                             .help = "shell (the default), dotenv, docker or json"};

bool env_read_proxy(struct call *call, const char *given, struct destination *proxy)
{
    return proxy_url_parse(slice_of(given), proxy) ||
           call_misuse(call, "--proxy must be " PROXY_URL_FORMS);
}

bool env_read_format(struct call *call, enum environment_format *format)
{
    const char *given = call_value(call, &env_format_option);
    *format = call->as_json ? ENVIRONMENT_JSON : ENVIRONMENT_SHELL;
    if (given && call->as_json)
        return call_misuse(call, "give --json or --format, not both");
    return !given || environment_format_parse(given, format) ||
           call_misuse(call, "--format must be " ENVIRONMENT_FORMATS);
}

bool env_print(struct call *call, struct slice text, enum environment_format format,
               const char *home)
{
    struct error *error = &call->error;
    SCOPED(credentials_release) struct credentials credentials = {0};
    if (!credentials_read(&credentials, text, error))
        return false;
    warnings_print(&credentials.warnings);

    char folder[PATH_MAX];
    bool is_misuse = false;
    if (!trust_install(&credentials.ca, home, call_value(call, &env_dir_option), folder, &is_misuse,
                       error))
        return is_misuse && call_blame(call, NULL);
    if (!environment_install(&credentials.environment, folder, error))
        return false;
    if (format != ENVIRONMENT_JSON)
        return environment_append_lines(&call->text, &credentials.environment, format, error) &&
               output_text(&call->text, error);
    environment_write_json(&call->json, NULL, &credentials.environment);
    return output_json(&call->json, error);
}

static bool load_credentials(struct call *call, const struct home *home,
                             const struct destination *proxy, struct agent_record *agent,
                             struct buffer *text)
{
    SCOPED(store_abort) struct store_txn *txn = call_begin_reading(call, home);
    return txn && agent_record_get(txn, call->operands[0], agent, &call->error) &&
           credentials_write(&(struct json_writer){.out = text}, txn, agent, proxy, &call->error);
}

static bool print_from_home(struct call *call, const struct destination *proxy,
                            enum environment_format format)
{
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(CREDENTIALS_MAX);
    SCOPED(home_close) struct home *home = call_open_home(call);
    SCOPED(agent_record_release) struct agent_record agent = {0};
    if (!load_credentials(call, home, proxy, &agent, &text))
        return false;
    /* The key was read first, so none that a rotation has made meanwhile goes unrecorded. */
    const struct handout handout = handout_of("env", proxy);
    const struct admin_op op = {ADMIN_DISCLOSE_KEY, &agent_record_type, call->operands[0],
                                .if_uid = agent.record.uid, .summary = handout.summary};
    return call_apply(call, home, &op, 1, NULL) &&
           env_print(call, buffer_view(&text), format, home_path(home));
}

void env_append_query(struct buffer *target, const struct destination *proxy)
{
    buffer_append_text(target, "?proxy=");
    percent_encode(target, slice_of(proxy_url_of(proxy).text), "");
}

static bool print_from_server(struct call *call, const struct destination *proxy,
                              enum environment_format format)
{
    SCOPED(buffer_release) struct buffer target = BUFFER_UP_TO(HTTP_HEAD_MAX);
    buffer_append_text(&target, "/v1/agents/");
    percent_encode(&target, slice_of(call->operands[0]), "");
    buffer_append_text(&target, "/credentials");
    env_append_query(&target, proxy);
    struct remote_request request = {.method = "GET", .target = buffer_string(&target)};
    if (target.failed)
        return error_set(&call->error, "no name is so long");
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(CREDENTIALS_MAX);
    return remote_ask(call, &request, &text) && env_print(call, buffer_view(&text), format, NULL);
}

static bool run_env(struct call *call)
{
    const char *given = call_value(call, &proxy_option);
    struct destination proxy;
    enum environment_format format = ENVIRONMENT_SHELL;
    return env_read_proxy(call, given ? given : DEFAULT_PROXY, &proxy) &&
           env_read_format(call, &format) &&
           (remote_is_named(call) ? print_from_server : print_from_home)(call, &proxy, format);
}

const struct command env_command = {
    .name = "env",
    .operands = "AGENT",
    .summary = "Print the variables that an agent needs",
    .details = "They name the proxy, with the agent's key; the certificates to trust, which are\n"
               "written into --dir; and the placeholder of each secret that it was granted.",
    .example = "eval \"$(coatcheck env builder)\"",
    .options = OPTIONS(&proxy_option, &env_dir_option, &env_format_option, &json_option),
    .run = run_env,
    .remote = {.place = PLACE_CLIENT},
};
