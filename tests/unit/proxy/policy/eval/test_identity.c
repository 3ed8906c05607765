/* Who an agent is, and for how long what it was allowed stays allowed. */
#include "proxy/policy/eval/identity.h"
#include "tests/unit/support/policy.h"
#include "tokenizer/base/encode.h"
#include "tokenizer/secret_private.h"

static struct ip ip_of(const char *text)
{
    struct ip ip;
    assert_true(ip_parse(slice_of(text), &ip));
    return ip;
}

static struct identity offer(const char *authorization, const char *source)
{
    struct ip ip = ip_of(source);
    return identify(policy_snapshot(), slice_of(authorization), &ip, POLICY_NOW);
}

static struct identity log_in(const char *name, const char *owner, size_t length,
                              const char *source)
{
    struct slice key = secret_expose(agent_key(snapshot_agent(policy_snapshot(), slice_of(owner))));
    SCOPED(buffer_release) struct buffer plain = BUFFER_UP_TO(200);
    SCOPED(buffer_release) struct buffer value = BUFFER_UP_TO(300);
    buffer_printf(&plain, "%s:%.*s", name, SLICE_ARGS(slice_take(key, length)));
    buffer_append_text(&value, "Basic ");
    base64_encode(&value, buffer_view(&plain));
    return offer(buffer_string(&value), source);
}

static void only_the_whole_key_of_that_agent_logs_in(void **state)
{
    (void)state;
    assert_true(AGENT("bot") && AGENT("other"));
    assert_string_equal(agent_name(log_in("bot", "bot", AGENT_KEY_LENGTH, "::1").agent), "bot");
    const struct identity failures[] = {
        log_in("bot", "other", AGENT_KEY_LENGTH, "::1"),
        log_in("bot", "bot", AGENT_KEY_LENGTH - 1, "::1"),
        log_in("bot", "bot", 0, "::1"),
        log_in("nobody", "bot", AGENT_KEY_LENGTH, "::1"),
        offer("Bearer x", "::1"),
        offer("Basic !", "::1"),
        offer("", "::1"),
    };
    for (size_t i = 0; i < COUNT_OF(failures); i++) {
        assert_int_equal(failures[i].reason, REASON_UNAUTHENTICATED);
        assert_null(failures[i].agent);
        assert_false(failures[i].challenge_only);
        assert_string_equal(failures[i].message, failures[0].message);
    }
    assert_true(offer(NULL, "::1").challenge_only);
}

static void source_and_expiry_are_told_only_to_the_holder_of_the_key(void **state)
{
    (void)state;
    assert_true(AGENT("bot", .sources = "192.0.2.0/25") && AGENT("old", .expires_ms = POLICY_NOW));
    assert_int_equal(log_in("bot", "bot", AGENT_KEY_LENGTH, "::ffff:192.0.2.127").reason,
                     REASON_NONE);
    assert_int_equal(log_in("bot", "bot", AGENT_KEY_LENGTH, "192.0.2.128").reason,
                     REASON_SOURCE_NOT_ALLOWED);
    assert_int_equal(log_in("old", "old", AGENT_KEY_LENGTH, "::1").reason, REASON_AGENT_EXPIRED);
    assert_int_equal(log_in("old", "bot", AGENT_KEY_LENGTH, "::1").reason, REASON_UNAUTHENTICATED);
    assert_true(offer(NULL, "192.0.2.1").challenge_only);
}

static void a_keyless_agent_is_known_by_its_address(void **state)
{
    (void)state;
    assert_true(AGENT("a", .sources = "10.0.0.8/30 10.0.0.0/24 2001:db8::/64", .keyless = true));
    assert_true(AGENT("b", .sources = "10.0.1.0", .keyless = true));
    assert_string_equal(offer(NULL, "10.0.0.255").name, "a");
    assert_string_equal(offer(NULL, "2001:db8::5").name, "a");
    assert_string_equal(offer(NULL, "10.0.1.0").name, "b");
    assert_true(offer(NULL, "10.0.1.1").challenge_only);
    assert_int_equal(log_in("a", "b", AGENT_KEY_LENGTH, "10.0.0.1").reason, REASON_UNAUTHENTICATED);
}

static struct snapshot *admitted;

static void start_stream(void)
{
    assert_true(SECRET("KEY", "a.test", .expires_ms = POLICY_NOW + 10) && ALLOW("a.test"));
    assert_true(AGENT("bot", "KEY", .expires_ms = POLICY_NOW + 20));
    EXPECT(NONE, "https://a.test/", .fields = "X-Api-Key: <KEY>");
    admitted = snapshot_retain(world.snapshot);
}

static enum reason stream_after(int64_t delay_ms)
{
    struct ip source = ip_of("::1");
    return reauthorize(policy_snapshot(), &world.decision.grant, &world.request, &source,
                       POLICY_NOW + delay_ms);
}

static void a_stream_outlives_a_rotation_but_not_an_expiry_or_a_denial(void **state)
{
    (void)state;
    start_stream();
    SCOPED(secret_free) struct secret *value = secret_new(SLICE("next"));
    SCOPED(secret_record_release) struct secret_record secret = {0};
    assert_true(policy_finish(secret_record_get(policy_begin(), "KEY", &secret, &world.error) &&
                              secret_record_rotate(&secret, value, POLICY_NOW, &world.error) &&
                              secret_record_put(world.txn, &secret, &world.error)));
    assert_int_equal(stream_after(9), REASON_NONE);
    assert_int_equal(stream_after(10), REASON_SECRET_EXPIRED);
    assert_int_equal(stream_after(20), REASON_AGENT_EXPIRED);
    assert_true(DENY("a.test"));
    assert_int_equal(stream_after(0), REASON_RULE_DENIED);
    snapshot_release(&admitted);
}

static void a_name_that_is_added_again_entitles_no_old_stream(void **state)
{
    (void)state;
    start_stream();
    assert_true(policy_finish(secret_record_delete(policy_begin(), "KEY", &world.error)));
    assert_int_equal(stream_after(0), REASON_SECRET_NOT_GRANTED);

    assert_true(SECRET("KEY", "a.test"));
    SCOPED(agent_record_release) struct agent_record agent = {0};
    assert_true(policy_finish(agent_record_get(policy_begin(), "bot", &agent, &world.error) &&
                              text_list_add(&agent.secrets, "KEY") &&
                              agent_record_put(world.txn, &agent, &world.error)));
    assert_int_equal(stream_after(0), REASON_SECRET_NOT_GRANTED);

    assert_true(agent_record_rotate(&agent, &world.error));
    assert_true(policy_finish(agent_record_put(policy_begin(), &agent, &world.error)));
    assert_int_equal(stream_after(0), REASON_UNAUTHENTICATED);
    assert_true(policy_finish(agent_record_delete(policy_begin(), "bot", &world.error)));
    assert_int_equal(stream_after(0), REASON_UNAUTHENTICATED);
    snapshot_release(&admitted);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        POLICY_TEST(only_the_whole_key_of_that_agent_logs_in),
        POLICY_TEST(source_and_expiry_are_told_only_to_the_holder_of_the_key),
        POLICY_TEST(a_keyless_agent_is_known_by_its_address),
        POLICY_TEST(a_stream_outlives_a_rotation_but_not_an_expiry_or_a_denial),
        POLICY_TEST(a_name_that_is_added_again_entitles_no_old_stream),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
