/* Where a request says that it is going, and where that is dialled. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "proxy/exchange/locate.h"
#include "proxy/origin/dial.h"

static struct destination destination_of(const char *url)
{
    struct destination destination;
    struct slice authority;
    struct slice target;
    assert_true(url_parse(slice_of(url), &destination, &authority, &target));
    return destination;
}

static enum reason verdict(const char *method, const char *target, const char *host,
                           const struct tunnel *tunnel)
{
    struct field field = {SLICE("Host"), slice_of(host)};
    const struct http_head head = {.version = HTTP_1_1,
                                   .method = slice_of(method),
                                   .target = slice_of(target),
                                   .fields = &field,
                                   .field_count = host ? 1 : 0};
    return locate(&head, tunnel).refusal.reason;
}

static void every_name_in_a_tunnel_must_be_the_tunnels(void **state)
{
    (void)state;
    static const struct {
        const char *method, *target, *host;
        enum reason reason;
    } cases[] = {
        {"GET", "/", "a.test", REASON_NONE},
        {"GET", "https://A.test.:443/", "A.TEST.:443", REASON_NONE},
        {"OPTIONS", "*", "a.test", REASON_NONE},
        {"GET", "/", "b.test", REASON_HOST_MISMATCH},
        {"GET", "/", "a.test:444", REASON_HOST_MISMATCH},
        {"GET", "https://b.test/", "a.test", REASON_HOST_MISMATCH},
        {"GET", "http://a.test:443/", "a.test", REASON_HOST_MISMATCH},
        {"GET", "/", NULL, REASON_BAD_REQUEST},
        {"GET", "/", "a.test@b.test", REASON_BAD_REQUEST},
        {"GET", "*", "a.test", REASON_BAD_REQUEST},
        {"GET", "/#a", "a.test", REASON_NONE},
        {"CONNECT", "a.test:443", "a.test", REASON_BAD_REQUEST},
    };
    struct tunnel tunnel = {.destination = destination_of("https://a.test")};
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_int_equal(verdict(cases[i].method, cases[i].target, cases[i].host, &tunnel),
                         cases[i].reason);
    tunnel.sni_differs = true;
    assert_int_equal(verdict("GET", "/", "a.test", &tunnel), REASON_HOST_MISMATCH);
}

static void outside_a_tunnel_the_target_names_the_destination(void **state)
{
    (void)state;
    assert_int_equal(verdict("GET", "http://a.test?b", "a.test", NULL), REASON_NONE);
    assert_int_equal(verdict("CONNECT", "[::1]:443", NULL, NULL), REASON_NONE);
    assert_int_equal(verdict("GET", "http://a.test/", "b.test", NULL), REASON_HOST_MISMATCH);
    assert_int_equal(verdict("GET", "/", "a.test", NULL), REASON_BAD_REQUEST);
    assert_int_equal(verdict("GET", "ftp://a.test/", "a.test", NULL), REASON_BAD_REQUEST);
    assert_int_equal(verdict("GET", "http://b@a.test/", "a.test", NULL), REASON_BAD_REQUEST);
    assert_int_equal(verdict("CONNECT", "a.test", NULL, NULL), REASON_BAD_REQUEST);
}

static void a_host_has_one_spelling(void **state)
{
    (void)state;
    static const char *const good[][2] = {
        {"A_b.Test.", "a_b.test"}, {"[0:0::1]", "::1"}, {"[::ffff:7f00:1]", "127.0.0.1"}};
    static const char *const bad[] = {"",          ".",          "a..b",       "a..",
                                      "127.1",     "0x7f000001", "0177.0.0.1", "::1",
                                      "[1.2.3.4]", "[::1%lo]",   "a b"};
    struct host host;
    for (size_t i = 0; i < COUNT_OF(good); i++) {
        assert_true(host_parse(slice_of(good[i][0]), &host));
        assert_string_equal(host.name, good[i][1]);
    }
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_false(host_parse(slice_of(bad[i]), &host));
}

static void a_redirect_changes_only_what_it_names(void **state)
{
    (void)state;
    static const struct {
        const char *text, *host;
        uint16_t port;
        bool chosen;
    } cases[] = {
        {"a.test:443:[::1]:8443", "::1", 8443, true}, {"::b.test:", "b.test", 443, true},
        {"A.test:::8443", "a.test", 8443, false},     {"a.test:80:b.test:1", "a.test", 443, false},
        {"[::1]:443:b.test:1", "a.test", 443, false},
    };
    const struct destination destination = destination_of("https://a.test");
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct redirect redirect;
        struct error error;
        assert_true(redirect_parse(slice_of(cases[i].text), &redirect, &error));
        const struct routes routes = {.redirects = &redirect, .redirect_count = 1};
        const struct route route = routes_find(&routes, &destination);
        assert_string_equal(route.host.name, cases[i].host);
        assert_int_equal(route.port, cases[i].port);
        assert_int_equal(route.chosen_by_operator, cases[i].chosen);
    }
}

static void a_bad_redirect_is_quoted_in_its_error(void **state)
{
    (void)state;
    static const char *const bad[] = {"a:1",       "a:1:b",      "a:0:b:1",  "a:1:b:65536",
                                      "a:1:b:2:3", "a:1:[::1:2", "a b:1:c:2"};
    for (size_t i = 0; i < COUNT_OF(bad); i++) {
        struct redirect redirect;
        struct error error;
        assert_false(redirect_parse(slice_of(bad[i]), &redirect, &error));
        assert_true(slice_contains(slice_of(error.text), slice_of(bad[i])));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_name_in_a_tunnel_must_be_the_tunnels),
        cmocka_unit_test(outside_a_tunnel_the_target_names_the_destination),
        cmocka_unit_test(a_host_has_one_spelling),
        cmocka_unit_test(a_redirect_changes_only_what_it_names),
        cmocka_unit_test(a_bad_redirect_is_quoted_in_its_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
