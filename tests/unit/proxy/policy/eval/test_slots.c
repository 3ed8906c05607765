/* Where a placeholder is swapped, where it is refused, and where it is only text. */
#include "tests/unit/support/policy.h"

#define JSON "Content-Type: application/json"
#define FORM "Content-Type: application/x-www-form-urlencoded"

static void a_secret_goes_only_into_its_slot_and_only_once(void **state)
{
    (void)state;
    assert_true(SECRET("KEY", "a.test", .value = "real") && AGENT("bot", "KEY"));
    EXPECT(NONE, "https://a.test/<KEY>?k=<KEY>", .body = "<KEY>",
           .fields = "authorization: Bearer <KEY> <KEY>\nUser-Agent: <KEY>");
    policy_assert_sent(
        "/<KEY>?k=<KEY>\nauthorization: Bearer real <KEY>\nUser-Agent: <KEY>\n<KEY>");
    assert_string_equal(world.decision.rule, "secret:KEY");
    assert_int_equal(world.decision.grant.secret_count, 1);
    assert_true(world.decision.grant.drop_cookies);
    assert_false(slice_contains(world.fields[0].value, SLICE("real")));
    EXPECT(NONE, "https://a.test/");
    assert_false(world.decision.grant.drop_cookies);
}

static void basic_credentials_are_decoded_and_encoded_again(void **state)
{
    (void)state;
    assert_true(SECRET("U", "a.test", .value = "user", .keep_cookies = true));
    assert_true(SECRET("P", "a.test", .value = "pass", .placeholder = "my:own+text"));
    assert_true(AGENT("bot", "U P"));
    EXPECT(NONE, "https://a.test/", .fields = "Authorization: basic [<U>:]");
    policy_assert_sent("/\nAuthorization: basic dXNlcjo=");
    assert_false(world.decision.grant.drop_cookies);
    EXPECT(NONE, "https://a.test/", .fields = "Authorization: Basic [<U>:<P>]");
    policy_assert_sent("/\nAuthorization: Basic dXNlcjpwYXNz");
    assert_true(world.decision.grant.drop_cookies);
    EXPECT(NONE, "https://a.test/", .fields = "Authorization: Basic <U>");
    policy_assert_sent("/\nAuthorization: Basic user");
}

static void a_placeholder_as_a_credential_elsewhere_is_misdirected(void **state)
{
    (void)state;
    assert_true(SECRET("KEY", "a.test/v1/**", "header:X-Key query:key path:/bot{}", "GET,POST"));
    assert_true(AGENT("bot", "KEY") && AGENT("other") && ALLOW("a.test") && ALLOW("b.test"));
    EXPECT(PLACEHOLDER_MISDIRECTED, "https://b.test/v1/",
           .fields = "Authorization: Basic [x:<KEY>]");
    assert_mentions(world.decision.refusal.message, "KEY");
    assert_mentions(world.decision.refusal.message, "b.test");
    EXPECT(PLACEHOLDER_MISDIRECTED, "https://b.test/?key=<KEY>", .agent = "other");
    assert_omits(world.decision.refusal.message, "KEY");
    assert_mentions(world.decision.refusal.detail, "KEY");
    EXPECT(PLACEHOLDER_MISDIRECTED, "https://b.test/bot<KEY>");
    EXPECT(PLACEHOLDER_MISDIRECTED, "https://unlisted.test/v1/", .fields = "x-key: <KEY>");
    EXPECT(PLACEHOLDER_MISDIRECTED, "http://a.test/v1/", .fields = "X-Key: <KEY>");
    EXPECT(PLACEHOLDER_MISDIRECTED, "https://a.test/v2/", .fields = "X-Key: <KEY>");
    EXPECT(PLACEHOLDER_MISDIRECTED, "https://a.test/v1/", "PUT", .fields = "X-Key: <KEY>");
    EXPECT(AMBIGUOUS_PATH, "https://a.test/v1/../v2/", .fields = "X-Key: <KEY>");
    EXPECT(NONE, "https://b.test/<KEY>?q=<KEY>", .fields = "Referer: <KEY>", .body = "<KEY>");
    assert_int_equal(world.decision.plan.count, 0);
    EXPECT(NONE, "https://a.test/v1/", .fields = "Authorization: <KEY>");
    assert_int_equal(world.decision.plan.count, 0);
}

