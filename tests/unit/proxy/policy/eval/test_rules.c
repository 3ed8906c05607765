/* Which requests the rules let out, and what a refusal says. */
#include "tests/unit/support/policy.h"

static void nothing_leaves_without_a_rule(void **state)
{
    (void)state;
    assert_true(AGENT("bot") && AGENT("other") && ALLOW("a.test", .agent = "other"));
    EXPECT(HOST_NOT_ALLOWED, "https://a.test/");
    assert_string_equal(world.decision.rule, "");
    EXPECT(NONE, "https://a.test/", .agent = "other");
    SCOPED(rule_records_release) struct rule_records rules = {0};
    assert_true(policy_finish(rule_records_load(policy_begin(), &rules, &world.error)));
    assert_mentions(world.decision.rule, rules.items[0].record.name);
}

static void deny_beats_allow_and_grants_and_reads_broadly(void **state)
{
    (void)state;
    assert_true(SECRET("KEY", "a.test") && AGENT("bot", "KEY") && ALLOW("*") && ALLOW("*:8443"));
    assert_true(DENY("a.test/admin/**") && DENY("*.evil.test") &&
                DENY("b.test/x/", .methods = "get"));
    EXPECT(RULE_DENIED, "https://a.test/admin/users", .fields = "X-Api-Key: <KEY>");
    assert_string_equal(world.decision.refusal.remedy, "");
    EXPECT(RULE_DENIED, "https://A.test.:8443/ADMIN?x");
    EXPECT(RULE_DENIED, "http://x.y.evil.test/");
    EXPECT(RULE_DENIED, "https://b.test/x", .method = "head");
    EXPECT(NONE, "https://b.test/x", .method = "POST");
    EXPECT(NONE, "https://a.test/administrator");
    EXPECT(NONE, "https://evil.test/");
}

static void allow_reads_narrowly(void **state)
{
    (void)state;
    assert_true(AGENT("bot") && ALLOW("a.test/v1/*", .methods = "GET"));
    EXPECT(NONE, "https://a.test/v1/x?y=/z/..");
    EXPECT(NONE, "https://a.test/v1/x", .method = "HEAD");
    EXPECT(HOST_NOT_ALLOWED, "https://a.test/v1/x", .method = "POST");
    EXPECT(HOST_NOT_ALLOWED, "https://a.test/v1/x", .method = "get");
    EXPECT(HOST_NOT_ALLOWED, "https://a.test/V1/x");
    EXPECT(HOST_NOT_ALLOWED, "https://a.test/v1/x/y");
    EXPECT(HOST_NOT_ALLOWED, "https://a.test:8443/v1/x");
}

static void an_ambiguous_path_is_refused_only_where_the_path_decides(void **state)
{
    (void)state;
    static const char *const paths[] = {
        "/x/../admin",   "/./admin",      "//admin",          "/x\\..\\admin",    "/x/%2e%2E/admin",
        "/x/..%2fadmin", "/x/..;/admin",  "/x/%252e%252e/a",  "/%61dmin",         "/%2561dmin",
        "/admin;v=1",    "/admin%00.png", "/x/%c0%ae%c0%ae/", "/x/%u002e%u002e/", "/x%5c..",
        "/admin%2f",     "/%2fadmin",     "/%61/x%2fy/b",     "/admin#x",         "/x?y#z",
    };
    assert_true(AGENT("bot") && ALLOW("*") && DENY("a.test/admin") && DENY("a.test/a/*/b"));
    for (size_t i = 0; i < COUNT_OF(paths); i++) {
        SCOPED(buffer_release) struct buffer url = BUFFER_UP_TO(100);
        buffer_printf(&url, "https://a.test%s", paths[i]);
        EXPECT(AMBIGUOUS_PATH, buffer_string(&url));
        buffer_bytes(&url)[SLICE("https://").length] = 'b';
        EXPECT(NONE, buffer_string(&url));
    }
}

static void an_escape_that_changes_no_outcome_passes(void **state)
{
    (void)state;
    assert_true(AGENT("bot") && ALLOW("a.test/npm/**") && ALLOW("a.test/one/*"));
    assert_true(ALLOW("a.test/p/group%2Frepo/*") && DENY("a.test/npm/private"));
    EXPECT(NONE, "https://a.test/npm/@scope%2fname");
    EXPECT(NONE, "https://a.test/npm/https%3A%2F%2Fb.test;x");
    EXPECT(NONE, "https://a.test/p/group%2frepo/issues");
    EXPECT(AMBIGUOUS_PATH, "https://a.test/one/a%2fb");
    EXPECT(AMBIGUOUS_PATH, "https://a.test/npm/../secret");
}

