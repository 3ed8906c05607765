/* The kind `aws`: the agent signs with placeholders, and the proxy signs again with the real key.
 */
#include "proxy/policy/kind/aws.h"

#include <openssl/rand.h>
#include <string.h>

#include "proxy/base/text.h"
#include "proxy/policy/eval/decide.h"
#include "tokenizer/base/ascii.h"
#include "tokenizer/secret_private.h"

enum {
    KEY_ID_LENGTH_MAX = 128,
    BUCKET_LENGTH_MIN = 3,
    BUCKET_LENGTH_MAX = 63,
    PLACEHOLDER_RANDOM_LENGTH = 7,
    /* A session token opens with its version, region and account, as other people's do. */
    TOKEN_COMMON_MAX = 256,
    TOKEN_SHORT_MAX = 128,
};

static bool consists_of(struct slice text, const char *others)
{
    for (size_t i = 0; i < text.length; i++) {
        if (!ascii_is_alnum(text.data[i]) && !ascii_is_one_of(text.data[i], others))
            return false;
    }
    return true;
}

static bool is_one_word(const struct secret *part)
{
    return text_is_visible(secret_expose(part));
}

static bool read_token(const struct secret *value, struct kind_key *key, struct error *error)
{
    if (!kind_read_member(value, "SessionToken", false, &key->parts[AWS_SESSION_TOKEN], error))
        return false;
    if (!key->parts[AWS_SESSION_TOKEN])
        return !slice_starts_with(secret_expose(key->parts[AWS_KEY_ID]), SLICE("ASIA")) ||
               error_set(error,
                         "the key is a temporary one, but the value has no \"SessionToken\"");
    if (!is_one_word(key->parts[AWS_SESSION_TOKEN]))
        return error_set(error, "the value's \"SessionToken\" holds a space or is not ASCII");
    struct slice token = secret_expose(key->parts[AWS_SESSION_TOKEN]);
    size_t common = token.length <= TOKEN_SHORT_MAX ? 0 : token.length / 3;
    key->parts[AWS_SESSION_TOKEN_TAIL] =
        secret_new(slice_drop(token, common < TOKEN_COMMON_MAX ? common : TOKEN_COMMON_MAX));
    return key->parts[AWS_SESSION_TOKEN_TAIL] || error_set(error, "out of memory");
}

static bool read_value(const struct secret *value, struct kind_key *key, struct error *error)
{
    if (!kind_read_member(value, "AccessKeyId", true, &key->parts[AWS_KEY_ID], error) ||
        !kind_read_member(value, "SecretAccessKey", true, &key->parts[AWS_SECRET_KEY], error))
        return error_prefix(error, "expected what 'aws configure export-credentials' prints");
    struct slice key_id = secret_expose(key->parts[AWS_KEY_ID]);
    if (key_id.length > KEY_ID_LENGTH_MAX || !consists_of(key_id, "-._@"))
        return error_set(error, "the value's \"AccessKeyId\" is not the id of a key");
    if (!is_one_word(key->parts[AWS_SECRET_KEY]))
        return error_set(error, "the value's \"SecretAccessKey\" holds a space or is not ASCII");
    /* One that cannot be read is left for AWS to enforce. */
    key->expires_ms = kind_find_moment_ms(secret_expose(value), "/Expiration");
    return read_token(value, key, error);
}

static bool is_lower_case(struct slice text)
{
    for (size_t i = 0; i < text.length; i++) {
        if (ascii_lower(text.data[i]) != text.data[i])
            return false;
    }
    return true;
}

static bool check_name(const char *text, struct error *error)
{
    return (sigv4_is_name(slice_of(text)) && is_lower_case(slice_of(text))) ||
           error_set(error, "expected one name of lower-case letters, digits and hyphens; repeat "
                            "the option for more");
}

static bool check_bucket(const char *text, struct error *error)
{
    struct slice name = slice_of(text);
    bool fits = name.length >= BUCKET_LENGTH_MIN && name.length <= BUCKET_LENGTH_MAX &&
                consists_of(name, ".-") && ascii_is_alnum(text[0]) &&
                ascii_is_alnum(text[name.length - 1]) && is_lower_case(name);
    return fits || error_set(error, "expected a bucket's name alone: 3 to 63 lower-case letters, "
                                    "digits, dots and hyphens");
}

static bool check(const struct secret_record *secret, struct error *error)
{
    if (secret->slots.count)
        return error_set(error, "a secret of the kind aws takes no --in: SigV4 has its own places");
    if (!consists_of(slice_of(secret->placeholder), ""))
        return error_set(error, "the placeholder stands for a key's id: use letters and digits");
    /* Else it would pass for a limit that it is not. */
    if (kind_option_at(secret, "bucket", 0) && !secret->hosts_follow_kind)
        return error_set(error, "--bucket opens AWS's own hosts, and limits no other. With --host, "
                                "name the bucket in the pattern, and drop --bucket or give "
                                "--bucket none");
    return true;
}

