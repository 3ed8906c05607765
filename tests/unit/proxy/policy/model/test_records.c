/* What the store accepts as a secret, an agent or a rule, and what it gives back. */
#include "proxy/admin/policy_file.h"
#include "tests/unit/support/leaks.h"
#include "tests/unit/support/policy.h"

static void a_bad_secret_is_refused_with_its_cause(void **state)
{
    (void)state;
    assert_refused(SECRET("KEY=hunter2", "a.test"), "bad secret name");
    assert_omits(world.error.text, "hunter2");
    assert_refused(SECRET("KEY"), "needs a destination");
    assert_refused(SECRET("KEY", "*"), "every host");
    assert_refused(SECRET("KEY", "a.test", .guard_only = true), "never sent");
    assert_refused(SECRET("KEY", "a.test", .value = "abc"), "4 bytes");
    assert_refused(SECRET("KEY", "a.test", .value = "ab\r\ncd"), "control character");
    assert_refused(SECRET("KEY", "a.test", "json:/k", .value = "ab\xff!"), "UTF-8");
    assert_refused(SECRET("KEY", "a.test", .methods = "GTE"), "unknown method");
    assert_refused(SECRET("KEY", "a.test", .methods = "trace"), "TRACE");
    assert_refused(SECRET("KEY", "a.test", .expires_ms = INT64_MAX), "out of range");
    static const char *const slots[] = {"cookie:x",  "header:", "header:a/b",  "header:host",
                                        "query:a=b", "path:/x", "path:/{}/{}", "path:/**/{}",
                                        "json:k",    "json:/~2"};
    for (size_t i = 0; i < COUNT_OF(slots); i++)
        assert_refused(SECRET("KEY", "a.test", slots[i]), "bad slot");
    assert_true(SECRET("KEY", "a.test"));
    assert_refused(SECRET("KEY", "b.test"), "already exists");
}

static void a_placeholder_keeps_the_prefix_and_the_length(void **state)
{
    (void)state;
    LEAKS_TEXT(value);
    buffer_append_text(&value, "ghp_");
    leaks_append_random(&value, LEAKS_ALNUM, 36);
    assert_true(SECRET("9-key", "a.test", .value = buffer_string(&value)));
    const struct secret_record *secret = snapshot_secret(policy_snapshot(), SLICE("9-key"));
    assert_true(slice_starts_with(slice_of(secret->placeholder), SLICE("ghp_coatcheck")));
    assert_int_equal(slice_of(secret->placeholder).length, 40);
    assert_string_equal(secret->env, "_9_key");

    assert_true(SECRET("FLY", "a.test", .value = "FlyV1 fm2_x"));
    assert_mentions(snapshot_secret(policy_snapshot(), SLICE("FLY"))->placeholder,
                    "FlyV1 fm2_coatcheck");
}

static void a_placeholder_holds_no_other_and_no_value(void **state)
{
    (void)state;
    LEAKS_TEXT(text);
    leaks_append_random(&text, LEAKS_ALNUM, 40);
    const char *value = buffer_string(&text);
    assert_refused(SECRET("A", "a.test", .value = value, .placeholder = value + 24), "give away");
    assert_refused(SECRET("A", "a.test", .value = "1234", .placeholder = "pin-1234"), "give away");
    assert_refused(SECRET("A", "a.test", .placeholder = "short"), "characters long");
    assert_refused(SECRET("A", "a.test", .placeholder = "has\"a-quote"), "only letters");
    assert_true(SECRET("A", "a.test", .value = value, .placeholder = "ticket-of-the-first-key"));
    assert_refused(SECRET("B", "a.test", .placeholder = "ticket-of"), "collides");
    assert_refused(SECRET("B", "a.test", .placeholder = "a-ticket-of-the-first-key"), "collides");
    assert_refused(SECRET("B", "a.test", .placeholder = value), "give away the value of A");
    assert_refused(SECRET("B", "a.test", .value = "ticket-of-the-first-key"), "not a real secret");
}

static void bad_agents_and_rules_are_refused_with_their_cause(void **state)
{
    (void)state;
    assert_true(SECRET("KEPT", .guard_only = true));
    assert_true(AGENT("java", .sources = "10.0.0.0/24", .keyless = true));
    assert_refused(AGENT("a:b"), "bad agent name");
    assert_refused(AGENT("java"), "already exists");
    assert_refused(AGENT("bot", "NONE"), "no secret NONE");
    assert_refused(AGENT("bot", "KEPT"), "guard-only");
    assert_refused(AGENT("bot", .keyless = true), "needs --from");
    assert_refused(AGENT("bot", .sources = "10.0.0.0/33"), "bad range");
    assert_refused(AGENT("bot", .sources = "10.0.0.1/24"), "10.0.0.0/24");
    assert_refused(AGENT("bot", .sources = "10.0.0.7", .keyless = true), "overlaps");
    assert_refused(AGENT("bot", .sources = "10.0.0.0/8", .keyless = true), "overlaps");
    assert_refused(ALLOW("*", .allow_private = true), "--private needs a host");
    assert_refused(ALLOW("a.test", .agent = "nobody"), "no agent nobody");
    assert_refused(DENY("a.test", .mask_leaks = true), "not to deny");
}

