/* The pure parts of the policy: patterns, globs, address classes and JSON pointers. */
#include "tests/unit/support/leaks.h"
#include "tests/unit/support/policy.h"
#include "tokenizer/base/glob.h"
#include "tokenizer/base/json_locate.h"

static void patterns_cover_what_their_use_says(void **state)
{
    (void)state;
    static const struct {
        const char *pattern, *url;
        bool covers[3]; /* as a secret's, an allow and a deny */
    } cases[] = {
        {"A.Test.", "https://a.test/", {true, true, true}},
        {"a.test/", "http://a.test/x", {false, true, true}},
        {"a.test", "https://a.test:80/", {false, false, true}},
        {"a.test:81", "http://a.test:81/", {false, false, true}},
        {"a.test:81", "https://a.test/", {false, false, false}},
        {"http://a.test", "http://a.test:81/", {false, false, true}},
        {"http://a.test", "https://a.test/", {false, false, false}},
        {"*.a.test", "https://x.y.a.test/", {true, true, true}},
        {"*.a.test", "https://a.test/", {false, false, false}},
        {"*.a.test", "https://xa.test/", {false, false, false}},
        {"a.test", "https://a.test.evil.test/", {false, false, false}},
        {"[0:0::1]:8443/x", "https://[::1]:8443/x?q", {true, true, true}},
        {"a.test/x", "https://a.test/X", {false, false, true}},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct destination destination;
        struct slice authority;
        struct slice target;
        assert_true(url_parse(slice_of(cases[i].url), &destination, &authority, &target));
        for (enum pattern_use use = PATTERN_SECRET; use <= PATTERN_DENY; use++) {
            struct pattern pattern;
            assert_true(pattern_parse(slice_of(cases[i].pattern), use, &pattern, &world.error));
            assert_int_equal(pattern_matches(&pattern, &destination, target), cases[i].covers[use]);
        }
    }
}

static void bad_patterns_are_errors(void **state)
{
    (void)state;
    static const char *const texts[] = {"",
                                        "*a.test",
                                        "a.*.test",
                                        "*.",
                                        "*.10.0.0.1",
                                        "ftp://a.test",
                                        "a.test:0",
                                        "a.test:65536",
                                        "::1",
                                        "0x7f.1",
                                        "a b",
                                        "10.0.0.0/8",
                                        "a.test/x?y",
                                        "a.test/a/../b",
                                        "a.test//",
                                        "a.test/***",
                                        "a.test/%zz",
                                        "a.test/%2A",
                                        "https://me:hunter2@a.test"};
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        struct pattern pattern;
        assert_refused(pattern_parse(slice_of(texts[i]), PATTERN_DENY, &pattern, &world.error),
                       "bad pattern");
        assert_omits(world.error.text, "hunter2");
    }
}

static bool matches_naively(const char *glob, const char *path)
{
    if (*glob != '*')
        return *glob == *path && (!*glob || matches_naively(glob + 1, path + 1));
    bool crosses = glob[1] == '*';
    return matches_naively(glob + 1 + crosses, path) ||
           (*path && (crosses || *path != '/') && matches_naively(glob, path + 1));
}

static void globs_agree_with_a_naive_matcher(void **state)
{
    (void)state;
    size_t matches = 0;
    for (int i = 0; i < 20000; i++) {
        LEAKS_TEXT(glob);
        LEAKS_TEXT(path);
        leaks_append_random(&glob, "ab/**", leaks_random(8));
        leaks_append_random(&path, "ab/", leaks_random(9));
        bool expected = matches_naively(buffer_string(&glob), buffer_string(&path));
        assert_int_equal(glob_matches(buffer_view(&glob), buffer_view(&path), false), expected);
        matches += expected;
    }
    assert_in_range(matches, 1000, 19000);
}

static void assert_class(const char *addresses, enum address_class class)
{
    for (struct slice rest = slice_of(addresses); rest.length;) {
        struct slice text = slice_cut(&rest, ' ');
        struct ip ip;
        assert_true(ip_parse(text, &ip));
        if (address_classify(&ip) != class)
            fail_msg("%.*s is of another class", SLICE_ARGS(text));
        assert_int_equal(address_is_permitted(&(struct address_permit){0}, &ip),
                         class == ADDRESS_PUBLIC);
        struct address_permit permit = {.allow_private = true, .has_literal = true};
        assert_int_equal(address_is_permitted(&permit, &ip), class != ADDRESS_LINK_LOCAL);
        permit.literal = ip;
        assert_true(address_is_permitted(&permit, &ip));
    }
}

