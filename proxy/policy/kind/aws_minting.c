/* The calls to AWS whose answer is a credential. docs/kinds.md lists them. */
#include <stdio.h>

#include "proxy/policy/eval/decide.h"
#include "proxy/policy/eval/mentions.h"
#include "proxy/policy/eval/override.h"
#include "proxy/policy/kind/aws.h"
#include "proxy/policy/model/path.h"
#include "tokenizer/base/ascii.h"
#include "tokenizer/base/encode.h"
#include "tokenizer/base/glob.h"

#define LIST(...) ((const char *const[]){__VA_ARGS__, NULL})

/* AWS accepts a signature only at the service that it names, so that name can be relied on. */
static const struct service {
    const char *name;
    const char *const *actions;
    bool only_those_pass; /* else only those are refused */
    bool takes_forms;     /* the action is a parameter, perhaps in the body */
    bool has_paths;       /* other paths than / are in use too */
    bool decrypts;        /* any call shows secrets if its body asks for WithDecryption */
    /* Of a service that has no actions: `[METHOD ]GLOB` for each call that is refused. After a `?`
     * stands a parameter that the call must have. */
    const char *const *paths;
} services[] = {
    {"acm", .actions = LIST("ExportCertificate", "GetAcmeExternalAccountBindingCredentials")},
    {"airflow", .paths = LIST("/clitoken/*", "/webtoken/*")},
    {"amplifyuibuilder", .paths = LIST("/tokens/**")},
    {"apigateway", .paths = LIST("POST /apikeys", "PATCH /apikeys/*", "/apikeys**?includeValue")},
    {"appsync", .paths = LIST("GET /v1/apis/*/apikeys", "POST /v1/apis/*/apikeys**")},
    {"athena", .actions = LIST("CreatePresignedNotebookUrl", "GetSessionEndpoint")},
    {"awsssoportal", .paths = LIST("/federation/credentials")},
    {"bedrock-agentcore", .paths = LIST("/identities/api-key", "/identities/*/token",
                                        "/identities/GetWorkloadAccessToken*")},
    {"codeartifact", .paths = LIST("/v1/authorization-token")},
    {"codebuild", .actions = LIST("StartSandboxConnection")},
    {"codepipeline",
     .actions = LIST("GetJobDetails", "GetThirdPartyJobDetails", "PollForJobs", "ListWebhooks")},
    {"cognito-identity", .actions = LIST("GetCredentialsForIdentity", "GetOpenIdToken",
                                         "GetOpenIdTokenForDeveloperIdentity")},
    {"cognito-idp",
     .actions = LIST("InitiateAuth", "AdminInitiateAuth", "RespondToAuthChallenge",
                     "AdminRespondToAuthChallenge", "GetTokensFromRefreshToken", "GetClientToken",
                     "AdminSetUserPassword", "CreateUserPoolClient", "DescribeUserPoolClient",
                     "UpdateUserPoolClient", "AddUserPoolClientSecret")},
    {"connect", .paths = LIST("/user/federate/*", "/auth/code/*")},
    {"datazone", .paths = LIST("/v2/domains/*/environments/*/credentials")},
    {"deadline", .paths = LIST("/*/farms/**/*-roles")},
    {"ec2",
     .actions = LIST("CreateKeyPair", "ImportKeyPair", "GetPasswordData",
                     "ExportVerifiedAccessInstanceClientConfiguration"),
     .takes_forms = true},
    {"ec2-instance-connect", .actions = LIST("SendSSHPublicKey", "SendSerialConsoleSSHPublicKey")},
    {"ecr", .actions = LIST("GetAuthorizationToken")},
    {"ecr-public", .actions = LIST("GetAuthorizationToken")},
    {"eks-auth", .paths = LIST("/clusters/*/assume-role-for-pod-identity")},
    {"elasticmapreduce", .actions = LIST("GetClusterSessionCredentials", "GetSessionEndpoint")},
    {"emr-containers", .paths = LIST("/virtualclusters/*/endpoints/*/credentials")},
    {"emr-serverless", .paths = LIST("/applications/*/sessions/*/endpoint")},
    {"finspace-api", .paths = LIST("/credentials/programmatic", "/user/*/password",
                                   "/datasets/**/external-access-details")},
    {"gamelift",
     .actions = LIST("CreateBuild", "RequestUploadCredentials", "GetComputeAccess",
                     "GetComputeAuthToken", "GetInstanceAccess"),
     .has_paths = true},
    {"grafana",
     .paths = LIST("POST /workspaces/*/apikeys", "POST /workspaces/*/serviceaccounts/*/tokens")},
    {"iam",
     .actions =
         LIST("CreateAccessKey", "CreateLoginProfile", "UpdateLoginProfile", "ChangePassword",
              "CreateServiceSpecificCredential", "ResetServiceSpecificCredential",
              "UploadSSHPublicKey", "UploadSigningCertificate", "CreateVirtualMFADevice"),
     .takes_forms = true},
    {"iot", .paths = LIST("/keys-and-certificate", "POST /certificates", "/certificate/register*",
                          "/provisioning-templates/*/provisioning-claim")},
    {"iotsecuredtunneling", .actions = LIST("OpenTunnel", "RotateTunnelAccessToken")},
    {"lakeformation", .paths = LIST("/AssumeDecoratedRoleWithSAML", "/GetTemporary*Credentials")},
    {"license-manager", .actions = LIST("CreateToken", "GetAccessToken")},
    {"lightsail",
     .actions = LIST("CreateBucketAccessKey", "CreateContainerServiceRegistryLogin",
                     "CreateKeyPair", "ImportKeyPair", "DownloadDefaultKeyPair",
                     "GetInstanceAccessDetails", "GetRelationalDatabaseMasterUserPassword")},
    {"redshift",
     .actions = LIST("GetClusterCredentials", "GetClusterCredentialsWithIAM",
                     "GetIdentityCenterAuthToken"),
     .takes_forms = true},
    {"redshift-serverless", .actions = LIST("GetCredentials", "GetIdentityCenterAuthToken")},
    {"rolesanywhere", .paths = LIST("POST /trustanchors", "PATCH /trustanchor/*")},
    {"route53domains",
     .actions = LIST("RetrieveDomainAuthCode", "TransferDomainToAnotherAwsAccount")},
    {"s3express", .actions = LIST(NULL), .only_those_pass = true},
    {"sagemaker",
     .actions = LIST("CreatePresignedDomainUrl", "CreatePresignedNotebookInstanceUrl",
                     "CreatePresignedMlflowAppUrl", "CreatePresignedMlflowTrackingServerUrl",
                     "CreatePartnerAppPresignedUrl"),
     .has_paths = true},
    {"secretsmanager", .actions = LIST("GetSecretValue", "BatchGetSecretValue")},
    {"signin", .paths = LIST("/v1/token")},
    {"ssm", .actions = LIST("CreateActivation", "GetAccessToken"), .decrypts = true},
    {"sso-oauth", .paths = LIST("/token", "/client/register")},
    {"sts", .actions = LIST("GetCallerIdentity", "GetAccessKeyInfo", "DecodeAuthorizationMessage"),
     .only_those_pass = true, .takes_forms = true},
    {"transfer", .actions = LIST("ImportSshPublicKey")},
    {"workmail", .actions = LIST("AssumeImpersonationRole", "ResetPassword")},
};