static void assert_remedy(const char *url, const char *method, const char *expected)
{
    EXPECT(HOST_NOT_ALLOWED, url, .method = method);
    assert_string_equal(world.decision.refusal.remedy, expected);
}

static void the_remedy_is_narrow_quoted_and_given_only_where_it_mends(void **state)
{
    (void)state;
    assert_true(SECRET("KEY", "k.test") && AGENT("bot") && ALLOW("p.test/open"));
    assert_remedy("https://a.test/x", "GET", "coatcheck allow a.test --agent bot");
    assert_remedy("http://a.test:81/", "GET", "coatcheck allow http://a.test:81 --agent bot");
    assert_remedy("https://--private/", "GET", "coatcheck allow https://--private --agent bot");
    assert_remedy("https://p.test/$(x)'", "PUT",
                  "coatcheck allow 'exact:https://p.test/$(x)'\\''' --agent bot --method PUT");
    assert_remedy("https://10.0.0.1/", "GET", "");
    assert_remedy("https://localhost/", "GET", "");
    EXPECT(HOST_NOT_ALLOWED, "https://k.test/", .fields = "X-Api-Key: <KEY>");
    assert_string_equal(world.decision.refusal.remedy, "");
}

static void a_literal_address_is_judged_at_once(void **state)
{
    (void)state;
    assert_true(AGENT("bot") && ALLOW("*") && ALLOW("10.0.0.1", .allow_private = true));
    assert_true(ALLOW("169.254.7.7", .allow_private = true) &&
                ALLOW("in.test", .allow_private = true));
    EXPECT(ADDRESS_NOT_ALLOWED, "https://10.0.0.2/");
    assert_omits(world.decision.refusal.message, "--private");
    assert_mentions(world.decision.refusal.detail, "--private");
    EXPECT(ADDRESS_NOT_ALLOWED, "https://[::ffff:a00:2]/");
    EXPECT(NONE, "https://10.0.0.1/");
    EXPECT(NONE, "https://169.254.7.7/");
    EXPECT(NONE, "https://in.test/");
    assert_true(world.decision.grant.permit.allow_private &&
                !world.decision.grant.permit.has_literal);
    EXPECT(NONE, "https://out.test/");
    assert_false(world.decision.grant.permit.allow_private);
}

static void masking_wins_where_entries_disagree(void **state)
{
    (void)state;
    assert_true(SECRET("KEY", "a.test/v1/**", .mask_leaks = true) && AGENT("bot", "KEY"));
    assert_true(AGENT("other") && ALLOW("a.test"));
    EXPECT(NONE, "https://a.test/v1/x");
    assert_true(world.decision.grant.mask_leaks);
    EXPECT(NONE, "https://a.test/v2/x");
    assert_false(world.decision.grant.mask_leaks);
    EXPECT(NONE, "https://a.test/v1/x", .agent = "other");
    assert_false(world.decision.grant.mask_leaks);
}

static void of_like_secrets_any_live_one_opens_the_host(void **state)
{
    (void)state;
    assert_true(SECRET("OLD", "a.test", .expires_ms = POLICY_NOW));
    assert_true(SECRET("NEW", "a.test", .expires_ms = POLICY_NOW + 1));
    assert_true(AGENT("bot", "OLD NEW") && AGENT("other", "NEW OLD") && AGENT("late", "OLD"));
    EXPECT(NONE, "https://a.test/");
    EXPECT(NONE, "https://a.test/", .agent = "other");
    EXPECT(SECRET_EXPIRED, "https://a.test/", .agent = "late");
    EXPECT(SECRET_EXPIRED, "https://a.test/", .fields = "X-Api-Key: <OLD>");
}

