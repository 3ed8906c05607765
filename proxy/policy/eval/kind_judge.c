#include "proxy/policy/eval/kind_judge.h"

#include <stdio.h>

#include "proxy/policy/eval/mentions.h"
#include "proxy/policy/eval/override.h"
#include "proxy/policy/model/kind_aws.h"
#include "proxy/policy/model/path.h"
#include "tokenizer/base/ascii.h"
#include "tokenizer/base/encode.h"
#include "tokenizer/base/glob.h"

#define LIST(...) ((const char *const[]){__VA_ARGS__, NULL})

/*
 * The calls to AWS whose answer is a credential, which the proxy could not keep from the agent.
 * docs/kinds.md lists them. AWS accepts a signature only at the service that it names, so the name
 * in the request can be relied on.
 */
static const struct aws_service {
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

/*
 * What a request asks for. It may name an action in several places, and which of them AWS obeys is
 * not known, so every name counts, and a request that could hide one is refused.
 */
struct aws_call {
    const struct aws_service *service;
    size_t actions;
    bool mints;
    bool is_unclear;
};

static void note_action(struct aws_call *call, struct slice action)
{
    call->actions++;
    call->is_unclear |= !action.length;
    for (size_t i = 0; i < action.length; i++)
        call->is_unclear |= !ascii_is_alnum(action.data[i]);
    call->mints |=
        slice_is_among_nocase(action, call->service->actions) != call->service->only_those_pass;
}

static void note_parameter(struct aws_call *call, struct slice escaped)
{
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(escaped.length);
    percent_decode(&text, escaped);
    call->is_unclear |= text.failed;
    struct slice value = buffer_view(&text);
    struct slice name = slice_trim(slice_cut(&value, '='));
    if (slice_equal_nocase(name, SLICE("Action")) || slice_equal_nocase(name, SLICE("Operation")))
        note_action(call, value);
}

static void note_form(struct aws_call *call, struct slice form)
{
    /* Another character set, or a compressed or multipart body, could hide an action. */
    for (size_t i = 0; i < form.length; i++)
        call->is_unclear |= ascii_is_control(form.data[i]);
    while (form.length) {
        for (struct slice item = slice_cut(&form, '&'); item.length;)
            note_parameter(call, slice_cut(&item, ';'));
    }
}

static void note_fields(struct aws_call *call, const struct swap_message *message)
{
    for (size_t i = 0; i < message->field_count; i++) {
        const struct field *field = &message->fields[i];
        call->is_unclear |= slice_equal_nocase(field->name, SLICE("Content-Encoding"));
        if (!slice_equal_nocase(field->name, SLICE("X-Amz-Target")))
            continue;
        struct slice action = field->value;
        slice_cut(&action, '.'); /* SERVICE_VERSION.ACTION */
        note_action(call, action);
    }
}

/* Every mention of WithDecryption must plainly be false. */
static void note_decryption(struct aws_call *call, const struct swap_message *message)
{
    SCOPED(buffer_release) struct buffer text = {0};
    call->is_unclear |= mentions_read(&text, message) != NULL;
    const struct slice name = SLICE("WithDecryption");
    for (struct slice rest = buffer_view(&text); rest.length; rest = slice_drop(rest, 1)) {
        if (ascii_lower(rest.data[0]) != 'w' || !slice_starts_with_nocase(rest, name))
            continue;
        struct slice value = slice_drop(rest, name.length);
        while (value.length && ascii_is_one_of(value.data[0], "\": \t\r\n"))
            value = slice_drop(value, 1);
        call->mints |= !slice_starts_with(value, SLICE("false"));
    }
}

static bool has_parameter(const struct policy_request *request, struct slice name)
{
    SCOPED(buffer_release) struct buffer text = {0};
    return mentions_read(&text, &(struct swap_message){.target = request->message.target}) ||
           slice_contains(buffer_view(&text), name);
}

static void note_path(struct aws_call *call, const struct policy_request *request)
{
    struct slice target = request->message.target;
    SCOPED(path_release) struct path path = {.sent = slice_cut(&target, '?')};
    bool has_override = override_find_methods(request->method, &request->message).overrides;
    call->is_unclear = path_is_ambiguous(&path);
    for (const char *const *line = call->service->paths; *line && !call->is_unclear; line++) {
        struct slice rest = slice_of(*line);
        bool has_method = rest.data[0] == '/' ||
                          slice_equal_nocase(slice_cut(&rest, ' '), request->method) ||
                          has_override;
        call->mints |= has_method &&
                       path_match_endpoint(&path, slice_cut(&rest, '?')) != MATCH_NO &&
                       (!rest.length || has_parameter(request, rest));
    }
}

static void note_actions(struct aws_call *call, const struct policy_request *request)
{
    const struct aws_service *service = call->service;
    struct slice query = request->message.target;
    struct slice path = slice_cut(&query, '?');
    bool is_root = slice_equal(path, SLICE("/"));
    note_form(call, query);
    note_fields(call, &request->message);
    if (service->takes_forms)
        note_form(call, slice_take(request->message.body, DECIDE_BODY_MAX));
    if (service->takes_forms || service->decrypts)
        call->is_unclear |=
            request->body == BODY_OVERSIZE || request->message.body.length > DECIDE_BODY_MAX;
    if (service->decrypts && !call->is_unclear)
        note_decryption(call, &request->message);
    if (is_root || !service->has_paths) {
        call->is_unclear |= !is_root || !call->actions;
        return;
    }
    /* RPC v2 has the action in the path, and a model's endpoint takes bodies in any coding. */
    SCOPED(path_release) struct path read = {.sent = path};
    call->is_unclear = path_is_ambiguous(&read);
    for (const char *const *name = service->actions; *name && !call->is_unclear; name++) {
        char glob[GLOB_LENGTH_MAX];
        (void)snprintf(glob, sizeof glob, "/**operation/*%s", *name);
        call->mints |= path_match_endpoint(&read, slice_of(glob)) != MATCH_NO;
    }
}

static struct kind_verdict refuse_with(enum reason reason, const char *message)
{
    return (struct kind_verdict){.reason = reason, .message = message};
}

static struct kind_verdict judge_action(const struct aws_claim *claim,
                                        const struct policy_request *request)
{
    struct aws_call call = {0};
    for (size_t i = 0; i < COUNT_OF(services) && !call.service; i++) {
        if (slice_equal_nocase(slice_of(claim->service), slice_of(services[i].name)))
            call.service = &services[i];
    }
    if (!call.service)
        return (struct kind_verdict){0};
    if ((call.service->takes_forms || call.service->decrypts) && request->body == BODY_UNREAD)
        return (struct kind_verdict){.signs_body = true};

    if (call.service->paths)
        note_path(&call, request);
    else
        note_actions(&call, request);
    if (call.mints || (call.service->only_those_pass && !call.service->actions[0]))
        return refuse_with(REASON_MINTS_CREDENTIAL, MINTING_REFUSAL);
    if (call.is_unclear)
        return refuse_with(
            REASON_UNSIGNABLE,
            "Some calls to this AWS service create credentials, and this request does "
            "not say plainly which call it is.");
    return (struct kind_verdict){0};
}

struct kind_verdict kind_judge_aws_call(const struct aws_claim *claim,
                                        const struct policy_request *request)
{
    struct kind_verdict verdict = judge_action(claim, request);
    verdict.signs_body |= claim->payload == AWS_PAYLOAD_TO_HASH;
    verdict.signs_masked_body = claim->payload == AWS_PAYLOAD_HASHED;
    return verdict;
}

static struct kind_verdict judge_scope(const struct secret_record *secret,
                                       const struct aws_claim *claim, const char *host)
{
    bool is_for_bucket =
        strcmp(claim->service, "s3") == 0 && kind_option_at(&secret->kind_options, "bucket", 0);
    /* A few signing names have capitals, and an option has none. */
    char service[AWS_NAME_SIZE] = "";
    for (size_t i = 0; claim->service[i]; i++)
        service[i] = ascii_lower(claim->service[i]);
    if (!is_for_bucket && !kind_option_admits(&secret->kind_options, "service", slice_of(service)))
        return refuse_with(REASON_PLACEHOLDER_MISDIRECTED,
                           "The key is not meant for this AWS service.");
    if (!aws_admits_region(secret, claim, host))
        return refuse_with(REASON_PLACEHOLDER_MISDIRECTED,
                           "The key is not meant for this AWS region.");
    return (struct kind_verdict){0};
}

static struct kind_verdict judge_aws(const struct kind_key *key,
                                     const struct policy_request *request, int64_t now_ms)
{
    if (record_is_expired(key->expires_ms, now_ms))
        return refuse_with(
            REASON_SECRET_EXPIRED,
            "The temporary AWS key is past its Expiration; the operator can rotate it.");
    /* Such a value is refused when it is given, but an older version may have stored it. */
    if (aws_fields_are_swapped(key))
        return refuse_with(
            REASON_UNSIGNABLE,
            "The AWS key's id and secret key are swapped; the operator can rotate it.");
    const struct secret_record *secret = key->record;
    const struct http_head head = {.target = request->message.target,
                                   .fields = (struct field *)request->message.fields,
                                   .field_count = request->message.field_count};
    struct aws_claim claim;
    const char *problem = aws_read_claim(&claim, key, &head, now_ms);
    if (problem || claim.has_lapsed)
        return refuse_with(REASON_UNSIGNABLE, problem ? problem : "The presigned URL has expired.");

    struct kind_verdict verdict = judge_scope(secret, &claim, request->destination->host.name);
    if (!verdict.reason)
        verdict = kind_judge_aws_call(&claim, request);
    verdict.masks_leaks =
        kind_option_at(&secret->kind_options, "mask-toward", 0) &&
        kind_option_admits(&secret->kind_options, "mask-toward", slice_of(claim.service));
    return verdict;
}

struct kind_verdict kind_judge(const struct kind_key *key, const struct policy_request *request,
                               int64_t now_ms)
{
    if (key->kind == &aws_kind)
        return judge_aws(key, request, now_ms);
    /* A kind that signs, and has no case above, is given the whole body. */
    return (struct kind_verdict){.signs_body = key->kind->sign != NULL};
}