/* Every name of an action that a request holds, wherever AWS might look for it. */
struct survey {
    const struct service *service;
    size_t actions;
    bool mints;
    bool is_unclear;
};

static void note_action(struct survey *survey, struct slice action)
{
    survey->actions++;
    survey->is_unclear |= !action.length;
    for (size_t i = 0; i < action.length; i++)
        survey->is_unclear |= !ascii_is_alnum(action.data[i]);
    bool is_listed = false;
    for (const char *const *name = survey->service->actions; *name; name++)
        is_listed |= slice_equal_nocase(action, slice_of(*name));
    survey->mints |= is_listed != survey->service->only_those_pass;
}

static void note_parameter(struct survey *survey, struct slice escaped)
{
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(escaped.length);
    percent_decode(&text, escaped);
    survey->is_unclear |= text.failed;
    struct slice value = buffer_view(&text);
    struct slice name = slice_trim(slice_cut(&value, '='));
    if (slice_equal_nocase(name, SLICE("Action")) || slice_equal_nocase(name, SLICE("Operation")))
        note_action(survey, value);
}

static void note_form(struct survey *survey, struct slice form)
{
    /* Another character set, or a compressed or multipart body, could hide an action. */
    for (size_t i = 0; i < form.length; i++)
        survey->is_unclear |= ascii_is_control(form.data[i]);
    while (form.length) {
        for (struct slice item = slice_cut(&form, '&'); item.length;)
            note_parameter(survey, slice_cut(&item, ';'));
    }
}

static void note_fields(struct survey *survey, const struct swap_message *message)
{
    for (size_t i = 0; i < message->field_count; i++) {
        const struct field *field = &message->fields[i];
        survey->is_unclear |= slice_equal_nocase(field->name, SLICE("Content-Encoding"));
        if (!slice_equal_nocase(field->name, SLICE("X-Amz-Target")))
            continue;
        struct slice action = field->value;
        slice_cut(&action, '.'); /* SERVICE_VERSION.ACTION */
        note_action(survey, action);
    }
}

