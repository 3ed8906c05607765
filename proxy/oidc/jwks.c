#include "proxy/oidc/jwks.h"

#include <openssl/core_names.h>
#include <openssl/ec.h>
#include <openssl/err.h>
#include <openssl/evp.h>
#include <openssl/param_build.h>
#include <string.h>

#include "tokenizer/base/encode.h"
#include "tokenizer/base/json_writer.h"

enum {
    P256_SIZE = 32,
    NUMBER_SIZE_MAX = JWKS_RSA_BITS_MAX / 8 + 1, /* with a zero in front, as some write it */
    RSA_EXPONENT_BITS_MAX = 32,
};

/* The members that hold a key's two numbers: RFC 7518 sections 6.2.1 and 6.3.1. */
static const char *const number_names[][2] = {[OIDC_RS256] = {"n", "e"}, [OIDC_ES256] = {"x", "y"}};

struct jwk {
    char id[OIDC_KEY_ID_MAX + 1];
    enum oidc_algorithm algorithm; /* it follows from the key's type, and never from a token */
    BIGNUM *numbers[2];
    EVP_PKEY *key;
};

static void jwk_release(struct jwk *jwk)
{
    BN_free(jwk->numbers[0]);
    BN_free(jwk->numbers[1]);
    EVP_PKEY_free(jwk->key);
    ERR_clear_error();
}

static bool read_id(struct slice entry, struct jwk *jwk, struct error *error)
{
    struct slice id = jose_member(entry, SLICE("kid"));
    return !id.length || jose_string(id, jwk->id, sizeof jwk->id) ||
           error_set(error, "its \"kid\" is not a string of at most %d bytes", OIDC_KEY_ID_MAX);
}

static bool read_purpose(struct slice entry, struct jwk *jwk, struct error *error)
{
    struct slice type = jose_member(entry, SLICE("kty"));
    if (jose_is(type, SLICE("RSA")))
        jwk->algorithm = OIDC_RS256;
    else if (jose_is(type, SLICE("EC")) &&
             jose_is(jose_member(entry, SLICE("crv")), SLICE("P-256")))
        jwk->algorithm = OIDC_ES256;
    else
        return error_set(error, "it is neither RSA nor on the curve P-256");

    const char *name = oidc_algorithm_name(jwk->algorithm);
    struct slice algorithm = jose_member(entry, SLICE("alg"));
    if (algorithm.length && !jose_is(algorithm, slice_of(name)))
        return error_set(error, "its \"alg\" is not %s", name);
    struct slice use = jose_member(entry, SLICE("use"));
    struct slice operations = jose_member(entry, SLICE("key_ops"));
    return ((!use.length || jose_is(use, SLICE("sig"))) &&
            (!operations.length || jose_has(operations, SLICE("verify")))) ||
           error_set(error, "it is not for verifying signatures");
}

/* Issuers differ in padding and in leading zeros, and neither changes the number. */
static bool read_number(struct slice entry, struct jwk *jwk, size_t index, struct error *error)
{
    const char *name = number_names[jwk->algorithm][index];
    char text[2 * NUMBER_SIZE_MAX];
    SCOPED(buffer_release) struct buffer bytes = BUFFER_UP_TO(NUMBER_SIZE_MAX);
    bool is_string = jose_string(jose_member(entry, slice_of(name)), text, sizeof text);
    struct slice digits = slice_of(is_string ? text : NULL);
    while (slice_ends_with(digits, SLICE("=")))
        digits.length--;
    if (!digits.length || !jose_decode(&bytes, digits))
        return error_set(error, "its \"%s\" is not a number of at most %d bits in base64url", name,
                         JWKS_RSA_BITS_MAX);
    jwk->numbers[index] =
        BN_bin2bn((unsigned char *)buffer_bytes(&bytes), (int)buffer_length(&bytes), NULL);
    return jwk->numbers[index] || error_no_memory(error);
}

static bool import_key(struct jwk *jwk, const char *type, OSSL_PARAM *parameters)
{
    EVP_PKEY_CTX *context = EVP_PKEY_CTX_new_from_name(NULL, type, NULL);
    bool is_made = context && parameters && EVP_PKEY_fromdata_init(context) == 1 &&
                   EVP_PKEY_fromdata(context, &jwk->key, EVP_PKEY_PUBLIC_KEY, parameters) == 1;
    EVP_PKEY_CTX_free(context);
    return is_made;
}

