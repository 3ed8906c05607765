/*
 * The kind `aws`. The agent signs with a placeholder for the key's id and a made-up secret key, and
 * the proxy signs again with the real ones.
 */
#include "tokenizer/credential/aws.h"

#include <inttypes.h>
#include <openssl/rand.h>

#include "tokenizer/base/ascii.h"
#include "tokenizer/base/encode.h"
#include "tokenizer/credential/internal.h"
#include "tokenizer/shape/shape.h"
#include "tokenizer/swap/slot.h"

#define EXPECTED "expected what 'aws configure export-credentials' prints"
#define SWAPPED "\"AccessKeyId\" and \"SecretAccessKey\" look swapped"
#define BAD_FORM                                                                                 \
    "Only requests signed with " SIGV4_ALGORITHM " (SigV4) and the placeholder as the key's id " \
    "can be signed again, and this is none. SigV4A is not supported."
#define PAYLOAD_HEADER SLICE("X-Amz-Content-Sha256")
#define TOKEN_HEADER SLICE("X-Amz-Security-Token")

enum {
    KEY_ID_LENGTH_MAX = 128,
    BUCKET_LENGTH_MIN = 3,
    BUCKET_LENGTH_MAX = 63,
    PLACEHOLDER_RANDOM_LENGTH = 7,
    /* A session token opens with its version, region and account, as other people's do. */
    TOKEN_COMMON_MAX = 256,
    TOKEN_SHORT_MAX = 128,
    ID_LENGTH_MIN = 16,
    /* A random text this long may well be a secret key. The shortest, Backblaze's, has 31. */
    SECRET_LIKE_LENGTH = 28,
    /* No store's secret key is longer, and every session token of STS is. */
    SECRET_KEY_LENGTH_MAX = 128,
    LIFETIME_MAX_S = 7 * 24 * 60 * 60,
    TEXT_MAX = 2 * HTTP_HEAD_MAX,
};

/* The value */

/* The ids of AWS, Google's storage and Tencent. The last two are longer than their secret keys. */
static bool has_form_of_id(struct slice text)
{
    static const char *const prefixes[] = {"AKIA", "ASIA", "GOOG", "AKID", NULL};
    for (const char *const *prefix = prefixes; *prefix; prefix++) {
        if (slice_starts_with(text, slice_of(*prefix)))
            return text.length >= ID_LENGTH_MIN && shape_is_made_of(text, "");
    }
    return false;
}

bool aws_fields_are_swapped(const struct kind_key *key)
{
    return has_form_of_id(secret_expose(key->parts[AWS_SECRET_KEY])) &&
           !has_form_of_id(secret_expose(key->parts[AWS_KEY_ID]));
}

/* As `aws sts assume-role` and `aws iam create-access-key` print it, or by itself. */
static struct slice find_key(struct slice given)
{
    struct slice inner = member_find(given, "/Credentials");
    inner = inner.length ? inner : member_find(given, "/AccessKey");
    return slice_starts_with(inner, SLICE("{")) ? inner : given;
}

static bool read_fields(struct slice json, struct kind_key *key, struct error *error)
{
    return (member_read(json, "AccessKeyId", true, &key->parts[AWS_KEY_ID], error) &&
            member_read(json, "SecretAccessKey", true, &key->parts[AWS_SECRET_KEY], error) &&
            member_read(json, "SessionToken", false, &key->parts[AWS_SESSION_TOKEN], error)) ||
           error_prefix(error, EXPECTED);
}

/*
 * The id travels in the clear and is not guarded, so it must not be the secret key. Stores that
 * speak S3 make no long random id that is longer than its key, but a person may choose any.
 */
