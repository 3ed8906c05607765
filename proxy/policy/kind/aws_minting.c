/* The calls to AWS whose answer is a credential. docs/kinds.md lists them. */
#include "proxy/policy/decide.h"
#include "proxy/policy/kind/aws.h"
#include "tokenizer/base/ascii.h"
#include "tokenizer/base/encode.h"

#define ACTIONS(...) ((const char *const[]){__VA_ARGS__, NULL})

/* AWS accepts a signature only at the service that it names, so that name can be relied on. */
static const struct service {
    const char *name;
    const char *const *actions;
    bool only_those_pass; /* else only those are refused */
    bool takes_forms;     /* the action is a parameter, perhaps in the body */
} services[] = {
    {"sts", ACTIONS("GetCallerIdentity", "GetAccessKeyInfo", "DecodeAuthorizationMessage"),
     .only_those_pass = true, .takes_forms = true},
    {"iam",
     ACTIONS("CreateAccessKey", "CreateLoginProfile", "UpdateLoginProfile",
             "CreateServiceSpecificCredential", "ResetServiceSpecificCredential",
             "UploadSSHPublicKey", "UploadSigningCertificate"),
     .takes_forms = true},
    {"ecr", ACTIONS("GetAuthorizationToken"), .takes_forms = false},
    {"ecr-public", ACTIONS("GetAuthorizationToken"), .takes_forms = false},
    {"s3express", ACTIONS(NULL), .only_those_pass = true},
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
    if (survey.service->takes_forms && request->body == BODY_UNREAD)
        return (struct kind_verdict){.signs_body = true};

    struct slice query = request->message.target;
    survey.is_unclear = !slice_equal(slice_cut(&query, '?'), SLICE("/"));
    note_form(&survey, query);
    note_fields(&survey, &request->message);
    if (survey.service->takes_forms) {
        survey.is_unclear |=
            request->body == BODY_OVERSIZE || request->message.body.length > DECIDE_BODY_MAX;
        note_form(&survey, slice_take(request->message.body, DECIDE_BODY_MAX));
    }
    if (survey.mints || !survey.service->actions[0])
        return (struct kind_verdict){
            REASON_MINTS_CREDENTIAL,
            .message = "This call to AWS would create a credential that the proxy does not hold."};
    if (survey.is_unclear || !survey.actions)
        return (struct kind_verdict){
            REASON_UNSIGNABLE,
            .message = "Some calls to this AWS service create credentials, and this request does "
                       "not say plainly which call it is."};
    return (struct kind_verdict){0};
}
