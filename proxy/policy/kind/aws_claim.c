/* Reads how a client signed a request to AWS. Its signature proves nothing, and is not checked. */
#include "proxy/policy/kind/aws.h"
#include "tokenizer/base/encode.h"
#include "tokenizer/swap/slot.h"

#define BAD_FORM                                                                                 \
    "Only requests signed with " SIGV4_ALGORITHM " (SigV4) and the placeholder as the key's id " \
    "can be signed again, and this is none. SigV4A is not supported."

enum {
    LIFETIME_MAX_S = 7 * 24 * 60 * 60
};

enum parameter {
    ALGORITHM,
    CREDENTIAL,
    DATE,
    LIFETIME,
    SIGNED_HEADERS,
    SIGNATURE,
    TOKEN,
    /* Of Signature Version 2, with which boto3 presigns unless told otherwise. */
    OLD_KEY_ID,
    OLD_EXPIRY,
    OLD_SIGNATURE,
    PARAMETER_COUNT,
};

static const char *const parameter_names[PARAMETER_COUNT] = {
    [ALGORITHM] = "X-Amz-Algorithm",
    [CREDENTIAL] = "X-Amz-Credential",
    [DATE] = "X-Amz-Date",
    [LIFETIME] = "X-Amz-Expires",
    [SIGNED_HEADERS] = "X-Amz-SignedHeaders",
    [SIGNATURE] = "X-Amz-Signature",
    [TOKEN] = "X-Amz-Security-Token",
    [OLD_KEY_ID] = "AWSAccessKeyId",
    [OLD_EXPIRY] = "Expires",
    [OLD_SIGNATURE] = "Signature",
};

/* PARAMETER_COUNT for any other. */
static enum parameter parameter_named(struct slice escaped)
{
    SCOPED(buffer_release) struct buffer name = BUFFER_UP_TO(escaped.length);
    percent_decode(&name, escaped);
    enum parameter parameter = ALGORITHM;
    while (parameter < PARAMETER_COUNT &&
           !slice_equal_nocase(buffer_view(&name), slice_of(parameter_names[parameter])))
        parameter++;
    return parameter;
}

bool aws_is_signing_parameter(struct slice name)
{
    return parameter_named(name) != PARAMETER_COUNT;
}

/* The values, still escaped. */
struct query {
    struct slice values[PARAMETER_COUNT];
    bool has_repeats;
};

static struct query read_query(struct slice target)
{
    struct query query = {0};
    slice_cut(&target, '?');
    struct field field;
    while (slot_next_parameter(&target, &field)) {
        enum parameter parameter = parameter_named(field.name);
        if (parameter == PARAMETER_COUNT)
            continue;
        query.has_repeats |= query.values[parameter].length > 0;
        query.values[parameter] = field.value;
    }
    return query;
}

static bool adopt(struct aws_claim *claim, const struct secret_record *secret,
                  const struct sigv4_credential *credential)
{
    return slice_equal(credential->key_id, slice_of(secret->placeholder)) &&
           slice_to_string(credential->region, claim->region, sizeof claim->region) &&
           slice_to_string(credential->service, claim->service, sizeof claim->service);
}

static bool read_authorization(struct aws_claim *claim, const struct secret_record *secret,
                               struct slice value)
{
    struct sigv4_credential credential;
    struct slice signed_headers;
    return sigv4_parse_authorization(value, &credential, &signed_headers) &&
           adopt(claim, secret, &credential);
}

static bool read_presigned(struct aws_claim *claim, const struct secret_record *secret,
                           const struct query *query)
{
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(HTTP_HEAD_MAX);
    percent_decode(&text, query->values[CREDENTIAL]);
    struct sigv4_credential credential;
    return slice_equal(query->values[ALGORITHM], SLICE(SIGV4_ALGORITHM)) &&
           sigv4_parse_credential(buffer_view(&text), &credential) &&
           adopt(claim, secret, &credential) && sigv4_is_time(query->values[DATE]) &&
           slice_to_string(query->values[DATE], claim->time, sizeof claim->time) &&
           (!query->values[LIFETIME].length ||
            slice_to_number(query->values[LIFETIME], UINT32_MAX, &claim->lifetime_s));
}