static void deleting_leaves_no_grant_or_rule_for_a_namesake(void **state)
{
    (void)state;
    assert_true(SECRET("KEY", "a.test") && AGENT("bot", "KEY") && ALLOW("b.test", .agent = "bot"));
    assert_true(policy_finish(secret_record_delete(policy_begin(), "KEY", &world.error)));
    assert_true(SECRET("KEY", "a.test") && ALLOW("c.test"));
    EXPECT(HOST_NOT_ALLOWED, "https://a.test/");
    assert_true(policy_finish(agent_record_delete(policy_begin(), "bot", &world.error)));
    assert_true(AGENT("bot"));
    EXPECT(HOST_NOT_ALLOWED, "https://b.test/");
    EXPECT(NONE, "https://c.test/");
}

static void rotation_keeps_the_placeholder_and_guards_the_previous_value(void **state)
{
    (void)state;
    LEAKS_TEXT(old);
    leaks_append_random(&old, LEAKS_ALNUM, 40);
    assert_true(SECRET("KEY", "a.test", .value = buffer_string(&old), .placeholder = "my-ticket"));
    assert_true(AGENT("bot", "KEY"));
    SCOPED(secret_free) struct secret *value = secret_new(SLICE("next"));
    for (int i = 0; i < 2; i++) {
        SCOPED(secret_record_release) struct secret_record secret = {0};
        assert_true(policy_finish(secret_record_get(policy_begin(), "KEY", &secret, &world.error) &&
                                  secret_record_rotate(&secret, value, POLICY_NOW, &world.error) &&
                                  secret_record_put(world.txn, &secret, &world.error)));
    }
    EXPECT(NONE, "https://a.test/", .fields = "X-Api-Key: my-ticket");
    policy_assert_sent("/\nX-Api-Key: next");
    const struct scan_rules rules = {.shared = snapshot_matcher(world.snapshot)};
    assert_int_equal(scan_text(&rules, buffer_view(&old)), SCAN_SECRET);
}

static bool loads_rule(const char *members)
{
    LEAKS_TEXT(text);
    buffer_printf(&text, "{\"uid\":\"%032d\",\"name\":\"r\",%s}", 0, members);
    assert_true(policy_finish(
        store_put(policy_begin(), STORE_RULES, SLICE("r"), buffer_view(&text), &world.error)));
    SCOPED(snapshot_release)
    struct snapshot *snapshot = snapshot_load(world.home, NULL, &world.error);
    return snapshot != NULL;
}

static void a_damaged_record_stops_the_load(void **state)
{
    (void)state;
#define DENIAL "\"action\":\"deny\",\"pattern\":\"a.test\""
    assert_true(loads_rule(DENIAL));
    assert_refused(loads_rule(DENIAL ",\"methds\":[]"), "key \"methds\"");
    assert_refused(loads_rule(DENIAL ",\"action\":\"allow\""), "repeated key \"action\"");
    assert_refused(loads_rule(DENIAL ",\"private\":1"), "bad value");
    assert_refused(loads_rule(DENIAL ",\"methods\":\"GET\""), "bad value");
    assert_refused(loads_rule(DENIAL ",\"created\":1.5"), "bad value");
    assert_refused(loads_rule(DENIAL ",\"agent\":\"gone\""), "does not exist");
    assert_refused(loads_rule(DENIAL "}{"), "not a JSON object");
    assert_refused(loads_rule("\"pattern\":\"a.test\""), "\"action\" is missing");
    assert_refused(loads_rule("\"action\":\"deny\",\"pattern\":\"a*\""), "bad pattern");
    assert_true(policy_finish(rule_record_delete(policy_begin(), "r", &world.error)));
    assert_non_null(policy_snapshot());
}

/* A new field is exported unless it is marked as local: one that is secret must not be. */
static void a_policy_file_has_only_fields_that_are_known_to_be_public(void **state)
{
    (void)state;
    static const char *const public_keys[RECORD_TYPE_COUNT] = {
        [RECORD_SECRET] = (" kind kind_options env hosts companions slots methods expires"
                           " hosts_follow_kind private mask_leaks allow_foreign keep_cookies"
                           " guard_only rate uses require_json actions tokens minting preset"
                           " usual_hosts git_user login_env login_env_elsewhere login_files"),
        [RECORD_AGENT] = (" secrets from expires keyless strict watch ask_unlisted rate tokens "
                          "actions record_steps"),
        [RECORD_RULE] =
            " action pattern agent methods require_json actions private mask_leaks tunnel",
        [RECORD_CAPTURE] = " pattern agent fields hosts slots lifetime",
        [RECORD_OPERATOR] = " role secrets expires",
        [RECORD_IDENTITY] =
            (" issuer audience claims jwks max_agents lifetime secrets from actions "
             "rate tokens strict"),
    };
    for (size_t id = 0; id < RECORD_TYPE_COUNT; id++) {
        const struct policy_section *section = &policy_sections[id];
        SCOPED(buffer_release) struct buffer keys = BUFFER_UP_TO(STORE_SIZE_MAX);
        for (size_t i = 0; i < section->type->field_count; i++) {
            if (!section->type->fields[i].is_local)
                buffer_printf(&keys, " %s", section->type->fields[i].key);
        }
        assert_string_equal(buffer_string(&keys), public_keys[id]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        POLICY_TEST(a_bad_secret_is_refused_with_its_cause),
        POLICY_TEST(a_placeholder_keeps_the_prefix_and_the_length),
        POLICY_TEST(a_placeholder_holds_no_other_and_no_value),
        POLICY_TEST(bad_agents_and_rules_are_refused_with_their_cause),
        POLICY_TEST(deleting_leaves_no_grant_or_rule_for_a_namesake),
        POLICY_TEST(rotation_keeps_the_placeholder_and_guards_the_previous_value),
        POLICY_TEST(a_damaged_record_stops_the_load),
        cmocka_unit_test(a_policy_file_has_only_fields_that_are_known_to_be_public),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
