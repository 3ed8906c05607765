/* An AWS key as the operator gives it: where AWS's commands put it, and its fields mixed up. */
#include "proxy/policy/kind/aws.h"
#include "tokenizer/base/ascii.h"
#include "tokenizer/secret_private.h"
#include "tokenizer/shape/shape.h"

#define SWAPPED "\"AccessKeyId\" and \"SecretAccessKey\" look swapped"

enum {
    ID_LENGTH_MIN = 16,
    /* A random text this long may well be a secret key. The shortest, Backblaze's, has 31. */
    SECRET_LIKE_LENGTH = 28,
    /* No store's secret key is longer, and every session token of STS is. */
    SECRET_KEY_LENGTH_MAX = 128,
};

/* Those of AWS, Google's storage and Tencent's. The last two are longer than their secret keys. */
static bool has_form_of_id(struct slice text)
{
    static const char *const prefixes[] = {"AKIA", "ASIA", "GOOG", "AKID", NULL};
    for (size_t i = 0; i < text.length; i++) {
        if (!ascii_is_alnum(text.data[i]))
            return false;
    }
    for (const char *const *prefix = prefixes; *prefix; prefix++) {
        if (slice_starts_with(text, slice_of(*prefix)))
            return text.length >= ID_LENGTH_MIN;
    }
    return false;
}

bool aws_fields_are_swapped(const struct secret *id, const struct secret *secret_key)
{
    return has_form_of_id(secret_expose(secret_key)) && !has_form_of_id(secret_expose(id));
}

/* As `aws sts assume-role` and `aws iam create-access-key` print it, or by itself. */
static struct slice find_key(struct slice given)
{
    struct slice inner = kind_find_member(given, "/Credentials");
    inner = inner.length ? inner : kind_find_member(given, "/AccessKey");
    return slice_starts_with(inner, SLICE("{")) ? inner : given;
}

struct fields {
    struct secret *object, *id, *secret_key, *token;
};

static void fields_release(struct fields *fields)
{
    secret_free(&fields->object);
    secret_free(&fields->id);
    secret_free(&fields->secret_key);
    secret_free(&fields->token);
}

static bool fields_read(struct fields *fields, struct slice given, struct error *error)
{
    const struct secret *object = fields->object = secret_new(find_key(given));
    if (!object)
        return error_set(error, "out of memory");
    return kind_read_member(object, "AccessKeyId", true, &fields->id, error) &&
           kind_read_member(object, "SecretAccessKey", true, &fields->secret_key, error) &&
           kind_read_member(object, "SessionToken", false, &fields->token, error);
}

/*
 * A date that cannot be read may be past. Programs write "no end" as a word, as 0 or as the year 1,
 * so only text with a digit from 2 to 9 is taken for a date.
 */
static bool has_unread_date(struct slice json)
{
    struct slice text = kind_find_member(json, "/Expiration");
    size_t length = text.length;
    return slice_cut_at_any(&text, "23456789").length < length &&
           !kind_find_moment_ms(json, "/Expiration");
}

/*
 * The id travels in the clear and is not guarded, so it must not be the secret key. Stores that
 * speak S3 make no long random id that is longer than its key, but a person may choose any.
 */
const char *aws_find_slip(struct slice given)
{
    SCOPED(fields_release) struct fields fields = {0};
    struct error ignored;
    if (!fields_read(&fields, given, &ignored))
        return NULL;
    struct slice id = secret_expose(fields.id);
    struct slice key = secret_expose(fields.secret_key);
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
    if (fields.token && has_form_of_id(id) &&
        (slice_equal(secret_expose(fields.token), id) ||
         slice_equal(secret_expose(fields.token), key)))
        return "\"SessionToken\" holds the key's id or its secret key";
    if (has_unread_date(secret_expose(fields.object)))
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
    if (kind_check_object(text, error))
        return true;
    for (size_t i = 0; i < COUNT_OF(forms); i++) {
        if (slice_contains(text, slice_of(forms[i][0])))
            return error_set(error, "the value is not JSON but %s", forms[i][1]);
    }
    return error_prefix(error, "expected what 'aws configure export-credentials' prints");
}

bool aws_accept(struct slice given, struct buffer *value, struct error *error)
{
    if (!check_form(given, error))
        return false;
    buffer_append(value, find_key(given));
    SCOPED(fields_release) struct fields fields = {0};
    if (!fields_read(&fields, given, error))
        return error_prefix(error, "expected what 'aws configure export-credentials' prints");
    return !aws_fields_are_swapped(fields.id, fields.secret_key) ||
           error_set(error, "the value's " SWAPPED);
}
