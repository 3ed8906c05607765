#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <openssl/ec.h>
#include <string.h>

#include "tests/unit/support/oidc.h"

/* Returns the reduced set, or NULL with the error. */
static const char *reduce(const char *set, struct error *error)
{
    SCOPED(buffer_release) struct buffer out = BUFFER_UP_TO(JWKS_REDUCED_MAX + 1);
    return jwks_reduce(slice_of(set), &out, error) ? oidc_quoted("%s", buffer_string(&out)) : NULL;
}

/* `cause` is NULL if the key can be used. */
static void judge_key(const char *members, const char *cause)
{
    struct error error;
    assert_int_equal(!reduce(oidc_quoted("{'keys':[{%s}]}", members), &error), cause != NULL);
    if (cause)
        oidc_expect_error(&error, cause);
}

/* Any odd number passes for a modulus. */
static const char *rsa_key(size_t size, char first, char last, const char *exponent)
{
    char modulus[2048] = {first};
    modulus[size - 1] = last;
    return oidc_quoted("'kty':'RSA','n':'%s','e':'%s'", oidc_base64((struct slice){modulus, size}),
                       exponent);
}

#define RSA_KEY rsa_key(256, '\x80', 1, "AQAB")

static void only_ids_and_numbers_are_kept(void **state)
{
    (void)state;
    const char *set = oidc_quoted(
        "\xef\xbb\xbf{'a':1,'keys':[7,{'kty':'oct','k':'AA'},{'kty':'OKP','x':'AA'},"
        "{'x5c':['AA'],%s,'use':'sig','alg':'RS256','kid':'one'},{'use':'enc',%s}]}\r\n",
        rsa_key(256, '\x80', 1, "AAEAAQ=="), RSA_KEY);
    const char *wanted = oidc_quoted("{'keys':[{'kid':'one',%s}]}", RSA_KEY);
    assert_string_equal(reduce(set, ERROR_IGNORED), wanted);
    assert_string_equal(reduce(wanted, ERROR_IGNORED), wanted);
}

static void an_rsa_key_has_a_sane_size(void **state)
{
    (void)state;
    judge_key(rsa_key(1024, '\x80', 1, "Aw"), NULL);
    judge_key(rsa_key(256, '\x7f', 1, "AQAB"), "2047 bits");
    judge_key(rsa_key(1025, 1, 1, "AQAB"), "8193 bits");
    judge_key(rsa_key(2048, 1, 1, "AQAB"), "its 'n'");
    judge_key(rsa_key(256, '\x80', 2, "AQAB"), "not those of an RSA key");
    judge_key(rsa_key(256, '\x80', 1, "AQ"), "not those of an RSA key");
    judge_key(rsa_key(256, '\x80', 1, "BA"), "not those of an RSA key");
    judge_key(rsa_key(256, '\x80', 1, "AQAAAAE"), "not those of an RSA key");
    judge_key(rsa_key(256, '\x80', 1, ""), "its 'e'");
}

static void a_point_is_on_p256(void **state)
{
    (void)state;
    EVP_PKEY *p256 = EVP_EC_gen("P-256");
    EVP_PKEY *other = EVP_EC_gen("secp256k1");
    judge_key(oidc_jwk(p256), NULL);
    judge_key(oidc_jwk(other), "not on the curve");
    judge_key("'kty':'EC','crv':'P-256','x':'AA','y':'AA'", "not on the curve");
    judge_key("'kty':'EC','crv':'P-384','x':'AA','y':'AA'", "neither RSA nor");
    EVP_PKEY_free(p256);
    EVP_PKEY_free(other);
}

static void a_key_for_something_else_is_not_used(void **state)
{
    (void)state;
    judge_key(oidc_quoted("%s,'key_ops':['sign','verify']", RSA_KEY), NULL);
    judge_key(oidc_quoted("%s,'key_ops':['encrypt']", RSA_KEY), "not for verifying");
    judge_key(oidc_quoted("%s,'use':'enc'", RSA_KEY), "not for verifying");
    judge_key(oidc_quoted("%s,'alg':'PS256'", RSA_KEY), "'alg' is not RS256");
    judge_key(oidc_quoted("%s,'kid':1", RSA_KEY), "'kid'");
}

static void a_private_key_spoils_the_set_and_is_not_quoted(void **state)
{
    (void)state;
    struct error error;
    assert_null(reduce(oidc_quoted("{'keys':[{%s},{'kty':'OKP','d':'SECRET'}]}", RSA_KEY), &error));
    oidc_expect_error(&error, "key 2 is a private key");
    assert_null(strstr(error.text, "SECRET"));
    judge_key(oidc_quoted("%s,'p':'AQ'", RSA_KEY), "private");
}

static void a_set_has_a_form_and_a_size(void **state)
{
    (void)state;
    static const char *const cases[][2] = {{"", "not a JSON object"},
                                           {"{}", "not a JWKS"},
                                           {"{'keys':{}}", "not a JWKS"},
                                           {"{'keys':[]}", "empty"},
                                           {"{'keys':[],'keys':[]}", "twice"}};
    struct error error;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_null(reduce(oidc_quoted("%s", cases[i][0]), &error));
        oidc_expect_error(&error, cases[i][1]);
    }
    const char *list = RSA_KEY;
    for (int count = 1; count < JWKS_KEYS_MAX; count++)
        list = oidc_quoted("%s},{%s", list, RSA_KEY);
    judge_key(list, NULL);
    judge_key(oidc_quoted("%s},{%s", list, RSA_KEY), "more than 64 keys");
    static char huge[JWKS_INPUT_MAX + 2];
    memset(huge, ' ', sizeof huge - 1);
    assert_null(reduce(huge, &error));
    oidc_expect_error(&error, "longer than");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_ids_and_numbers_are_kept),
        cmocka_unit_test(an_rsa_key_has_a_sane_size),
        cmocka_unit_test(a_point_is_on_p256),
        cmocka_unit_test(a_key_for_something_else_is_not_used),
        cmocka_unit_test(a_private_key_spoils_the_set_and_is_not_quoted),
        cmocka_unit_test(a_set_has_a_form_and_a_size),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