/* With the length and alphabet of a real id, which some tools check. */
static bool make_placeholder(struct buffer *out)
{
    static const char alphabet[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZ234567";
    unsigned char bytes[PLACEHOLDER_RANDOM_LENGTH];
    if (RAND_bytes(bytes, sizeof bytes) != 1)
        return false;
    buffer_append_text(out, "AKIACOATCHECK");
    for (size_t i = 0; i < sizeof bytes; i++)
        buffer_append_byte(out, alphabet[bytes[i] % (sizeof alphabet - 1)]);
    return !out->failed;
}

static bool add_variable(struct text_list *variables, const char *name, const char *value)
{
    SCOPED(buffer_release) struct buffer line = BUFFER_UP_TO(HTTP_HEAD_MAX);
    buffer_printf(&line, "%s=%s", name, value);
    const char *text = buffer_string(&line);
    return !line.failed && text_list_add(variables, text);
}

static bool add_variables(const struct secret_record *secret, struct text_list *variables)
{
    const char *region = kind_option_at(secret, "region", 0);
    /* Only signatures that are thrown away depend on this key, so one serves for all. */
    return add_variable(variables, "AWS_SECRET_ACCESS_KEY",
                        "coatcheck0000000000000000000000000000000") &&
           /* Else an SDK that learns the account, as from a table's ARN, puts it in the host. */
           add_variable(variables, "AWS_ACCOUNT_ID_ENDPOINT_MODE", "disabled") &&
           (!region || (add_variable(variables, "AWS_REGION", region) &&
                        add_variable(variables, "AWS_DEFAULT_REGION", region) &&
                        add_variable(variables, "AWS_STS_REGIONAL_ENDPOINTS", "regional")));
}

static struct kind_verdict judge_scope(const struct secret_record *secret,
                                       const struct aws_claim *claim, const char *host)
{
    bool is_for_bucket = strcmp(claim->service, "s3") == 0 && kind_option_at(secret, "bucket", 0);
    /* A few signing names have capitals, and an option has none. */
    char service[AWS_NAME_SIZE] = "";
    for (size_t i = 0; claim->service[i]; i++)
        service[i] = ascii_lower(claim->service[i]);
    if (!is_for_bucket && !kind_option_admits(secret, "service", slice_of(service)))
        return (struct kind_verdict){REASON_PLACEHOLDER_MISDIRECTED,
                                     .message = "The key is not meant for this AWS service."};
    if (!aws_admits_region(secret, claim, host))
        return (struct kind_verdict){REASON_PLACEHOLDER_MISDIRECTED,
                                     .message = "The key is not meant for this AWS region."};
    return (struct kind_verdict){0};
}

static struct kind_verdict judge(const struct kind_key *key, const struct policy_request *request,
                                 int64_t now_ms)
{
    if (record_is_expired(key->expires_ms, now_ms))
        return (struct kind_verdict){
            REASON_SECRET_EXPIRED,
            .message = "The temporary AWS key is past its Expiration; the operator can rotate it."};
    /* Such a value is refused when it is given, but an older version may have stored it. */
    if (aws_fields_are_swapped(key->parts[AWS_KEY_ID], key->parts[AWS_SECRET_KEY]))
        return (struct kind_verdict){
            REASON_UNSIGNABLE,
            .message = "The AWS key's id and secret key are swapped; the operator can rotate it."};
    const struct secret_record *secret = key->record;
    const struct http_head head = {.target = request->message.target,
                                   .fields = (struct field *)request->message.fields,
                                   .field_count = request->message.field_count};
    struct aws_claim claim;
    const char *problem = aws_read_claim(&claim, secret, &head, now_ms);
    if (problem || claim.has_lapsed)
        return (struct kind_verdict){
            REASON_UNSIGNABLE, .message = problem ? problem : "The presigned URL has expired."};

    struct kind_verdict verdict = judge_scope(secret, &claim, request->destination->host.name);
    if (!verdict.reason)
        verdict = aws_judge_call(&claim, request);
    verdict.signs_body |= claim.payload == AWS_PAYLOAD_TO_HASH;
    verdict.signs_masked_body = claim.payload == AWS_PAYLOAD_HASHED;
    verdict.masks_leaks = kind_option_at(secret, "mask-toward", 0) &&
                          kind_option_admits(secret, "mask-toward", slice_of(claim.service));
    return verdict;
}

/* When a signature does not match, which an agent can arrange, S3 spells the request that it
 * expected as spaced hex, session token and all. */
static void mask_refusal(struct buffer *body)
{
    const struct slice tag = SLICE("<CanonicalRequestBytes>");
    char *bytes = buffer_bytes(body);
    size_t length = buffer_length(body);
    for (size_t at = 0; at < length;) {
        at += slice_find(slice_drop(buffer_view(body), at), tag) + tag.length;
        for (; at < length && bytes[at] != '<'; at++)
            bytes[at] = bytes[at] == ' ' ? ' ' : '0';
    }
}

const struct kind aws_kind = {
    .name = "aws",
    .options =
        (const struct kind_option[]){
            {"region", .check = check_name, .check_new = aws_check_new_region},
            {"service", .check = check_name, .check_new = aws_check_new_service,
             .implies = aws_implied_service},
            {"bucket", .check = check_bucket},
            {"mask-toward", .check = check_name, .check_new = aws_check_new_service,
             .implies = aws_implied_service},
            {0},
        },
    .variable = "AWS_ACCESS_KEY_ID",
    .slots = (const char *const[]){"header:Authorization", "query:X-Amz-Credential",
                                   "query:AWSAccessKeyId", NULL},
    .placeholder_has_scope = true,
    .find_slip = aws_find_slip,
    .accept = aws_accept,
    .read = read_value,
    .private_parts = 1U << AWS_SECRET_KEY | 1U << AWS_SESSION_TOKEN_TAIL,
    .check = check,
    .list_hosts = aws_list_hosts,
    .make_placeholder = make_placeholder,
    .add_variables = add_variables,
    .judge = judge,
    .sign = aws_sign,
    .mask_refusal = mask_refusal,
};
