#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "proxy/oidc/discovery.h"
#include "tests/unit/support/oidc.h"

/* `cause` is NULL if the document is sound. */
static void judge(const char *issuer, const char *named, const char *url, const char *cause)
{
    const char *document = oidc_quoted("{'issuer':'%s','jwks_uri':'%s'}", named, url);
    char found[DISCOVERY_URL_SIZE];
    struct error error;
    assert_int_equal(discovery_read(slice_of(document), slice_of(issuer), found, &error), !cause);
    if (cause)
        oidc_expect_error(&error, cause);
    else
        assert_string_equal(found, url);
}

static void the_document_is_under_the_issuers_path(void **state)
{
    (void)state;
    SCOPED(buffer_release) struct buffer url = BUFFER_UP_TO(DISCOVERY_URL_SIZE);
    discovery_append_url(&url, SLICE(ISSUER "/id/"));
    assert_string_equal(buffer_string(&url), ISSUER "/id/.well-known/openid-configuration");
}

static void a_document_names_its_own_issuer(void **state)
{
    (void)state;
    judge(ISSUER, ISSUER, "https://keys.test:8443/a?b=c", NULL);
    judge(ISSUER, ISSUER "/", ISSUER, "another issuer, " ISSUER "/");
    judge(ISSUER, "\\u001b[2J", ISSUER, "no 'issuer'");
}

static void keys_come_over_tls_or_stay_on_loopback(void **state)
{
    (void)state;
    judge("http://localhost", "http://localhost", "http://[::1]:81/keys", NULL);
    judge("http://localhost", "http://localhost", "http://keys.test", "not an https://");
    judge(ISSUER, ISSUER, "http://127.0.0.1/keys", "not an https://");
    judge(ISSUER, ISSUER, "file:///keys", "no 'jwks_uri'");
    judge(ISSUER, ISSUER, "https://a@keys.test", "no 'jwks_uri'");
    judge(ISSUER, ISSUER, ISSUER "/\\r\\nA: b", "no 'jwks_uri'");
    judge(ISSUER, ISSUER, oidc_quoted(ISSUER "/%02048d", 0), "no 'jwks_uri'");
}

static bool is_open(enum scheme scheme, const char *address)
{
    struct ip ip;
    assert_true(ip_parse(slice_of(address), &ip));
    return discovery_check_address(scheme, &ip, ERROR_IGNORED);
}

static void link_local_addresses_are_closed(void **state)
{
    (void)state;
    assert_true(is_open(SCHEME_HTTPS, "10.96.0.1") && is_open(SCHEME_HTTP, "::1"));
    assert_false(is_open(SCHEME_HTTP, "10.96.0.1"));
    assert_false(is_open(SCHEME_HTTPS, "169.254.0.1"));
    assert_false(is_open(SCHEME_HTTPS, "fe80::1"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_document_is_under_the_issuers_path),
        cmocka_unit_test(a_document_names_its_own_issuer),
        cmocka_unit_test(keys_come_over_tls_or_stay_on_loopback),
        cmocka_unit_test(link_local_addresses_are_closed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
