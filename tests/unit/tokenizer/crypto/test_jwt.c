#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <openssl/ec.h>
#include <openssl/pem.h>
#include <string.h>

#include "tokenizer/base/encode.h"
#include "tokenizer/crypto/jwt.h"

/* With a cipher, the key gets a passphrase. */
static struct secret *to_pem(const EVP_PKEY *key, const EVP_CIPHER *cipher)
{
    BIO *text = BIO_new(BIO_s_mem());
    assert_true(PEM_write_bio_PrivateKey(text, key, cipher, NULL, 0, NULL, "passphrase"));
    char *data = NULL;
    size_t length = (size_t)BIO_get_mem_data(text, &data);
    struct secret *pem = secret_new((struct slice){data, length});
    BIO_free(text);
    return pem;
}

static struct buffer decode(struct slice part)
{
    SCOPED(buffer_release) struct buffer standard = BUFFER_UP_TO(4096);
    for (size_t i = 0; i < part.length; i++) {
        char c = part.data[i];
        assert_null(strchr("+/=", c));
        buffer_append_byte(&standard, (char)(c == '-' ? '+' : c == '_' ? '/' : c));
    }
    struct buffer bytes = BUFFER_UP_TO(4096);
    assert_true(base64_decode(&bytes, buffer_view(&standard)));
    return bytes;
}

static void wrap_in_der(struct buffer *signature)
{
    const unsigned char *bytes = (const unsigned char *)buffer_bytes(signature);
    int half = (int)buffer_length(signature) / 2;
    ECDSA_SIG *pair = ECDSA_SIG_new();
    ECDSA_SIG_set0(pair, BN_bin2bn(bytes, half, NULL), BN_bin2bn(bytes + half, half, NULL));
    unsigned char *der = NULL;
    size_t length = (size_t)i2d_ECDSA_SIG(pair, &der);
    buffer_clear(signature);
    buffer_append(signature, (struct slice){(const char *)der, length});
    OPENSSL_free(der);
    ECDSA_SIG_free(pair);
}

static void check_key(EVP_PKEY *key, const char *name, const char *digest, size_t signature_size)
{
    struct error error;
    SCOPED(secret_free) struct secret *pem = to_pem(key, NULL);
    assert_string_equal(jwt_algorithm(pem, &error), name);
    SCOPED(buffer_release) struct buffer out = BUFFER_UP_TO(4096);
    const struct jwt_claims claims = {.issuer = SLICE("a\"b"), .issued_s = 1, .expires_s = 2};
    buffer_append_text(&out, "Bearer ");
    assert_true(jwt_sign(&out, pem, &claims, &error));

    struct slice token = slice_drop(buffer_view(&out), 7);
    struct slice rest = token;
    SCOPED(buffer_release) struct buffer header = decode(slice_cut(&rest, '.'));
    SCOPED(buffer_release) struct buffer payload = decode(slice_cut(&rest, '.'));
    SCOPED(buffer_release) struct buffer signature = decode(rest);
    assert_non_null(strstr(buffer_string(&header), name));
    assert_string_equal(buffer_string(&payload), "{\"iat\":1,\"exp\":2,\"iss\":\"a\\\"b\"}");
    assert_int_equal(buffer_length(&signature), signature_size);

    if (EVP_PKEY_is_a(key, "EC"))
        wrap_in_der(&signature);
    EVP_MD_CTX *context = EVP_MD_CTX_new();
    assert_true(EVP_DigestVerifyInit_ex(context, NULL, digest, NULL, NULL, key, NULL));
    assert_int_equal(EVP_DigestVerify(context, (unsigned char *)buffer_bytes(&signature),
                                      buffer_length(&signature), (const unsigned char *)token.data,
                                      token.length - rest.length - 1),
                     1);
    EVP_MD_CTX_free(context);
    EVP_PKEY_free(key);
}

static void the_key_chooses_the_algorithm(void **state)
{
    (void)state;
    check_key(EVP_PKEY_Q_keygen(NULL, NULL, "RSA", (size_t)2048), "RS256", "SHA256", 256);
    check_key(EVP_EC_gen("P-256"), "ES256", "SHA256", 64);
    check_key(EVP_EC_gen("P-384"), "ES384", "SHA384", 96);
    /* Half of this curve's numbers start with a zero byte. */
    for (int i = 0; i < 8; i++)
        check_key(EVP_EC_gen("P-521"), "ES512", "SHA512", 132);
    check_key(EVP_PKEY_Q_keygen(NULL, NULL, "ED25519"), "EdDSA", NULL, 64);
}

static void check_refused(EVP_PKEY *key, const EVP_CIPHER *cipher, const char *words)
{
    struct error error;
    SCOPED(secret_free) struct secret *pem = key ? to_pem(key, cipher) : secret_new(SLICE("text"));
    assert_null(jwt_algorithm(pem, &error));
    assert_non_null(strstr(error.text, words));
    EVP_PKEY_free(key);
}

static void an_unfit_key_is_refused_with_the_cause(void **state)
{
    (void)state;
    check_refused(NULL, NULL, "in PEM");
    check_refused(EVP_PKEY_Q_keygen(NULL, NULL, "RSA", (size_t)1024), NULL, "2048");
    check_refused(EVP_EC_gen("secp256k1"), NULL, "P-256");
    check_refused(EVP_EC_gen("P-256"), EVP_aes_128_cbc(), "passphrase");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_key_chooses_the_algorithm),
        cmocka_unit_test(an_unfit_key_is_refused_with_the_cause),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