static void a_method_override_passes_no_deny_and_widens_nothing(void **state)
{
    (void)state;
    static const struct request_spec deletions[] = {
        {"/x", .fields = "X-HTTP-Method-Override: DELETE"},
        {"/x", .fields = "x-http-method: delete"},
        {"/x", .fields = "X_Method_Override: DELETE"},
        {"/x", .fields = "X-HTTP-Method-Override: GET\nX-HTTP-Method-Override: GET, DELETE"},
        {.url = "/x?a=b&_method=DELETE"},
        {.url = "/x?%5Fmethod=%44elete"},
        {.url = "/x?$httpMethod=DELETE"},
    };
    static const enum reason outcomes[] = {REASON_RULE_DENIED, REASON_HOST_NOT_ALLOWED,
                                           REASON_NONE};
    assert_true(AGENT("bot") && ALLOW("0.test") && DENY("0.test", .methods = "DELETE"));
    assert_true(ALLOW("1.test", .methods = "GET") && ALLOW("2.test", .methods = "GET,DELETE"));
    for (size_t host = 0; host < COUNT_OF(outcomes); host++) {
        for (size_t i = 0; i < COUNT_OF(deletions); i++) {
            SCOPED(buffer_release) struct buffer url = BUFFER_UP_TO(100);
            buffer_printf(&url, "https://%zu.test%s", host, deletions[i].url);
            struct request_spec spec = {buffer_string(&url), .fields = deletions[i].fields};
            assert_int_equal(policy_decide(spec), outcomes[host]);
        }
    }
    EXPECT(NONE, "https://0.test/x?method=DELETE", .fields = "X-HTTP-Method-Override: PATCH");
    EXPECT(HOST_NOT_ALLOWED, "https://1.test/x?_method=DELETE");
    assert_string_equal(world.decision.refusal.remedy,
                        "coatcheck allow https://1.test/x --agent bot --method GET,DELETE");
}

static void a_method_override_gets_no_secret_that_the_method_would_not(void **state)
{
    (void)state;
    assert_true(SECRET("READ", "a.test", .methods = "GET") && SECRET("ANY", "b.test"));
    assert_true(AGENT("bot", "READ ANY") && ALLOW("*"));
    EXPECT(PLACEHOLDER_MISDIRECTED, "https://a.test/?_method=PUT", .fields = "Api-Key: <READ>");
    EXPECT(PLACEHOLDER_MISDIRECTED, "https://a.test/?_method=odd", .fields = "Api-Key: <READ>");
    EXPECT(PLACEHOLDER_MISDIRECTED, "https://b.test/?_method=trace", .fields = "Api-Key: <ANY>");
    EXPECT(NONE, "https://b.test/?_method=odd", .fields = "Api-Key: <ANY>");
}

static void a_path_that_a_gateway_would_change_is_ambiguous(void **state)
{
    (void)state;
    assert_true(AGENT("bot") && ALLOW("a.test") && DENY("a.test/admin") && ALLOW("b.test"));
    assert_true(ALLOW("c.test/repos/*/issues") && ALLOW("c.test/files/**"));
    EXPECT(AMBIGUOUS_PATH, "https://a.test/", .fields = "X-Original-URL: /admin");
    EXPECT(AMBIGUOUS_PATH, "https://a.test/", .fields = "x_rewrite_url: /admin");
    EXPECT(NONE, "https://b.test/", .fields = "X-Original-URL: /admin");
    EXPECT(AMBIGUOUS_PATH, "https://a.test/admin%3Fx");
    EXPECT(AMBIGUOUS_PATH, "https://a.test/admin%23x");
    EXPECT(AMBIGUOUS_PATH, "https://a.test/admin%3Bx");
    EXPECT(AMBIGUOUS_PATH, "https://c.test/repos/x%3f/issues");
    EXPECT(AMBIGUOUS_PATH, "https://c.test/files/..%3f");
    EXPECT(NONE, "https://c.test/files/c%23/why%3f");
}

static void a_credential_header_is_foreign_under_its_cgi_name_too(void **state)
{
    (void)state;
    assert_true(SECRET("KEY", "a.test") && AGENT("bot", "KEY"));
    EXPECT(FOREIGN_CREDENTIAL, "https://a.test/", .fields = "X_Api_Key: theirs");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        POLICY_TEST(nothing_leaves_without_a_rule),
        POLICY_TEST(deny_beats_allow_and_grants_and_reads_broadly),
        POLICY_TEST(allow_reads_narrowly),
        POLICY_TEST(an_ambiguous_path_is_refused_only_where_the_path_decides),
        POLICY_TEST(an_escape_that_changes_no_outcome_passes),
        POLICY_TEST(the_remedy_is_narrow_quoted_and_given_only_where_it_mends),
        POLICY_TEST(a_literal_address_is_judged_at_once),
        POLICY_TEST(masking_wins_where_entries_disagree),
        POLICY_TEST(of_like_secrets_any_live_one_opens_the_host),
        POLICY_TEST(a_method_override_passes_no_deny_and_widens_nothing),
        POLICY_TEST(a_method_override_gets_no_secret_that_the_method_would_not),
        POLICY_TEST(a_path_that_a_gateway_would_change_is_ambiguous),
        POLICY_TEST(a_credential_header_is_foreign_under_its_cgi_name_too),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