static void addresses_are_classed_by_what_they_carry(void **state)
{
    (void)state;
    assert_class("1.0.0.0 9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 172.15.255.255 "
                 "172.32.0.0 198.20.0.0 223.255.255.255 2001:200:: 2606::1 64:ff9b::11.0.0.1 "
                 "2002:b00:1::",
                 ADDRESS_PUBLIC);
    assert_class("0.0.0.0 10.255.255.255 100.64.0.0 100.127.255.255 127.0.0.1 172.31.255.255 "
                 "192.0.0.191 192.0.2.1 192.88.99.1 192.168.0.1 198.19.255.255 198.51.100.1 "
                 "203.0.113.1 224.0.0.1 255.255.255.255 :: ::1 fc00::1 fec0::1 ff02::1 100::1 "
                 "2001:db8::1 3fff::1 5f00::1 ::ffff:10.0.0.1 ::10.0.0.1 ::ffff:0:10.0.0.1 "
                 "64:ff9b::127.0.0.1 64:ff9b:1::1 2002:7f00:1:: 2001:0:b00:1::f4ff:fffe "
                 "2606::5efe:10.0.0.1",
                 ADDRESS_PRIVATE);
    assert_class("169.254.0.1 fe80::1 febf::1 fd00:ec2::254 fd20:ce::254 100.100.100.200 "
                 "168.63.129.16 ::ffff:169.254.0.1 ::169.254.0.1 64:ff9b::169.254.0.1 "
                 "2002:a9fe:1:: 2001:0:b00:1::5601:fffe 192.0.0.192 fd00:c1::a9fe:a9fe "
                 "fd00:42::42 fd00:a9fe:a9fe::1 fd00:100::100:200",
                 ADDRESS_LINK_LOCAL);
}

static void collect(void *context, struct slice value, bool exact)
{
    buffer_printf(context, "%s%.*s ", exact ? "" : "~", SLICE_ARGS(value));
}

static void pointers_find_every_spelling_of_their_value(void **state)
{
    (void)state;
    LEAKS_TEXT(found);
    struct slice text = SLICE("\xef\xbb\xbf {\"a~\":[0,{\"k\":-1e3,\"kk\":2,\"\":3,\"K\":[ "
                              "],\"\\u006b\":\"\\\"\"}],\"k\":4}\r\n");
    assert_true(json_locate(text, SLICE("/a~0/1/k"), collect, &found));
    assert_string_equal(buffer_string(&found), "-1e3 ~[ ] \"\\\"\" ");
}

static void what_is_not_quite_json_is_refused(void **state)
{
    (void)state;
    static const char *const texts[] = {
        "",    "{",    "[1,]",   "{\"a\":1,}", "{a:1}",     "01", "1.",  "-",    "1e",
        "nul", "{}{}", "\"\n\"", "\"\\x\"",    "\"\\u12\"", "\"", "'a'", "[1 2]"};
    LEAKS_TEXT(found);
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        assert_false(json_locate(slice_of(texts[i]), SLICE("/k"), collect, &found));
    for (size_t depth = JSON_DEPTH_MAX; depth <= JSON_DEPTH_MAX + 1; depth++) {
        LEAKS_TEXT(nested);
        leaks_append_random(&nested, "[", depth);
        buffer_append_byte(&nested, '0');
        leaks_append_random(&nested, "]", depth);
        assert_int_equal(json_locate(buffer_view(&nested), SLICE("/k"), collect, &found),
                         depth == JSON_DEPTH_MAX);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(patterns_cover_what_their_use_says),
        cmocka_unit_test(bad_patterns_are_errors),
        cmocka_unit_test(globs_agree_with_a_naive_matcher),
        cmocka_unit_test(addresses_are_classed_by_what_they_carry),
        cmocka_unit_test(pointers_find_every_spelling_of_their_value),
        cmocka_unit_test(what_is_not_quite_json_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
