#include "tests/unit/support/oidc.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <openssl/ec.h>
#include <stdio.h>
#include <string.h>

#include "tokenizer/base/encode.h"

enum {
    TEXTS = 256,
    TEXT_SIZE = 32 * 1024,
    P256_SIZE = 32,
};

const char *oidc_quoted(const char *format, ...)
{
    static char texts[TEXTS][TEXT_SIZE];
    static size_t used;
    char *text = texts[used++ % TEXTS];
    va_list arguments;
    va_start(arguments, format);
    assert_in_range(vsnprintf(text, TEXT_SIZE, format, arguments), 0, TEXT_SIZE - 1);
    va_end(arguments);
    for (char *quote = text; (quote = strchr(quote, '\''));)
        *quote = '"';
    return text;
}

const char *oidc_base64(struct slice bytes)
{
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(TEXT_SIZE);
    base64url_encode(&text, bytes);
    return oidc_quoted("%s", buffer_string(&text));
}

static const char *number_of(const EVP_PKEY *key, const char *name)
{
    BIGNUM *number = NULL;
    char bytes[1024];
    assert_true(EVP_PKEY_get_bn_param(key, name, &number));
    int size = BN_bn2bin(number, (unsigned char *)bytes);
    BN_free(number);
    return oidc_base64((struct slice){bytes, (size_t)size});
}

const char *oidc_jwk(const EVP_PKEY *key)
{
    if (EVP_PKEY_is_a(key, "RSA"))
        return oidc_quoted("'kty':'RSA','n':'%s','e':'%s'", number_of(key, "n"),
                           number_of(key, "e"));
    return oidc_quoted("'kty':'EC','crv':'P-256','x':'%s','y':'%s'", number_of(key, "qx"),
                       number_of(key, "qy"));
}

const char *oidc_jwks(const EVP_PKEY *key, const char *id)
{
    return oidc_quoted("{'keys':[{'kid':'%s',%s}]}", id, oidc_jwk(key));
}

const char *oidc_sign(EVP_PKEY *key, const char *header, const char *payload)
{
    const char *text = oidc_quoted("%s.%s", oidc_base64(slice_of(oidc_quoted("%s", header))),
                                   oidc_base64(slice_of(oidc_quoted("%s", payload))));
    unsigned char signature[1024];
    size_t size = sizeof signature;
    EVP_MD_CTX *context = EVP_MD_CTX_new();
    assert_true(EVP_DigestSignInit(context, NULL, EVP_sha256(), NULL, key));
    assert_true(
        EVP_DigestSign(context, signature, &size, (const unsigned char *)text, strlen(text)));
    EVP_MD_CTX_free(context);
    if (EVP_PKEY_is_a(key, "EC")) {
        ECDSA_SIG *pair = d2i_ECDSA_SIG(NULL, &(const unsigned char *){signature}, (long)size);
        BN_bn2binpad(ECDSA_SIG_get0_r(pair), signature, P256_SIZE);
        BN_bn2binpad(ECDSA_SIG_get0_s(pair), signature + P256_SIZE, P256_SIZE);
        ECDSA_SIG_free(pair);
        size = (size_t)2 * P256_SIZE;
    }
    return oidc_quoted("%s.%s", text, oidc_base64((struct slice){(char *)signature, size}));
}

void oidc_expect_error(const struct error *error, const char *part)
{
    if (!strstr(error->text, oidc_quoted("%s", part)))
        fail_msg("'%s' is not in: %s", part, error->text);
}