static void trace_and_guard_only_secrets_are_never_swapped(void **state)
{
    (void)state;
    assert_true(SECRET("KEY", "a.test") && SECRET("KEPT", .guard_only = true) &&
                AGENT("bot", "KEY"));
    EXPECT(PLACEHOLDER_MISDIRECTED, "https://a.test/", "TRACE", .fields = "X-Api-Key: <KEY>");
    EXPECT(PLACEHOLDER_MISDIRECTED, "https://a.test/", .fields = "X-Api-Key: <KEPT>");
}

static void a_placeholder_is_worthless_without_the_grant(void **state)
{
    (void)state;
    assert_true(SECRET("KEY", "a.test") && AGENT("bot") && ALLOW("a.test"));
    EXPECT(SECRET_NOT_GRANTED, "https://a.test/", .fields = "X-Api-Key: <KEY>");
    assert_omits(world.decision.refusal.message, "KEY");
}

static void secrets_are_escaped_in_the_target(void **state)
{
    (void)state;
    assert_true(SECRET("KEY", "a.test", "query:key path:/*/bot{}/**", .value = "1:a+/&b",
                       .placeholder = "12:ticket"));
    assert_true(AGENT("bot", "KEY"));
    EXPECT(NONE, "https://a.test/v1/bot12%3Aticket/send?q=<KEY>&key=<KEY>&z");
    policy_assert_sent("/v1/bot1:a%2B%2F%26b/send?q=<KEY>&key=1:a%2B%2F%26b&z");
    EXPECT(AMBIGUOUS_PATH, "https://a.test/v1/bot<KEY>/../../echo");
}

static void foreign_credentials_are_refused_in_every_slot(void **state)
{
    (void)state;
    assert_true(
        SECRET("KEY", "a.test", "header:X-Key query:key path:/bot{}/** form:token json:/token"));
    assert_true(SECRET("LAX", "b.test", .allow_foreign = true) && AGENT("bot", "KEY LAX"));
    EXPECT(FOREIGN_CREDENTIAL, "https://a.test/", .fields = "Authorization: Bearer theirs");
    assert_omits(world.decision.refusal.message, "--allow-foreign");
    EXPECT(FOREIGN_CREDENTIAL, "https://a.test/", .fields = "X-Key: <KEY>\nx-key: theirs");
    EXPECT(FOREIGN_CREDENTIAL, "https://a.test/?key=<KEY>&%6bey=theirs");
    EXPECT(FOREIGN_CREDENTIAL, "https://a.test/?key=<KEY>x");
    EXPECT(FOREIGN_CREDENTIAL, "https://a.test/?KEY[]=theirs");
    EXPECT(FOREIGN_CREDENTIAL, "https://a.test/bottheirs/send");
    EXPECT(FOREIGN_CREDENTIAL, "https://a.test/%62ottheirs/send");
    EXPECT(AMBIGUOUS_PATH, "https://a.test//bottheirs/send");
    EXPECT(FOREIGN_CREDENTIAL, "https://a.test/", .fields = FORM, .body = "token=theirs");
    EXPECT(FOREIGN_CREDENTIAL, "https://a.test/", .fields = JSON,
           .body = "{\"token\":\"<KEY>\",\"t\\u006fken\":7}");
    EXPECT(FOREIGN_CREDENTIAL, "https://a.test/", .fields = JSON, .body = "{\"Token\":\"x\"}");
    EXPECT(NONE, "https://a.test/other?monkey=1", .fields = JSON, .body = "{\"a\":{\"token\":1}}");
    EXPECT(NONE, "https://b.test/", .fields = "Authorization: Bearer theirs");
}

static void a_body_changes_only_at_its_slot(void **state)
{
    (void)state;
    assert_true(SECRET("KEY", "a.test", "form:token json:/a~1b/1/k", .value = "x\"\n &y"));
    assert_true(AGENT("bot", "KEY"));
    EXPECT(NONE, "https://a.test/", .fields = FORM, .body = "text=<KEY>&token=<KEY>&z=%7e");
    policy_assert_sent("/\n" FORM "\ntext=<KEY>&token=x%22%0A%20%26y&z=%7e");
    EXPECT(NONE, "https://a.test/", .fields = JSON "; charset=utf-8",
           .body = "{ \"a/b\": [{\"k\":\"<KEY>\"}, {\"k\" : \"<KEY>\"}], \"n\": 1.0E+2 }");
    policy_assert_sent(
        "/\n" JSON "; charset=utf-8\n"
        "{ \"a/b\": [{\"k\":\"<KEY>\"}, {\"k\" : \"x\\\"\\n &y\"}], \"n\": 1.0E+2 }");
}