static const char *find_mistake(struct slice given)
{
    SCOPED(kind_key_release) struct kind_key fields = {0};
    if (!read_fields(find_key(given), &fields, ERROR_IGNORED))
        return NULL;
    struct slice id = secret_expose(fields.parts[AWS_KEY_ID]);
    struct slice key = secret_expose(fields.parts[AWS_SECRET_KEY]);
    const struct secret *token = fields.parts[AWS_SESSION_TOKEN];
    bool id_may_be_secret =
        !has_form_of_id(id) && id.length >= SECRET_LIKE_LENGTH && shape_is_random(id);
    if (id.length > SECRET_KEY_LENGTH_MAX)
        return "\"AccessKeyId\" is as long as a session token";
    if (key.length > SECRET_KEY_LENGTH_MAX)
        return "\"SecretAccessKey\" is as long as a session token";
    if (id_may_be_secret && id.length > key.length)
        return SWAPPED;
    if (id_may_be_secret && slice_equal(id, key))
        return "\"AccessKeyId\" and \"SecretAccessKey\" are the same";
    if (has_form_of_id(id) && (secret_equal_bytes(token, id) || secret_equal_bytes(token, key)))
        return "\"SessionToken\" holds the key's id or its secret key";
    /*
     * A date that cannot be read may be past. Programs write "no end" as a word, as 0 or as the
     * year 1, so only text with a digit from 2 to 9 is taken for a date.
     */
    struct slice date = member_find(find_key(given), "/Expiration");
    size_t length = date.length;
    if (slice_cut_at_any(&date, "23456789").length < length &&
        !member_moment_ms(find_key(given), "/Expiration"))
        return "\"Expiration\" may be past: write it in ISO 8601, as in 2030-01-31T09:30:00Z";
    return NULL;
}

static bool check_form(struct slice text, struct error *error)
{
    static const char *const forms[][2] = {
        {"Access key ID", "the console's CSV; put its two fields into {\"AccessKeyId\": \"...\", "
                          "\"SecretAccessKey\": \"...\"}"},
        {"aws_secret_access_key",
         "a profile; give what 'aws configure export-credentials --profile "
         "NAME' prints"},
        {"AWS_SECRET_ACCESS_KEY", "a list of variables; set them, and give what 'aws configure "
                                  "export-credentials' prints"},
        {"SecretAccessKey: ", "YAML; give the command --output json"},
        {"CREDENTIALS\t", "the AWS CLI's text; give the command --output json"},
        {"ACCESSKEY\t", "the AWS CLI's text; give the command --output json"},
    };
    if (check_object(text, error))
        return true;
    for (size_t i = 0; i < COUNT_OF(forms); i++) {
        if (slice_contains(text, slice_of(forms[i][0])))
            return error_set(error, "the value is not JSON but %s", forms[i][1]);
    }
    return error_prefix(error, EXPECTED);
}

static bool accept_value(struct slice given, struct buffer *value, struct error *error)
{
    SCOPED(kind_key_release) struct kind_key fields = {0};
    if (!check_form(given, error) || !read_fields(find_key(given), &fields, error))
        return false;
    buffer_append(value, find_key(given));
    return !aws_fields_are_swapped(&fields) || error_set(error, "the value's " SWAPPED);
}

static bool read_value(const struct secret *value, struct kind_key *key, struct error *error)
{
    if (!read_fields(secret_expose(value), key, error))
        return false;
    struct slice key_id = secret_expose(key->parts[AWS_KEY_ID]);
    if (key_id.length > KEY_ID_LENGTH_MAX || !shape_is_made_of(key_id, "-._@"))
        return error_set(error, "the value's \"AccessKeyId\" is not the id of a key");
    if (!is_one_word(key->parts[AWS_SECRET_KEY]))
        return error_set(error, "the value's \"SecretAccessKey\" holds a space or is not ASCII");
    /* An expiry that cannot be read is left for AWS to enforce. */
    key->expires_ms = member_moment_ms(secret_expose(value), "/Expiration");
    if (!key->parts[AWS_SESSION_TOKEN])
        return !slice_starts_with(key_id, SLICE("ASIA")) ||
               error_set(error,
                         "the key is a temporary one, but the value has no \"SessionToken\"");
    if (!is_one_word(key->parts[AWS_SESSION_TOKEN]))
        return error_set(error, "the value's \"SessionToken\" holds a space or is not ASCII");
    struct slice token = secret_expose(key->parts[AWS_SESSION_TOKEN]);
    size_t common = token.length <= TOKEN_SHORT_MAX ? 0 : token.length / 3;
    key->parts[AWS_SESSION_TOKEN_TAIL] =
        secret_new(slice_drop(token, common < TOKEN_COMMON_MAX ? common : TOKEN_COMMON_MAX));
    return key->parts[AWS_SESSION_TOKEN_TAIL] || error_no_memory(error);
}

/* Options, and what the agent is given */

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
                shape_is_made_of(name, ".-") && ascii_is_alnum(text[0]) &&
                ascii_is_alnum(text[name.length - 1]) && is_lower_case(name);
    return fits || error_set(error, "expected a bucket's name alone: 3 to 63 lower-case letters, "
                                    "digits, dots and hyphens");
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

