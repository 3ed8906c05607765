/* An AWS key as the operator gives it: where AWS's commands put it, and its fields mixed up. */
#include "proxy/policy/kind/aws.h"
#include "tokenizer/shape.h"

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

/*
 * The id travels in the clear and is not guarded, so it must not be the secret key. Stores that
 * speak S3 have ids of any form, but none makes a long random id that is longer than its key.
 */
static bool check_fields(const struct secret *id, const struct secret *secret_key,
                         const struct secret *token, struct error *error)
{
    struct slice text = secret_expose(id);
    size_t key_length = secret_length(secret_key);
    bool may_be_secret =
        !has_form_of_id(text) && text.length >= SECRET_LIKE_LENGTH && shape_is_random(text);
    if (key_length > SECRET_KEY_LENGTH_MAX || text.length > SECRET_KEY_LENGTH_MAX)
        return error_set(error,
                         "the value's \"%s\" is as long as a session token, which belongs in "
                         "\"SessionToken\"",
                         key_length > text.length ? "SecretAccessKey" : "AccessKeyId");
    if (aws_fields_are_swapped(id, secret_key) || (may_be_secret && text.length > key_length))
        return error_set(error, "the value's \"AccessKeyId\" and \"SecretAccessKey\" look swapped");
    if (text.length >= ID_LENGTH_MIN && slice_equal(text, secret_expose(secret_key)))
        return error_set(error, "the value's \"AccessKeyId\" and \"SecretAccessKey\" are the same");
    if (token && (has_form_of_id(secret_expose(token)) ||
                  slice_equal(secret_expose(token), secret_expose(secret_key))))
        return error_set(error,
                         "the value's \"SessionToken\" holds the key's id or its secret key");
    return true;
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
    /* As `aws sts assume-role` and `aws iam create-access-key` print it. */
    struct slice inner = kind_find_member(given, "/Credentials");
    inner = inner.length ? inner : kind_find_member(given, "/AccessKey");
    buffer_append(value, slice_starts_with(inner, SLICE("{")) ? inner : given);

    SCOPED(secret_free) struct secret *object = secret_new(buffer_view(value));
    SCOPED(secret_free) struct secret *id = NULL;
    SCOPED(secret_free) struct secret *secret_key = NULL;
    SCOPED(secret_free) struct secret *token = NULL;
    if (!object)
        return error_set(error, "out of memory");
    if (!kind_read_member(object, "AccessKeyId", true, &id, error) ||
        !kind_read_member(object, "SecretAccessKey", true, &secret_key, error) ||
        !kind_read_member(object, "SessionToken", false, &token, error))
        return error_prefix(error, "expected what 'aws configure export-credentials' prints");
    return check_fields(id, secret_key, token, error);
}
