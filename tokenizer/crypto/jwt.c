#include "tokenizer/crypto/jwt.h"

#include <openssl/ec.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <string.h>

#include "tokenizer/base/encode.h"
#include "tokenizer/base/json_writer.h"
#include "tokenizer/secret_private.h"

enum {
    RSA_BITS_MIN = 2048, /* RFC 7518 section 3.3 */
    RSA_BITS_MAX = 8192,
    SIGNATURE_MAX = RSA_BITS_MAX / 8,
    JSON_MAX = 64 * 1024,
    /* GitHub refuses a token from the future, and one that lasts over ten minutes. */
    GITHUB_CLOCK_SLACK_S = 60,
    GITHUB_LIFETIME_S = 10 * 60,
};

struct jwt_scheme {
    const char *name;
    const char *key_type, *curve;
    const char *digest;
    int number_size; /* of each half of an ECDSA signature */
};

static const struct jwt_scheme algorithms[] = {
    {"RS256", "RSA", "", "SHA256", 0},          {"ES256", "EC", "prime256v1", "SHA256", 32},
    {"ES384", "EC", "secp384r1", "SHA384", 48}, {"ES512", "EC", "secp521r1", "SHA512", 66},
    {"EdDSA", "ED25519", "", NULL, 0},
};

struct jwt_signer {
    EVP_PKEY *key;
    const struct jwt_scheme *algorithm;
};

static void signer_release(struct jwt_signer *signer)
{
    EVP_PKEY_free(signer->key);
    ERR_clear_error();
}

/* Without this, OpenSSL would ask at the terminal. */
static int no_passphrase(char *text, int size, int writing, void *context)
{
    (void)writing, (void)context;
    memset(text, 0, (size_t)size);
    return -1;
}

static const struct jwt_scheme *find_algorithm(const EVP_PKEY *key)
{
    char curve[32] = "";
    if (EVP_PKEY_is_a(key, "EC") && !EVP_PKEY_get_group_name(key, curve, sizeof curve, NULL))
        return NULL;
    int bits = EVP_PKEY_get_bits(key);
    if (EVP_PKEY_is_a(key, "RSA") && (bits < RSA_BITS_MIN || bits > RSA_BITS_MAX))
        return NULL;
    for (size_t i = 0; i < COUNT_OF(algorithms); i++) {
        if (EVP_PKEY_is_a(key, algorithms[i].key_type) && strcmp(curve, algorithms[i].curve) == 0)
            return &algorithms[i];
    }
    return NULL;
}

static bool signer_open(struct jwt_signer *signer, const struct secret *key, struct error *error)
{
    struct slice pem = secret_expose(key);
    BIO *text = BIO_new_mem_buf(pem.data, (int)pem.length);
    signer->key = text ? PEM_read_bio_PrivateKey(text, NULL, no_passphrase, NULL) : NULL;
    BIO_free(text);
    signer->algorithm = signer->key ? find_algorithm(signer->key) : NULL;
    if (signer->key && !signer->algorithm)
        error_set(error,
                  "the private key is not RSA of %d to %d bits, P-256, P-384, P-521 or Ed25519",
                  RSA_BITS_MIN, RSA_BITS_MAX);
    else if (!signer->key && slice_contains(pem, SLICE("ENCRYPTED")))
        error_set(error, "the private key has a passphrase; 'openssl pkey' removes it");
    else if (!signer->key)
        error_set(error, "expected a private key in PEM, with real line ends and no indentation");
    return signer->algorithm != NULL;
}

const char *jwt_algorithm(const struct secret *key, struct error *error)
{
    SCOPED(signer_release) struct jwt_signer signer = {0};
    return signer_open(&signer, key, error) ? signer.algorithm->name : NULL;
}

