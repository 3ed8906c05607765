/* Replaces a client's signature with one by the real key. */
#include "proxy/policy/kind/aws.h"
#include "proxy/policy/kind/signing.h"
#include "tokenizer/base/encode.h"
#include "tokenizer/secret_private.h"

#define PAYLOAD_HEADER SLICE("X-Amz-Content-Sha256")
#define TOKEN_HEADER SLICE("X-Amz-Security-Token")

enum {
    TEXT_MAX = 2 * HTTP_HEAD_MAX
};

struct draft {
    const struct kind_key *key;
    struct signing *signing;
    struct aws_claim claim;
    /* `request` points into the three buffers and the head. */
    struct sigv4_request request;
    struct buffer time, payload_hash, header_names;
    struct buffer signature;
};

static void draft_release(struct draft *draft)
{
    buffer_release(&draft->time);
    buffer_release(&draft->payload_hash);
    buffer_release(&draft->header_names);
    buffer_release(&draft->signature);
}

/* A body that was held may have changed. One that streams is as the client hashed it. */
static bool settle_payload(struct draft *draft)
{
    struct signing *signing = draft->signing;
    const struct field *declared = http_find(signing->head, PAYLOAD_HEADER);
    if (draft->claim.payload == AWS_PAYLOAD_UNSIGNED || (declared && !signing->body_is_whole)) {
        buffer_append(&draft->payload_hash, declared ? declared->value : SLICE("UNSIGNED-PAYLOAD"));
        return !draft->payload_hash.failed;
    }
    sigv4_append_payload_hash(&draft->payload_hash, signing->body);
    if (!declared && !sigv4_is_s3(slice_of(draft->claim.service)))
        return !draft->payload_hash.failed;
    return signing_set_field(signing, PAYLOAD_HEADER, &draft->payload_hash);
}

/* Once the fields are final. */
static bool describe(struct draft *draft)
{
    const struct http_head *head = draft->signing->head;
    sigv4_append_header_names(&draft->header_names, head->fields, head->field_count);
    draft->request = (struct sigv4_request){
        .method = head->method,
        .target = head->target,
        .fields = head->fields,
        .field_count = head->field_count,
        .signed_headers = buffer_view(&draft->header_names),
        .payload_hash = buffer_view(&draft->payload_hash),
        .time = buffer_view(&draft->time),
        .region = slice_of(draft->claim.region),
        .service = slice_of(draft->claim.service),
    };
    return !draft->header_names.failed && !draft->time.failed;
}

static bool compute_signature(struct draft *draft)
{
    sigv4_append_signature(&draft->signature, &draft->request,
                           secret_expose(draft->key->parts[AWS_SECRET_KEY]));
    return signing_note_signature(draft->signing, &draft->signature);
}

static bool sign_in_header(struct draft *draft)
{
    struct signing *signing = draft->signing;
    const struct secret *token = draft->key->parts[AWS_SESSION_TOKEN];
    SCOPED(buffer_release) struct buffer value = BUFFER_UP_TO(TEXT_MAX);
    if (token)
        buffer_append(&value, secret_expose(token));
    if ((token && !signing_set_field(signing, TOKEN_HEADER, &value)) ||
        !signing_set_field(signing, SLICE("X-Amz-Date"), &draft->time) || !describe(draft) ||
        !compute_signature(draft))
        return false;
    buffer_clear(&value);
    sigv4_append_authorization(&value, &draft->request,
                               secret_expose(draft->key->parts[AWS_KEY_ID]),
                               buffer_view(&draft->signature));
    return signing_set_field(signing, SLICE("Authorization"), &value);
}

/* Ends in `?` or `&`. */
static void append_unsigned_target(struct buffer *out, struct slice target)
{
    buffer_append(out, slice_cut(&target, '?'));
    buffer_append_byte(out, '?');
    while (target.length) {
        struct slice item = slice_cut(&target, '&');
        if (item.length && !aws_is_signing_parameter(slice_take(item, slice_find_byte(item, '='))))
            buffer_printf(out, "%.*s&", SLICE_ARGS(item));
    }
}

static void append_parameter(struct buffer *out, const char *name, struct slice value)
{
    buffer_printf(out, "&%s=", name);
    percent_encode(out, value, "");
}

static bool sign_in_query(struct draft *draft)
{
    const struct secret *token = draft->key->parts[AWS_SESSION_TOKEN];
    SCOPED(buffer_release) struct buffer credential = BUFFER_UP_TO(TEXT_MAX);
    SCOPED(buffer_release) struct buffer target = BUFFER_UP_TO(TEXT_MAX);
    if (!describe(draft))
        return false;
    sigv4_append_credential(&credential, &draft->request,
                            secret_expose(draft->key->parts[AWS_KEY_ID]));
    append_unsigned_target(&target, draft->request.target);
    buffer_append_text(&target, "X-Amz-Algorithm=" SIGV4_ALGORITHM);
    append_parameter(&target, "X-Amz-Credential", buffer_view(&credential));
    append_parameter(&target, "X-Amz-Date", draft->request.time);
    if (draft->claim.lifetime_s) {
        buffer_append_text(&target, "&X-Amz-Expires=");
        buffer_append_number(&target, draft->claim.lifetime_s);
    }
    append_parameter(&target, "X-Amz-SignedHeaders", draft->request.signed_headers);
    if (token)
        append_parameter(&target, "X-Amz-Security-Token", secret_expose(token));

    draft->request.target = buffer_view(&target);
    if (credential.failed || !compute_signature(draft))
        return false;
    append_parameter(&target, "X-Amz-Signature", buffer_view(&draft->signature));
    return signing_set_target(draft->signing, &target);
}

bool aws_sign_claim(const struct kind_key *key, const struct aws_claim *claim,
                    struct signing *signing)
{
    SCOPED(draft_release)
    struct draft draft = {
        .key = key,
        .signing = signing,
        .claim = *claim,
        .time = BUFFER_UP_TO(SIGV4_TIME_LENGTH),
        .payload_hash = BUFFER_UP_TO(SIGV4_HEX_LENGTH),
        .header_names = BUFFER_UP_TO(TEXT_MAX),
        .signature = BUFFER_UP_TO(SIGV4_HEX_LENGTH),
    };
    /* A presigned URL keeps its time, so that it expires when its maker meant it to. */
    if (draft.claim.time[0])
        buffer_append_text(&draft.time, draft.claim.time);
    else
        sigv4_append_time(&draft.time, signing->now_ms);
    http_remove(signing->head, TOKEN_HEADER);
    return settle_payload(&draft) &&
           (draft.claim.is_presigned ? sign_in_query(&draft) : sign_in_header(&draft));
}

bool aws_sign(const struct kind_key *key, struct signing *signing)
{
    struct aws_claim claim;
    return !aws_read_claim(&claim, key->record, signing->head, signing->now_ms) &&
           aws_sign_claim(key, &claim, signing);
}