static bool make_rsa_key(struct jwk *jwk, struct error *error)
{
    const BIGNUM *modulus = jwk->numbers[0];
    const BIGNUM *exponent = jwk->numbers[1];
    if (BN_num_bits(modulus) < JWKS_RSA_BITS_MIN || BN_num_bits(modulus) > JWKS_RSA_BITS_MAX)
        return error_set(error, "it has %d bits, and RSA needs %d to %d", BN_num_bits(modulus),
                         JWKS_RSA_BITS_MIN, JWKS_RSA_BITS_MAX);
    /* With an exponent of 1 anybody could sign, and a huge one makes each check slow. */
    if (!BN_is_odd(modulus) || !BN_is_odd(exponent) || BN_is_one(exponent) ||
        BN_num_bits(exponent) > RSA_EXPONENT_BITS_MAX)
        return error_set(error, "its numbers are not those of an RSA key");
    OSSL_PARAM_BLD *builder = OSSL_PARAM_BLD_new();
    bool is_built = builder && OSSL_PARAM_BLD_push_BN(builder, OSSL_PKEY_PARAM_RSA_N, modulus) &&
                    OSSL_PARAM_BLD_push_BN(builder, OSSL_PKEY_PARAM_RSA_E, exponent);
    OSSL_PARAM *parameters = is_built ? OSSL_PARAM_BLD_to_param(builder) : NULL;
    bool is_made = import_key(jwk, "RSA", parameters);
    OSSL_PARAM_free(parameters);
    OSSL_PARAM_BLD_free(builder);
    return is_made || error_no_memory(error);
}

/* OpenSSL imports no point that is off the curve. */
static bool make_p256_key(struct jwk *jwk, struct error *error)
{
    char curve[] = "P-256";
    unsigned char point[1 + 2 * P256_SIZE] = {POINT_CONVERSION_UNCOMPRESSED};
    OSSL_PARAM parameters[] = {
        OSSL_PARAM_utf8_string(OSSL_PKEY_PARAM_GROUP_NAME, curve, sizeof curve - 1),
        OSSL_PARAM_octet_string(OSSL_PKEY_PARAM_PUB_KEY, point, sizeof point), OSSL_PARAM_END};
    return (BN_bn2binpad(jwk->numbers[0], point + 1, P256_SIZE) == P256_SIZE &&
            BN_bn2binpad(jwk->numbers[1], point + 1 + P256_SIZE, P256_SIZE) == P256_SIZE &&
            import_key(jwk, "EC", parameters)) ||
           error_set(error, "its point is not on the curve P-256");
}

static bool read_key(struct slice entry, struct jwk *jwk, struct error *error)
{
    return read_purpose(entry, jwk, error) && read_number(entry, jwk, 0, error) &&
           read_number(entry, jwk, 1, error) &&
           (jwk->algorithm == OIDC_RS256 ? make_rsa_key(jwk, error) : make_p256_key(jwk, error));
}

static bool read_set(struct slice text, struct slice *entries, struct error *error)
{
    struct slice set;
    if (text.length > JWKS_INPUT_MAX)
        return error_set(error, "it is longer than %d KiB", JWKS_INPUT_MAX / 1024);
    if (!jose_object_read(text, &set, error))
        return false;
    *entries = jose_member(set, SLICE("keys"));
    return slice_starts_with(*entries, SLICE("[")) ||
           error_set(error, "it is not a JWKS, which has the form {\"keys\": [...]}");
}

bool jwks_is_set(struct slice text)
{
    return read_set(text, &(struct slice){0}, ERROR_IGNORED);
}

/* Reducing */

static bool is_private(struct slice entry)
{
    static const char *const names[] = {"d", "p", "q", "dp", "dq", "qi"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (jose_member(entry, slice_of(names[i])).length)
            return true;
    }
    return false;
}

static void write_key(struct json_writer *json, const struct jwk *jwk)
{
    bool is_rsa = jwk->algorithm == OIDC_RS256;
    json_open(json, NULL, '{');
    if (jwk->id[0])
        json_string(json, "kid", jwk->id);
    json_string(json, "kty", is_rsa ? "RSA" : "EC");
    if (!is_rsa)
        json_string(json, "crv", "P-256");
    for (size_t i = 0; i < COUNT_OF(jwk->numbers); i++) {
        char bytes[NUMBER_SIZE_MAX];
        int size = is_rsa ? BN_num_bytes(jwk->numbers[i]) : P256_SIZE;
        BN_bn2binpad(jwk->numbers[i], (unsigned char *)bytes, size);
        struct buffer *out = json_value(json, number_names[jwk->algorithm][i]);
        buffer_append_byte(out, '"');
        base64url_encode(out, (struct slice){bytes, (size_t)size});
        buffer_append_byte(out, '"');
    }
    json_close(json, '}');
}