/* OpenSSL gives DER, where RFC 7518 section 3.4 wants the two numbers side by side. */
static bool unwrap_ecdsa(unsigned char *signature, size_t *size, int number_size)
{
    const unsigned char *der = signature;
    ECDSA_SIG *pair = d2i_ECDSA_SIG(NULL, &der, (long)*size);
    bool unwrapped = pair && BN_bn2binpad(ECDSA_SIG_get0_r(pair), signature, number_size) > 0 &&
                     BN_bn2binpad(ECDSA_SIG_get0_s(pair), signature + number_size, number_size) > 0;
    ECDSA_SIG_free(pair);
    *size = 2 * (size_t)number_size;
    return unwrapped;
}

/* Signs what `out` holds from `start` on. */
static bool append_signature(struct buffer *out, size_t start, const struct jwt_signer *signer)
{
    const struct jwt_scheme *algorithm = signer->algorithm;
    struct slice message = slice_drop(buffer_view(out), start);
    unsigned char signature[SIGNATURE_MAX];
    size_t size = sizeof signature;
    EVP_MD_CTX *context = EVP_MD_CTX_new();
    bool made = context &&
                EVP_DigestSignInit_ex(context, NULL, algorithm->digest, NULL, NULL, signer->key,
                                      NULL) > 0 &&
                EVP_DigestSign(context, signature, &size, (const unsigned char *)message.data,
                               message.length) > 0 &&
                (!algorithm->number_size || unwrap_ecdsa(signature, &size, algorithm->number_size));
    EVP_MD_CTX_free(context);
    buffer_append_byte(out, '.');
    base64url_encode(out, (struct slice){(const char *)signature, made ? size : 0});
    explicit_bzero(signature, sizeof signature);
    return made && !out->failed;
}

static void add_member(struct json_writer *json, const char *name, struct slice text)
{
    if (text.length)
        json_slice(json, name, text);
}

bool jwt_sign(struct buffer *out, const struct secret *key, const struct jwt_claims *claims,
              struct error *error)
{
    SCOPED(signer_release) struct jwt_signer signer = {0};
    if (!signer_open(&signer, key, error))
        return false;

    SCOPED(buffer_release) struct buffer header = BUFFER_UP_TO(JSON_MAX);
    struct json_writer json = {.out = &header};
    json_open(&json, NULL, '{');
    json_string(&json, "alg", signer.algorithm->name);
    json_string(&json, "typ", "JWT");
    add_member(&json, "kid", claims->key_id);
    json_close(&json, '}');

    SCOPED(buffer_release) struct buffer payload = BUFFER_UP_TO(JSON_MAX);
    json = (struct json_writer){.out = &payload};
    json_open(&json, NULL, '{');
    json_number(&json, "iat", (uint64_t)claims->issued_s);
    json_number(&json, "exp", (uint64_t)claims->expires_s);
    add_member(&json, "iss", claims->issuer);
    add_member(&json, "sub", claims->subject);
    add_member(&json, "aud", claims->audience);
    add_member(&json, "scope", claims->scope);
    json_close(&json, '}');

    size_t start = buffer_length(out);
    base64url_encode(out, buffer_view(&header));
    buffer_append_byte(out, '.');
    base64url_encode(out, buffer_view(&payload));
    if (header.failed || payload.failed || out->failed)
        return error_set(error, "the claims are too long for a token");
    return append_signature(out, start, &signer) || error_set(error, "cannot sign a token");
}

bool jwt_sign_grant(struct buffer *out, const struct secret *key, const struct jwt_claims *claims,
                    struct error *error)
{
    buffer_append_text(out, "grant_type=");
    percent_encode(out, SLICE("urn:ietf:params:oauth:grant-type:jwt-bearer"), "");
    buffer_append_text(out, "&assertion=");
    return jwt_sign(out, key, claims, error);
}

bool jwt_sign_github_app(struct buffer *out, const struct secret *key, struct slice app_id,
                         int64_t now_s, struct error *error)
{
    int64_t issued_s = now_s - GITHUB_CLOCK_SLACK_S;
    const struct jwt_claims claims = {
        .issuer = app_id, .issued_s = issued_s, .expires_s = issued_s + GITHUB_LIFETIME_S};
    return jwt_sign(out, key, &claims, error);
}