/* The old form names no region. The host may, as in BUCKET.s3.REGION.amazonaws.com. */
static struct slice infer_region(const struct secret_record *secret, struct slice host)
{
    size_t end = slice_find(host, SLICE(".amazonaws.com"));
    struct slice label = {0};
    for (struct slice rest = slice_take(host, end); end < host.length && rest.length;)
        label = slice_cut(&rest, '.');
    if (sigv4_is_name(label) && !slice_starts_with(label, SLICE("s3")))
        return label;
    const char *first = kind_option_at(secret, "region", 0);
    return slice_of(first ? first : "us-east-1");
}

static bool read_old_presigned(struct aws_claim *claim, const struct secret_record *secret,
                               const struct query *query, struct slice host, int64_t now_ms)
{
    uint64_t now_s = (uint64_t)now_ms / 1000;
    uint64_t expiry_s = 0;
    if (!slice_to_number(query->values[OLD_EXPIRY], INT64_MAX, &expiry_s))
        return false;
    claim->has_lapsed = expiry_s <= now_s;
    uint64_t left_s = claim->has_lapsed ? 1 : expiry_s - now_s;
    claim->lifetime_s = left_s < LIFETIME_MAX_S ? left_s : LIFETIME_MAX_S;
    const struct sigv4_credential credential = {.key_id = query->values[OLD_KEY_ID],
                                                .region = infer_region(secret, host),
                                                .service = SLICE("s3")};
    return adopt(claim, secret, &credential);
}

const char *aws_read_payload(struct aws_claim *claim, const struct http_head *head)
{
    const struct slice name = SLICE("X-Amz-Content-Sha256");
    if (!http_find(head, name)) {
        bool is_unsigned = claim->is_presigned && sigv4_is_s3(slice_of(claim->service));
        claim->payload = is_unsigned ? AWS_PAYLOAD_UNSIGNED : AWS_PAYLOAD_TO_HASH;
        return NULL;
    }
    if (http_count(head, name) > 1)
        return "The request has more than one X-Amz-Content-Sha256.";
    struct slice value = http_value(head, name);
    unsigned char hash[SIGV4_HEX_LENGTH / 2];
    claim->payload =
        hex_decode(hash, sizeof hash, value) ? AWS_PAYLOAD_HASHED : AWS_PAYLOAD_UNSIGNED;
    if (claim->payload == AWS_PAYLOAD_HASHED || slice_equal(value, SLICE("UNSIGNED-PAYLOAD")))
        return NULL;
    if (!slice_equal(value, SLICE("STREAMING-UNSIGNED-PAYLOAD-TRAILER")))
        return "A payload whose chunks or events are signed one by one cannot be signed again. "
               "X-Amz-Content-Sha256 must be a hash, UNSIGNED-PAYLOAD or "
               "STREAMING-UNSIGNED-PAYLOAD-TRAILER.";
    /* Else the origin would join chunks that the leak guard has seen only apart. */
    return http_lists(head, SLICE("Content-Encoding"), SLICE("aws-chunked"))
               ? NULL
               : "A streaming payload needs Content-Encoding: aws-chunked.";
}

const char *aws_read_claim(struct aws_claim *claim, const struct secret_record *secret,
                           const struct http_head *head, int64_t now_ms)
{
    const struct query query = read_query(head->target);
    size_t in_header = http_count(head, SLICE("Authorization"));
    size_t in_query = query.values[CREDENTIAL].length > 0;
    size_t in_old_query = query.values[OLD_KEY_ID].length > 0;
    if (in_header + in_query + in_old_query > 1 || (!in_header && query.has_repeats))
        return "The request is signed more than once.";

    *claim = (struct aws_claim){.is_presigned = !in_header};
    bool is_read = false;
    if (in_header)
        is_read = read_authorization(claim, secret, http_value(head, SLICE("Authorization")));
    else if (in_query)
        is_read = read_presigned(claim, secret, &query);
    else
        is_read =
            read_old_presigned(claim, secret, &query, http_value(head, SLICE("Host")), now_ms);
    return is_read && slice_starts_with(head->target, SLICE("/")) ? aws_read_payload(claim, head)
                                                                  : BAD_FORM;
}
