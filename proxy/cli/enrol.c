/* `enrol`: trades a workload's token for an agent. It runs beside the workload, and has no home. */
#include <fcntl.h>
#include <unistd.h>

#include "proxy/base/pem.h"
#include "proxy/base/text.h"
#include "proxy/cli/commands.h"
#include "proxy/cli/env.h"
#include "proxy/environment/credentials.h"
#include "proxy/http/fetch.h"
#include "proxy/oidc/verifier.h"
#include "proxy/sandbox/trust.h"

enum {
    TOKEN_FILE_MAX = 4 * OIDC_TOKEN_MAX, /* It may be in UTF-16. */
    SILENCE_MS = 60 * 1000,
};

static const struct cli_option proxy_option = {"proxy", "[https://]HOST:PORT",
                                               .help = "Where the workload finds the proxy"};
static const struct cli_option token_option = {"token-file", "FILE",
                                               .help = "Holds its OIDC token; - for stdin"};
static const struct cli_option ca_option = {
    "ca", "FILE", .help = "Verifies an https:// proxy, in place of the system's roots"};

/* No error quotes the path, since `--token-file "$TOKEN"` is a likely mistake. */
static bool read_token(const char *path, struct buffer *token, struct error *error)
{
    SCOPED(file_close)
    int fd = text_equal(path, "-") ? dup(STDIN_FILENO) : open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return error_set_errno(error, "cannot read the file that --token-file names");
    if (!text_file_read(fd, "the token's file", token, error))
        return false;
    buffer_replace(token, SLICE("\n"), SLICE(" "));
    struct slice word = slice_trim(buffer_view(token));
    if (!word.length)
        return error_set(error, "the token's file is empty");
    if (word.length > OIDC_TOKEN_MAX)
        return error_set(error, "the token is longer than %d KiB", OIDC_TOKEN_MAX / 1024);
    if (!text_is_visible(word))
        return error_set(error,
                         "the token's file must hold one token on one line, and nothing else");
    buffer_drain(token, (size_t)(word.data - buffer_view(token).data));
    buffer_truncate(token, word.length);
    return true;
}

static bool read_roots(const char *path, struct buffer *roots, struct error *error)
{
    SCOPED(pem_release) struct pem pem = {0};
    return !path ||
           (pem_file_load(roots, path, error) && pem_read(&pem, buffer_view(roots), error) &&
            pem_require_certificate(&pem, error)) ||
           error_prefix(error, "--ca");
}

/* What answers may be no coatcheck at all, and may repeat the request. */
static bool explain_refusal(unsigned status, struct buffer *answer, struct slice token,
                            struct error *error)
{
    const struct slice prefix = SLICE("coatcheck: ");
    buffer_replace(answer, token, SLICE("[the token]"));
    struct slice text = buffer_view(answer);
    if (answer->failed || !slice_starts_with(text, prefix))
        return error_set(
            error, "the answer was %u, and not from coatcheck's proxy; is --proxy right?", status);
    text = slice_drop(text, prefix.length);
    text = slice_cut(&text, '\n');
    return error_set(error, "the proxy refused (%u): %.*s", status, SLICE_ARGS(text));
}

static bool ask_proxy(const struct destination *proxy, struct slice token, struct slice roots,
                      struct buffer *answer, struct error *error)
{
    SCOPED(buffer_release) struct buffer target = BUFFER_UP_TO(HTTP_HEAD_MAX);
    buffer_append_text(&target, "http://" OWN_HOST_NAME "/enrol");
    env_append_query(&target, proxy);
    SCOPED(buffer_release) struct buffer bearer = BUFFER_UP_TO(HTTP_HEAD_MAX);
    buffer_append_text(&bearer, "Bearer ");
    buffer_append(&bearer, token);
    if (target.failed || bearer.failed)
        return error_no_memory(error);

    const struct fetch fetch = {
        .server = *proxy,
        .roots = roots,
        .trusts_system = !roots.length,
        .silence_ms = SILENCE_MS,
        .title = "the proxy",
        .admit = proxy->scheme == SCHEME_HTTPS ? NULL : fetch_admit_loopback,
        .method = "POST",
        .target = buffer_view(&target),
        .fields = &(struct field){SLICE("Authorization"), buffer_view(&bearer)},
        .field_count = 1,
    };
    unsigned status = 0;
    if (fetch_run(&fetch, &status, answer, error))
        return status == 200 || explain_refusal(status, answer, token, error);
    if (slice_contains(slice_of(error->text), SLICE("mismatch")))
        error_prefix(error, "its 'serve' may need --tls-host %s", proxy->host.name);
    else if (!roots.length && slice_contains(slice_of(error->text), SLICE("certificate")))
        error_prefix(error, "without --ca");
    return false;
}

static bool run_enrol(struct call *call)
{
    struct error *error = &call->error;
    const char *token_path = call_value(call, &token_option);
    const char *ca_path = call_value(call, &ca_option);
    const char *folder = call_value(call, &env_dir_option);
    struct destination proxy;
    enum environment_format format = ENVIRONMENT_SHELL;
    if (!call_has(call, &proxy_option) || !token_path)
        return call_misuse(call, "give --proxy and --token-file");
    if (!env_read_proxy(call, call_value(call, &proxy_option), &proxy) ||
        !env_read_format(call, &format))
        return false;
    if (text_equal(token_path, "-") && text_equal(ca_path, "-"))
        return call_misuse(call, "only one of --token-file and --ca can be stdin");

    SCOPED(buffer_release) struct buffer token = BUFFER_UP_TO(TOKEN_FILE_MAX);
    SCOPED(buffer_release) struct buffer roots = BUFFER_UP_TO(TRUST_FILE_MAX);
    SCOPED(buffer_release) struct buffer answer = BUFFER_UP_TO(CREDENTIALS_MAX);
    /* A subject may have only so many agents, so a bad --dir is found before one is made. */
    return read_token(token_path, &token, error) && read_roots(ca_path, &roots, error) &&
           (!folder || trust_prepare_folder(folder, error)) &&
           ask_proxy(&proxy, buffer_view(&token), buffer_view(&roots), &answer, error) &&
           env_print(call, buffer_view(&answer), format, NULL);
}

const struct command enrol_command = {
    .name = "enrol",
    .summary = "Trade a workload's token for a new agent, and print its variables",
    .details = "It runs beside the workload, needs no home, and prints what 'env' would. An\n"
               "identity must trust the token. Off loopback the proxy must be https://, and\n"
               "--ca takes what 'coatcheck ca export' prints.",
    .example = "eval \"$(coatcheck enrol --proxy 127.0.0.1:8877 --token-file token)\"",
    .options = OPTIONS(&proxy_option, &token_option, &ca_option, &env_dir_option,
                       &env_format_option, &json_option),
    .run = run_enrol,
    .remote = {.place = PLACE_ANYWHERE},
};