static void a_body_is_held_only_for_a_slot_and_must_then_be_readable(void **state)
{
    (void)state;
    assert_true(SECRET("KEY", "a.test", "json:/k") && SECRET("NOT", "a.test", "json:/k"));
    assert_true(AGENT("bot", "KEY") && AGENT("other") && ALLOW("a.test"));
    EXPECT(NONE, "https://a.test/", .fields = JSON, .body_state = BODY_UNREAD);
    assert_true(world.decision.needs_body);
    EXPECT(NONE, "https://a.test/", .fields = FORM, .body_state = BODY_OVERSIZE);
    assert_false(world.decision.needs_body);
    EXPECT(NONE, "https://a.test/", .agent = "other", .fields = JSON, .body_state = BODY_UNREAD);
    assert_false(world.decision.needs_body);
    EXPECT(NONE, "https://a.test/", .fields = JSON, .body = "");
    EXPECT(NONE, "https://a.test/", .fields = JSON, .body_state = BODY_OVERSIZE);
    assert_int_equal(world.decision.watched_slots.count, 1);
    EXPECT(UNSCANNABLE, "https://a.test/", .fields = JSON "\nContent-Encoding: gzip", .body = "x");
    EXPECT(BAD_REQUEST, "https://a.test/", .fields = JSON "\n" FORM, .body = "{}");
    EXPECT(BAD_REQUEST, "https://a.test/", .fields = JSON, .body = "{\"k\":\"<KEY>\",}");
    EXPECT(SECRET_NOT_GRANTED, "https://a.test/", .fields = JSON, .body = "{\"k\":\"<NOT>\"}");
}

static void the_swaps_of_one_request_are_bounded(void **state)
{
    (void)state;
    assert_true(SECRET("KEY", "a.test", "query:k") && AGENT("bot", "KEY"));
    SCOPED(buffer_release) struct buffer url = BUFFER_UP_TO(1000);
    buffer_append_text(&url, "https://a.test/?");
    for (int i = 0; i < SWAPS_MAX; i++)
        buffer_append_text(&url, "k=<KEY>&");
    EXPECT(NONE, buffer_string(&url));
    assert_int_equal(world.decision.plan.count, SWAPS_MAX);
    buffer_append_text(&url, "k=<KEY>");
    EXPECT(BAD_REQUEST, buffer_string(&url));
}

static void a_plan_that_does_not_fit_is_not_applied(void **state)
{
    (void)state;
    assert_true(SECRET("KEY", "a.test") && AGENT("bot", "KEY"));
    EXPECT(NONE, "https://a.test/", .fields = "X-Api-Key: <KEY>");
    SCOPED(swap_release) struct swapped swapped = {0};
    world.fields[0].value.length--;
    assert_false(swap_apply(&world.decision.plan, &world.request.message, &swapped));
    world.request.message.field_count = 0;
    assert_false(swap_apply(&world.decision.plan, &world.request.message, &swapped));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        POLICY_TEST(a_secret_goes_only_into_its_slot_and_only_once),
        POLICY_TEST(basic_credentials_are_decoded_and_encoded_again),
        POLICY_TEST(a_placeholder_as_a_credential_elsewhere_is_misdirected),
        POLICY_TEST(trace_and_guard_only_secrets_are_never_swapped),
        POLICY_TEST(a_placeholder_is_worthless_without_the_grant),
        POLICY_TEST(secrets_are_escaped_in_the_target),
        POLICY_TEST(foreign_credentials_are_refused_in_every_slot),
        POLICY_TEST(a_body_changes_only_at_its_slot),
        POLICY_TEST(a_body_is_held_only_for_a_slot_and_must_then_be_readable),
        POLICY_TEST(the_swaps_of_one_request_are_bounded),
        POLICY_TEST(a_plan_that_does_not_fit_is_not_applied),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
