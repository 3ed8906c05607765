#include "proxy/cli/remote.h"

#include <stdlib.h>

#include "proxy/base/json.h"
#include "proxy/base/pem.h"
#include "proxy/base/text.h"
#include "proxy/http/fetch.h"
#include "tokenizer/base/ascii.h"

#define TOKEN_VARIABLE "COATCHECK_TOKEN"
#define CA_VARIABLE "COATCHECK_CA"

enum {
    CREDENTIALS_MAX = 512,
    PROBLEM_MAX = 64 * 1024,
    SILENCE_MS = 60 * 1000,
};

/* Without what an editor puts around a line, since these are often read from files. */
static struct slice read_variable(const char *name)
{
    struct slice text = slice_of(getenv(name));
    if (slice_starts_with(text, SLICE("\xef\xbb\xbf")))
        text = slice_drop(text, 3);
    while (text.length && ascii_is_one_of(text.data[text.length - 1], " \t\r\n"))
        text.length--;
    return slice_trim(text);
}

bool remote_is_named(const struct call *call)
{
    return !call->served && slice_of(getenv(REMOTE_VARIABLE)).length;
}

/* Neither of these two repeats its variable, since one may hold what was meant for the other. */

static bool read_server(struct destination *server, struct error *error)
{
    struct slice authority;
    struct slice path;
    return (url_parse(read_variable(REMOTE_VARIABLE), server, &authority, &path) &&
            (!path.length || slice_equal(path, SLICE("/")))) ||
           error_set(error, "$" REMOTE_VARIABLE " must be the URL of a server's --console, with no "
                            "user or path, as in https://proxy.example.com:8878");
}

static bool read_credentials(struct buffer *credentials, struct error *error)
{
    struct slice token = read_variable(TOKEN_VARIABLE);
    if (!token.length)
        return error_set(error, "$" REMOTE_VARIABLE " is set, but $" TOKEN_VARIABLE " is not; "
                                "'coatcheck operator add' on the server prints a token");
    buffer_append_text(credentials, "Bearer ");
    buffer_append(credentials, token);
    return (text_is_visible(token) && !credentials->failed) ||
           error_set(error, "$" TOKEN_VARIABLE " must hold one token, and nothing else");
}

static bool read_roots(struct buffer *roots, struct error *error)
{
    const char *path = getenv(CA_VARIABLE);
    if (!path || !path[0])
        return true;
    return (pem_file_load(roots, path, error) &&
            (buffer_length(roots) || error_set(error, "the file is empty"))) ||
           error_prefix(error, "$" CA_VARIABLE);
}

static bool explain_refusal(unsigned status, struct buffer *answer, struct error *error)
{
    SCOPED(json_free) cJSON *problem = cJSON_Parse(buffer_string(answer));
    const char *detail = cJSON_GetStringValue(cJSON_GetObjectItemCaseSensitive(problem, "detail"));
    if (!detail)
        return error_set(error,
                         "the server answered %u, and not as the API would; $" REMOTE_VARIABLE
                         " must lead to its --console",
                         status);
    error_set(error, "%s", detail);
    return status == 401 && error_prefix(error, "the server refuses $" TOKEN_VARIABLE);
}

bool remote_ask(struct call *call, struct remote_request *request, struct buffer *answer)
{
    struct error *error = &call->error;
    SCOPED(buffer_release) struct buffer credentials = BUFFER_UP_TO(CREDENTIALS_MAX);
    SCOPED(buffer_release) struct buffer roots = BUFFER_UP_TO(TRUST_FILE_MAX);
    SCOPED(buffer_release) struct buffer problem = BUFFER_UP_TO(PROBLEM_MAX);
    struct destination server;
    request->may_pass = false;
    if (!read_server(&server, error) || !read_credentials(&credentials, error) ||
        (server.scheme == SCHEME_HTTPS && !read_roots(&roots, error)))
        return false;
    const struct field fields[] = {{SLICE("Authorization"), buffer_view(&credentials)},
                                   {SLICE("Content-Type"), SLICE("application/json")}};
    const struct fetch fetch = {
        .server = server,
        .roots = buffer_view(&roots),
        .trusts_system = !buffer_length(&roots),
        .silence_ms = request->may_be_silent ? 0 : SILENCE_MS,
        .admit = server.scheme == SCHEME_HTTPS ? NULL : fetch_admit_loopback,
        .method = request->method,
        .target = slice_of(request->target),
        .fields = fields,
        .field_count = request->body.length ? 2 : 1,
        .body = request->body,
        .take = request->take,
        .context = request->context,
    };
    unsigned status = 0;
    answer = answer ? answer : &problem;
    bool is_whole = fetch_run(&fetch, &status, answer, error);
    if (is_whole && status == 200)
        return true;
    request->may_pass = !is_whole || status == 429 || status >= 500;
    if (is_whole)
        return explain_refusal(status, answer, error);
    return !status && error_prefix(error, "$" REMOTE_VARIABLE);
}