bool jwks_reduce(struct slice text, struct buffer *out, struct error *error)
{
    struct slice entries = {0};
    if (!read_set(text, &entries, error))
        return false;
    struct json_writer json = {.out = out};
    json_open(&json, NULL, '{');
    json_open(&json, "keys", '[');
    error_set(error, "the list is empty");
    size_t kept = 0;
    struct slice entry;
    for (size_t number = 1; kept <= JWKS_KEYS_MAX && jose_next(&entries, &entry); number++) {
        if (is_private(entry))
            return error_set(error, "key %zu is a private key, and only public ones belong here",
                             number);
        /* A key that is not understood is passed over: RFC 7517 section 5. */
        SCOPED(jwk_release) struct jwk jwk = {0};
        if (read_id(entry, &jwk, error) && read_key(entry, &jwk, error)) {
            write_key(&json, &jwk);
            kept++;
        } else {
            error_prefix(error, "key %zu", number);
        }
    }
    json_close(&json, ']');
    json_close(&json, '}');
    if (kept > JWKS_KEYS_MAX || out->failed || buffer_length(out) > JWKS_REDUCED_MAX)
        return error_set(error, "it has more than %d keys, or than %d KiB of them", JWKS_KEYS_MAX,
                         JWKS_REDUCED_MAX / 1024);
    return kept || error_prefix(error, "it has no key for RS256 or ES256");
}

/* Verifying */

static bool verify_bytes(EVP_PKEY *key, const unsigned char *signature, size_t size,
                         struct slice text)
{
    EVP_MD_CTX *context = EVP_MD_CTX_new();
    bool is_signed = context && EVP_DigestVerifyInit(context, NULL, EVP_sha256(), NULL, key) == 1 &&
                     EVP_DigestVerify(context, signature, size, (const unsigned char *)text.data,
                                      text.length) == 1;
    EVP_MD_CTX_free(context);
    return is_signed;
}

/* A token has r and s side by side (RFC 7518 section 3.4), and OpenSSL wants them in DER. */
static bool verify_p256(EVP_PKEY *key, const unsigned char raw[static 2 * P256_SIZE],
                        struct slice text)
{
    ECDSA_SIG *pair = ECDSA_SIG_new();
    BIGNUM *r = BN_bin2bn(raw, P256_SIZE, NULL);
    BIGNUM *s = BN_bin2bn(raw + P256_SIZE, P256_SIZE, NULL);
    unsigned char *der = NULL;
    int size = 0;
    if (pair && r && s && ECDSA_SIG_set0(pair, r, s)) {
        size = i2d_ECDSA_SIG(pair, &der);
    } else {
        BN_free(r);
        BN_free(s);
    }
    bool is_signed = size > 0 && verify_bytes(key, der, (size_t)size, text);
    OPENSSL_free(der);
    ECDSA_SIG_free(pair);
    return is_signed;
}

static bool has_signed(const struct jwk *jwk, const struct oidc_token *token)
{
    struct slice signature = buffer_view(&token->signature);
    const unsigned char *bytes = (const unsigned char *)signature.data;
    if (jwk->algorithm != token->algorithm || !signature.length)
        return false;
    if (jwk->algorithm == OIDC_RS256)
        return verify_bytes(jwk->key, bytes, signature.length, token->signed_text);
    return signature.length == (size_t)2 * P256_SIZE &&
           verify_p256(jwk->key, bytes, token->signed_text);
}

enum jwks_result jwks_verify(struct slice text, const struct oidc_token *token, struct error *error)
{
    struct slice entries = {0};
    if (!read_set(text, &entries, error)) {
        error_prefix(error, "the issuer's keys");
        return JWKS_NO_KEY;
    }
    bool is_named = false;
    struct slice entry;
    while (jose_next(&entries, &entry)) {
        SCOPED(jwk_release) struct jwk jwk = {0};
        /* If the token or the key has no id, the key is simply tried. */
        if (!read_id(entry, &jwk, ERROR_IGNORED) ||
            (jwk.id[0] && token->key_id[0] && strcmp(jwk.id, token->key_id) != 0))
            continue;
        if (read_key(entry, &jwk, ERROR_IGNORED) && has_signed(&jwk, token))
            return JWKS_SIGNED;
        is_named |= jwk.id[0] && token->key_id[0];
    }
    error_set(error, is_named ? "the token's signature is wrong"
                              : "none of the issuer's keys made the token's signature");
    return is_named ? JWKS_FORGED : JWKS_NO_KEY;
}
