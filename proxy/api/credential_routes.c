/* What an agent needs to begin: its variables, their files, and the CA. No file is written here. */
#include "proxy/api/call.h"
#include "proxy/base/text.h"
#include "proxy/environment/credentials.h"
#include "proxy/environment/formats.h"

#define TEXT_TYPE "text/plain; charset=utf-8"

/* One request for an agent's key. */
struct credential_request {
    struct destination proxy;
    const char *folder;
    enum environment_format format;
};

typedef bool credential_writer(struct api_call *call, const struct credential_request *request,
                               struct store_txn *txn, const struct agent_record *agent);

static bool read_request(struct api_call *call, struct credential_request *request)
{
    const char *folder = query_form_value(&call->form, "dir");
    const char *format = query_form_value(&call->form, "format");
    *request = (struct credential_request){.folder = folder ? folder : AGENT_FOLDER,
                                           .format = ENVIRONMENT_JSON};
    if (!proxy_url_parse(slice_of(query_form_value(&call->form, "proxy")), &request->proxy))
        return api_fail(call, PROBLEM_INVALID, "proxy must be " PROXY_URL_FORMS);
    if (format && !environment_format_parse(format, &request->format))
        return api_fail(call, PROBLEM_INVALID, "format must be " ENVIRONMENT_FORMATS);
    struct slice path = slice_of(request->folder);
    if (!slice_starts_with(path, SLICE("/")) || path.length >= PATH_MAX - NAME_MAX ||
        !text_is_printable(path))
        return api_fail(call, PROBLEM_INVALID, "dir must be an absolute path, in printable text");
    return trust_check_folder(request->folder, &call->error) || api_blame(call, PROBLEM_INVALID);
}

static bool prepare_answer(struct api_call *call, const struct credential_request *request,
                           credential_writer *write, struct agent_record *agent)
{
    SCOPED(store_abort)
    struct store_txn *txn = store_begin(home_store(call->home), STORE_READ, &call->error);
    return txn && agent_record_get(txn, call->name, agent, &call->error) &&
           write(call, request, txn, agent);
}

/*
 * The answer is made before the record, and is thrown away if that fails. So the key is never newer
 * than its record, whatever rotates it meanwhile, and is that of the very agent that was judged.
 *
 * The operation is also what decides whose agent this is. If there is no answer it gets a dry run,
 * whose refusal comes first, since the other error may tell of an agent that is not the caller's.
 */
static bool hand_out(struct api_call *call, credential_writer *write)
{
    struct credential_request request;
    if (!read_request(call, &request))
        return false;
    SCOPED(agent_record_release) struct agent_record agent = {0};
    bool is_prepared = prepare_answer(call, &request, write, &agent);
    const struct handout handout = handout_of("env", &request.proxy);
    const struct admin_op op = {ADMIN_DISCLOSE_KEY, &agent_record_type, call->name,
                                .if_uid = agent.record.uid, .summary = handout.summary};
    if (is_prepared)
        return api_apply(call, &op, 1, NULL);
    SCOPED(admin_result_release) struct admin_result result = {0};
    struct admin_error error;
    return !admin_apply(&(struct admin){.home = call->home}, &call->actor, &op, 1, true, &result,
                        &error) &&
           api_fail_as_admin(call, &error);
}

static bool write_variables(struct api_call *call, const struct credential_request *request,
                            struct store_txn *txn, const struct agent_record *agent)
{
    SCOPED(environment_release) struct environment environment = {0};
    if (!credentials_get_environment(&environment, txn, agent, &request->proxy, request->folder,
                                     &call->error))
        return false;
    if (request->format == ENVIRONMENT_JSON) {
        environment_write_json(&call->json, NULL, &environment);
        return true;
    }
    call->media_type = TEXT_TYPE;
    return environment_append_lines(call->json.out, &environment, request->format, &call->error) ||
           api_blame(call, PROBLEM_INVALID);
}

static bool write_credentials(struct api_call *call, const struct credential_request *request,
                              struct store_txn *txn, const struct agent_record *agent)
{
    return credentials_write(&call->json, txn, agent, &request->proxy, &call->error);
}

static bool show_variables(struct api_call *call)
{
    return hand_out(call, write_variables);
}

static bool show_credentials(struct api_call *call)
{
    return hand_out(call, write_credentials);
}

static bool show_ca(struct api_call *call)
{
    SCOPED(ca_root_free) struct ca_root *root = home_load_ca(call->home, &call->error);
    SCOPED(public_ca_release) struct public_ca ca = {0};
    if (!root || !public_ca_of(&ca, root, &call->error))
        return false;
    buffer_append(call->json.out, buffer_view(&ca.pem));
    return true;
}

#define PROXY_PARAMETER                                                                     \
    {                                                                                       \
        "proxy", API_TEXT, .about = "Where the agent finds the proxy: [https://]HOST:PORT", \
                           .is_required = true                                              \
    }

static const struct api_schema variables_schema = {
    "Variables", .is_open = true,
    .members = MEMBERS({"https_proxy", API_TEXT, .is_required = true,
                        .about = "The proxy's URL, with the agent's key. The other variables, each "
                                 "secret's placeholder among them, are strings too"})};

static const struct api_schema credentials_schema = {
    "Credentials",
    .members = MEMBERS(
        {"agent", API_TEXT, .about = "Its name", .is_required = true},
        {"expires", API_TIME, .about = "Null for never", .is_required = true, .may_be_null = true},
        {"variables", API_TEXT_MAP, .about = "With paths in " AGENT_FOLDER, .is_required = true},
        {"files", API_TEXT_MAP, .is_required = true,
         .about = "The content of each login file, by the variable that names it"},
        {"ca", API_TEXT, .about = "The certificates to trust, as PEM", .is_required = true},
        {"ca_sha256", API_TEXT, .about = "The fingerprint of the certificate that signs, in hex",
         .is_required = true},
        {"warnings", API_TEXT,
         .about = "Of the agent, a secret or the CA that is past or near its end", .is_list = true,
         .is_required = true})};

const struct api_route credential_routes[] = {
    {"GET", "/v1/agents/{name}/env", PERMIT_ISSUE, show_variables,
     "Hand out an agent's variables, with its key",
     .parameters = MEMBERS(
         PROXY_PARAMETER,
         {"dir", API_TEXT, .about = "Where the agent has its files; " AGENT_FOLDER},
         {"format", API_TEXT, .about = "json (the default), or for text shell, dotenv or docker"}),
     .answer = &variables_schema, .other_media_type = TEXT_TYPE},
    {"GET", "/v1/agents/{name}/credentials", PERMIT_ISSUE, show_credentials,
     "Hand out an agent's variables, with its key, its login files and the CA",
     .parameters = MEMBERS(PROXY_PARAMETER), .answer = &credentials_schema},
    {"GET", "/v1/ca", PERMIT_ANY_ROLE, show_ca, "Read the certificates that agents must trust",
     .media_type = "application/x-pem-file"},
    {0},
};