static void append_variables(const struct text_list *options, const char *placeholder,
                             struct buffer *lines)
{
    (void)placeholder;
    const char *region = kind_option_at(options, "region", 0);
    /* Only signatures that are thrown away depend on this key, so one serves for all. */
    buffer_append_text(lines, "AWS_SECRET_ACCESS_KEY=coatcheck0000000000000000000000000000000\n");
    /* Else an SDK that learns the account, as from a table's ARN, puts it in the host. */
    buffer_append_text(lines, "AWS_ACCOUNT_ID_ENDPOINT_MODE=disabled\n");
    if (region)
        buffer_printf(lines,
                      "AWS_REGION=%s\nAWS_DEFAULT_REGION=%s\nAWS_STS_REGIONAL_ENDPOINTS=regional\n",
                      region, region);
}

/* How a client has signed. Its signature proves nothing, since it has no key, and is not checked.
 */

enum aws_parameter {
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
static enum aws_parameter parameter_named(struct slice escaped)
{
    SCOPED(buffer_release) struct buffer name = BUFFER_UP_TO(escaped.length);
    percent_decode(&name, escaped);
    enum aws_parameter parameter = ALGORITHM;
    while (parameter < PARAMETER_COUNT &&
           !slice_equal_nocase(buffer_view(&name), slice_of(parameter_names[parameter])))
        parameter++;
    return parameter;
}

static bool adopt(struct aws_claim *claim, const struct kind_key *key,
                  const struct sigv4_credential *credential)
{
    return slice_equal(credential->key_id, slice_of(key->placeholder)) &&
           slice_to_string(credential->region, claim->region, sizeof claim->region) &&
           slice_to_string(credential->service, claim->service, sizeof claim->service);
}

static bool read_presigned(struct aws_claim *claim, const struct kind_key *key,
                           const struct slice query[static PARAMETER_COUNT])
{
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(HTTP_HEAD_MAX);
    percent_decode(&text, query[CREDENTIAL]);
    struct sigv4_credential credential;
    return slice_equal(query[ALGORITHM], SLICE(SIGV4_ALGORITHM)) &&
           sigv4_parse_credential(buffer_view(&text), &credential) &&
           adopt(claim, key, &credential) && sigv4_is_time(query[DATE]) &&
           slice_to_string(query[DATE], claim->time, sizeof claim->time) &&
           (!query[LIFETIME].length ||
            slice_to_number(query[LIFETIME], UINT32_MAX, &claim->lifetime_s));
}

/* The old form names no region. The host may, as in BUCKET.s3.REGION.amazonaws.com. */
static struct slice infer_region(const struct kind_key *key, struct slice host)
{
    size_t end = slice_find(host, SLICE(".amazonaws.com"));
    struct slice label = {0};
    for (struct slice rest = slice_take(host, end); end < host.length && rest.length;)
        label = slice_cut(&rest, '.');
    if (sigv4_is_name(label) && !slice_starts_with(label, SLICE("s3")))
        return label;
    const char *first = kind_option_at(key->options, "region", 0);
    return slice_of(first ? first : "us-east-1");
}

static bool read_old_presigned(struct aws_claim *claim, const struct kind_key *key,
                               const struct slice *query, struct slice host, int64_t now_ms)
{
    uint64_t now_s = (uint64_t)now_ms / 1000;
    uint64_t expiry_s = 0;
    if (!slice_to_number(query[OLD_EXPIRY], INT64_MAX, &expiry_s))
        return false;
    claim->has_lapsed = expiry_s <= now_s;
    uint64_t left_s = claim->has_lapsed ? 1 : expiry_s - now_s;
    claim->lifetime_s = left_s < LIFETIME_MAX_S ? left_s : LIFETIME_MAX_S;
    const struct sigv4_credential credential = {
        .key_id = query[OLD_KEY_ID], .region = infer_region(key, host), .service = SLICE("s3")};
    return adopt(claim, key, &credential);
}

const char *aws_read_payload(struct aws_claim *claim, const struct http_head *head)
{
    if (!http_find(head, PAYLOAD_HEADER)) {
        bool is_unsigned = claim->is_presigned && sigv4_is_s3(slice_of(claim->service));
        claim->payload = is_unsigned ? AWS_PAYLOAD_UNSIGNED : AWS_PAYLOAD_TO_HASH;
        return NULL;
    }
    if (http_count(head, PAYLOAD_HEADER) > 1)
        return "The request has more than one X-Amz-Content-Sha256.";
    struct slice value = http_value(head, PAYLOAD_HEADER);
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

const char *aws_read_claim(struct aws_claim *claim, const struct kind_key *key,
                           const struct http_head *head, int64_t now_ms)
{
    struct slice query[PARAMETER_COUNT] = {0}; /* the values, still escaped */
    bool has_repeats = false;
    struct slice rest = head->target;
    slice_cut(&rest, '?');
    for (struct field field; slot_next_parameter(&rest, &field);) {
        enum aws_parameter parameter = parameter_named(field.name);
        if (parameter == PARAMETER_COUNT)
            continue;
        has_repeats |= query[parameter].length > 0;
        query[parameter] = field.value;
    }
    size_t in_header = http_count(head, SLICE("Authorization"));
    size_t in_query = query[CREDENTIAL].length > 0;
    size_t in_old_query = query[OLD_KEY_ID].length > 0;
    if (in_header + in_query + in_old_query > 1 || (!in_header && has_repeats))
        return "The request is signed more than once.";

    *claim = (struct aws_claim){.is_presigned = !in_header};
    struct sigv4_credential credential;
    bool is_read = false;
    if (in_header)
        is_read =
            sigv4_parse_authorization(http_value(head, SLICE("Authorization")), &credential) &&
            adopt(claim, key, &credential);
    else if (in_query)
        is_read = read_presigned(claim, key, query);
    else
        is_read = read_old_presigned(claim, key, query, http_value(head, SLICE("Host")), now_ms);
    return is_read && slice_starts_with(head->target, SLICE("/")) ? aws_read_payload(claim, head)
                                                                  : BAD_FORM;
}

/* Signing again */

/* A body that was held may have changed. One that streams is as the client hashed it. */
static bool hash_payload(const struct aws_claim *claim, struct signing *signing,
                         struct buffer *hash)
{
    const struct field *declared = http_find(signing->head, PAYLOAD_HEADER);
    if (claim->payload == AWS_PAYLOAD_UNSIGNED || (declared && !signing->body_is_whole)) {
        buffer_append(hash, declared ? declared->value : SLICE("UNSIGNED-PAYLOAD"));
        return !hash->failed;
    }
    sigv4_append_payload_hash(hash, signing->body);
    if (!declared && !sigv4_is_s3(slice_of(claim->service)))
        return !hash->failed;
    return signing_set_field(signing, PAYLOAD_HEADER, hash);
}

static bool sign_in_header(const struct kind_key *key, const struct sigv4_request *request,
                           struct signing *signing)
{
    SCOPED(buffer_release) struct buffer signature = BUFFER_UP_TO(SIGV4_HEX_LENGTH);
    SCOPED(buffer_release) struct buffer value = BUFFER_UP_TO(TEXT_MAX);
    sigv4_append_signature(&signature, request, secret_expose(key->parts[AWS_SECRET_KEY]));
    sigv4_append_authorization(&value, request, secret_expose(key->parts[AWS_KEY_ID]),
                               buffer_view(&signature));
    return signing_note_signature(signing, &signature) &&
           signing_set_field(signing, SLICE("Authorization"), &value);
}

/* Ends in `?` or `&`. */
static void append_unsigned_target(struct buffer *out, struct slice target)
{
    buffer_append(out, slice_cut(&target, '?'));
    buffer_append_byte(out, '?');
    while (target.length) {
        struct slice item = slice_cut(&target, '&');
        if (item.length &&
            parameter_named(slice_take(item, slice_find_byte(item, '='))) == PARAMETER_COUNT)
            buffer_printf(out, "%.*s&", SLICE_ARGS(item));
    }
}

static void append_parameter(struct buffer *out, enum aws_parameter parameter, struct slice value)
{
    buffer_printf(out, "&%s=", parameter_names[parameter]);
    percent_encode(out, value, "");
}

static bool sign_in_query(const struct kind_key *key, struct sigv4_request request,
                          uint64_t lifetime_s, struct signing *signing)
{
    SCOPED(buffer_release) struct buffer credential = BUFFER_UP_TO(TEXT_MAX);
    SCOPED(buffer_release) struct buffer target = BUFFER_UP_TO(TEXT_MAX);
    SCOPED(buffer_release) struct buffer signature = BUFFER_UP_TO(SIGV4_HEX_LENGTH);
    sigv4_append_credential(&credential, &request, secret_expose(key->parts[AWS_KEY_ID]));
    append_unsigned_target(&target, request.target);
    buffer_append_text(&target, "X-Amz-Algorithm=" SIGV4_ALGORITHM);
    append_parameter(&target, CREDENTIAL, buffer_view(&credential));
    append_parameter(&target, DATE, request.time);
    if (lifetime_s)
        buffer_printf(&target, "&X-Amz-Expires=%" PRIu64, lifetime_s);
    append_parameter(&target, SIGNED_HEADERS, request.signed_headers);
    if (key->parts[AWS_SESSION_TOKEN])
        append_parameter(&target, TOKEN, secret_expose(key->parts[AWS_SESSION_TOKEN]));

    request.target = buffer_view(&target);
    sigv4_append_signature(&signature, &request, secret_expose(key->parts[AWS_SECRET_KEY]));
    append_parameter(&target, SIGNATURE, buffer_view(&signature));
    return !credential.failed && signing_note_signature(signing, &signature) &&
           signing_set_target(signing, &target);
}

bool aws_sign_claim(const struct kind_key *key, const struct aws_claim *claim,
                    struct signing *signing)
{
    struct http_head *head = signing->head;
    SCOPED(buffer_release) struct buffer time = BUFFER_UP_TO(SIGV4_TIME_LENGTH);
    SCOPED(buffer_release) struct buffer hash = BUFFER_UP_TO(SIGV4_HEX_LENGTH);
    SCOPED(buffer_release) struct buffer token = BUFFER_UP_TO(TEXT_MAX);
    SCOPED(buffer_release) struct buffer names = BUFFER_UP_TO(TEXT_MAX);
    /* A presigned URL keeps its time, so that it expires when its maker meant it to. */
    if (claim->time[0])
        buffer_append_text(&time, claim->time);
    else
        sigv4_append_time(&time, signing->now_ms);
    http_remove(head, TOKEN_HEADER);
    if (!hash_payload(claim, signing, &hash))
        return false;
    if (!claim->is_presigned && key->parts[AWS_SESSION_TOKEN]) {
        buffer_append(&token, secret_expose(key->parts[AWS_SESSION_TOKEN]));
        if (!signing_set_field(signing, TOKEN_HEADER, &token))
            return false;
    }
    if (!claim->is_presigned && !signing_set_field(signing, SLICE("X-Amz-Date"), &time))
        return false;

    /* The fields that are signed are final from here on. */
    sigv4_append_header_names(&names, head->fields, head->field_count);
    const struct sigv4_request request = {
        .method = head->method,
        .target = head->target,
        .fields = head->fields,
        .field_count = head->field_count,
        .signed_headers = buffer_view(&names),
        .payload_hash = buffer_view(&hash),
        .time = buffer_view(&time),
        .region = slice_of(claim->region),
        .service = slice_of(claim->service),
    };
    return !names.failed && !time.failed &&
           (claim->is_presigned ? sign_in_query(key, request, claim->lifetime_s, signing)
                                : sign_in_header(key, &request, signing));
}

static bool sign(const struct kind_key *key, struct signing *signing)
{
    struct aws_claim claim;
    return !aws_read_claim(&claim, key, signing->head, signing->now_ms) &&
           aws_sign_claim(key, &claim, signing);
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
            {"region", .check = check_name},
            {"service", .check = check_name},
            {"bucket", .check = check_bucket},
            {"mask-toward", .check = check_name},
            {0},
        },
    .variable = "AWS_ACCESS_KEY_ID",
    .slots = (const char *const[]){"header:Authorization", "query:X-Amz-Credential",
                                   "query:AWSAccessKeyId", NULL},
    .placeholder_has_scope = true,
    .find_mistake = find_mistake,
    .accept = accept_value,
    .read = read_value,
    .private_parts = 1U << AWS_SECRET_KEY | 1U << AWS_SESSION_TOKEN_TAIL,
    .make_placeholder = make_placeholder,
    .append_variables = append_variables,
    .sign = sign,
    .mask_refusal = mask_refusal,
};