/* Every mention of it must plainly be false. */
static void note_decryption(struct survey *survey, const struct swap_message *message)
{
    SCOPED(buffer_release) struct buffer text = {0};
    survey->is_unclear |= mentions_read(&text, message) != NULL;
    const struct slice name = SLICE("WithDecryption");
    for (struct slice rest = buffer_view(&text); rest.length; rest = slice_drop(rest, 1)) {
        if (ascii_lower(rest.data[0]) != 'w' || !slice_starts_with_nocase(rest, name))
            continue;
        struct slice value = slice_drop(rest, name.length);
        while (value.length && ascii_is_one_of(value.data[0], "\": \t\r\n"))
            value = slice_drop(value, 1);
        survey->mints |= !slice_starts_with(value, SLICE("false"));
    }
}

static bool has_parameter(const struct policy_request *request, struct slice name)
{
    SCOPED(buffer_release) struct buffer text = {0};
    return mentions_read(&text, &(struct swap_message){.target = request->message.target}) ||
           slice_contains(buffer_view(&text), name);
}

static void note_path(struct survey *survey, const struct policy_request *request)
{
    struct slice target = request->message.target;
    SCOPED(path_release) struct path path = {.sent = slice_cut(&target, '?')};
    bool has_override = override_find_methods(request->method, &request->message).overrides;
    survey->is_unclear = path_is_ambiguous(&path);
    for (const char *const *line = survey->service->paths; *line && !survey->is_unclear; line++) {
        struct slice rest = slice_of(*line);
        bool has_method = rest.data[0] == '/' ||
                          slice_equal_nocase(slice_cut(&rest, ' '), request->method) ||
                          has_override;
        survey->mints |= has_method &&
                         path_match_endpoint(&path, slice_cut(&rest, '?')) != MATCH_NO &&
                         (!rest.length || has_parameter(request, rest));
    }
}

static void note_actions(struct survey *survey, const struct policy_request *request)
{
    const struct service *service = survey->service;
    struct slice query = request->message.target;
    struct slice path = slice_cut(&query, '?');
    bool is_root = slice_equal(path, SLICE("/"));
    note_form(survey, query);
    note_fields(survey, &request->message);
    if (service->takes_forms)
        note_form(survey, slice_take(request->message.body, DECIDE_BODY_MAX));
    if (service->takes_forms || service->decrypts)
        survey->is_unclear |=
            request->body == BODY_OVERSIZE || request->message.body.length > DECIDE_BODY_MAX;
    if (service->decrypts && !survey->is_unclear)
        note_decryption(survey, &request->message);
    if (is_root || !service->has_paths) {
        survey->is_unclear |= !is_root || !survey->actions;
        return;
    }
    /* RPC v2 has the action in the path, and a model's endpoint takes bodies in any coding. */
    SCOPED(path_release) struct path read = {.sent = path};
    survey->is_unclear = path_is_ambiguous(&read);
    for (const char *const *name = service->actions; *name && !survey->is_unclear; name++) {
        char glob[GLOB_LENGTH_MAX];
        (void)snprintf(glob, sizeof glob, "/**operation/*%s", *name);
        survey->mints |= path_match_endpoint(&read, slice_of(glob)) != MATCH_NO;
    }
}

static const struct service *find_service(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(services); i++) {
        if (slice_equal_nocase(slice_of(name), slice_of(services[i].name)))
            return &services[i];
    }
    return NULL;
}

struct kind_verdict aws_judge_call(const struct aws_claim *claim,
                                   const struct policy_request *request)
{
    struct survey survey = {.service = find_service(claim->service)};
    if (!survey.service)
        return (struct kind_verdict){0};
    if ((survey.service->takes_forms || survey.service->decrypts) && request->body == BODY_UNREAD)
        return (struct kind_verdict){.signs_body = true};

    if (survey.service->paths)
        note_path(&survey, request);
    else
        note_actions(&survey, request);
    if (survey.mints || (survey.service->only_those_pass && !survey.service->actions[0]))
        return (struct kind_verdict){REASON_MINTS_CREDENTIAL, .message = MINTING_REFUSAL};
    if (survey.is_unclear)
        return (struct kind_verdict){
            REASON_UNSIGNABLE,
            .message = "Some calls to this AWS service create credentials, and this request does "
                       "not say plainly which call it is."};
    return (struct kind_verdict){0};
}
