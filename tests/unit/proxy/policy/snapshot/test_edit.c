/* A snapshot that has followed random changes must say what one that is loaded afresh says. */
#include <stdio.h>
#include <string.h>

#include "proxy/admin/admin.h"
#include "proxy/policy/snapshot/edit.h"
#include "tests/unit/support/leaks.h"
#include "tests/unit/support/policy.h"

enum {
    NAMES = 6,
    STEPS = 400,
    VALUES_MAX = 4 * STEPS,
    NAME_SIZE = 32,
};

static const char *const hosts[] = {"a.test", "b.test", "*.a.test", "https://a.test/x", "c.a.test"};

/* Each value and key that there ever was. */
static struct {
    char texts[VALUES_MAX][AGENT_KEY_LENGTH + 1];
    size_t count;
} values;

static const char *name_of(const char *prefix, size_t number)
{
    static char names[2][NAME_SIZE];
    char *name = names[prefix[0] == 'S'];
    (void)snprintf(name, NAME_SIZE, "%s%zu", prefix, number);
    return name;
}

/* One in four is too short to guard. */
static struct secret *new_value(void)
{
    char *text = values.texts[values.count++];
    assert_true(
        record_random_text(text, leaks_random(4) ? AGENT_KEY_LENGTH + 1 : 12, &world.error));
    return secret_new(slice_of(text));
}

static bool change_secret(struct store_txn *txn, const char *name, struct error *error)
{
    SCOPED(secret_record_release) struct secret_record secret = {0};
    SCOPED(secret_free) struct secret *value = new_value();
    if (!secret_record_get(txn, name, &secret, error))
        assert_true(secret_record_init(&secret, name, NULL, value, POLICY_NOW, error));
    else if (!leaks_random(5))
        return secret_record_delete(txn, name, error);
    else if (leaks_random(2))
        assert_true(secret_record_rotate(&secret, value, POLICY_NOW, error));
    if (!secret.hosts.count || !leaks_random(3)) {
        text_list_clear(&secret.hosts);
        for (size_t i = leaks_random(2); i < 2; i++)
            assert_true(text_list_add(&secret.hosts, hosts[leaks_random(COUNT_OF(hosts))]));
    }
    if (!leaks_random(4))
        secret.expires_ms = (int64_t)leaks_random(3) * POLICY_NOW;
    if (!leaks_random(4) && !text_list_remove(&secret.slots, "header:X-Own"))
        assert_true(text_list_add(&secret.slots, "header:X-Own"));
    return secret_record_put(txn, &secret, error);
}

static bool change_agent(struct store_txn *txn, const char *name, struct error *error)
{
    SCOPED(agent_record_release) struct agent_record agent = {0};
    if (!agent_record_get(txn, name, &agent, error))
        assert_true(agent_record_init(&agent, name, POLICY_NOW, error));
    else if (!leaks_random(6))
        return agent_record_delete(txn, name, error);
    secret_free(&agent.key);
    assert_true(record_random_text(values.texts[values.count], AGENT_KEY_LENGTH + 1, error));
    agent.key = secret_new(slice_of(values.texts[values.count++]));
    for (size_t i = 0; i < 2; i++) {
        const char *granted = name_of("S", leaks_random(NAMES));
        if (!text_list_remove(&agent.secrets, granted) &&
            record_require(&secret_record_type, txn, granted, error))
            assert_true(text_list_add(&agent.secrets, granted));
    }
    static const char *const ranges[] = {"10.0.0.1", "10.0.0.2", "10.0.0.0/30", "10.0.0.0/8"};
    text_list_clear(&agent.sources);
    agent.keyless = !leaks_random(3);
    assert_true(text_list_add(&agent.sources, ranges[leaks_random(COUNT_OF(ranges))]));
    return agent_record_put(txn, &agent, error);
}

static bool change_rule(struct store_txn *txn, struct error *error)
{
    SCOPED(rule_records_release) struct rule_records rules = {0};
    SCOPED(rule_record_release) struct rule_record rule = {0};
    assert_true(rule_records_load(txn, &rules, error));
    if (leaks_random(12) < rules.count)
        return rule_record_delete(txn, rules.items[leaks_random(rules.count)].record.name, error);
    return rule_record_init(&rule, (enum rule_action)leaks_random(3),
                            hosts[leaks_random(COUNT_OF(hosts))], (int64_t)leaks_random(9),
                            error) &&
           record_set_text(&rule.agent, leaks_random(2) ? name_of("a", leaks_random(NAMES)) : NULL,
                           error) &&
           rule_record_put(txn, &rule, error);
}

/* A change that is refused, as some are, changes nothing. */
static void change_at_random(void)
{
    struct store_txn *txn = policy_begin();
    size_t number = leaks_random(NAMES);
    size_t kind = leaks_random(3);
    policy_finish(kind == 0   ? change_secret(txn, name_of("S", number), &world.error)
                  : kind == 1 ? change_agent(txn, name_of("a", number), &world.error)
                              : change_rule(txn, &world.error));
}

static void describe_entry(void *text, const struct entry *entry)
{
    const struct record *record =
        entry->rule ? &entry->rule->record : &entry->credential->record->record;
    buffer_printf(text, " %s@%s", record->name, entry->pattern.host.name);
}

static void describe_rule(void *text, const struct rule_record *rule)
{
    buffer_printf(text, " %s", rule->record.name);
}

static void describe_agent(const struct snapshot *snapshot, const struct agent *agent,
                           struct buffer *text)
{
    static const char *const asked[] = {"a.test", "b.test", "c.a.test"};
    buffer_printf(text, "\n%s:", agent_name(agent));
    snapshot_each_rule(snapshot, agent, describe_rule, text);
    for (size_t i = 0; i < COUNT_OF(asked); i++) {
        struct destination destination = {.scheme = SCHEME_HTTPS, .port = 443};
        assert_true(host_parse(slice_of(asked[i]), &destination.host));
        snapshot_visit_entries(snapshot, agent, &destination, describe_entry, text);
    }
    for (size_t i = 0; i < NAMES; i++)
        buffer_printf(text, " %d", snapshot_grant(snapshot, agent, name_of("S", i)) != NULL);
}

/* Of the values, only those that were made up to `value_count`. */
static void describe(const struct snapshot *snapshot, size_t value_count, struct buffer *text)
{
    for (size_t i = 0; i < NAMES; i++) {
        const struct agent *agent = snapshot_agent(snapshot, slice_of(name_of("a", i)));
        if (agent)
            describe_agent(snapshot, agent, text);
        const struct secret_record *secret = snapshot_secret(snapshot, slice_of(name_of("S", i)));
        struct slice rest = slice_of(secret ? secret->placeholder : "");
        assert_true(!secret || snapshot_next_placeholder(snapshot, &rest)->record == secret);

        struct ip ip;
        assert_true(ip_parse(slice_of(name_of("10.0.0.", i)), &ip));
        const struct agent *keyless = snapshot_keyless_agent(snapshot, (struct source){&ip, 0});
        const struct agent *any = snapshot_agent_from(snapshot, (struct source){&ip, 0}, NULL);
        buffer_printf(text, " %s %d %d", keyless ? agent_name(keyless) : "-", any != NULL,
                      snapshot_agent_from(snapshot, (struct source){&ip, 0}, any) != NULL);
    }
    buffer_printf(text, "\n%d ", snapshot_has_header_slot(snapshot, SLICE("x-own")));
    const struct scan_rules rules = guarded_in_records(snapshot);
    for (size_t i = 0; i < value_count; i++)
        buffer_printf(text, "%d", scan_text(&rules, slice_of(values.texts[i])));
}

static void assert_says(const struct snapshot *snapshot, size_t value_count, struct buffer *wanted)
{
    LEAKS_TEXT(text);
    describe(snapshot, value_count, &text);
    assert_string_equal(buffer_string(&text), buffer_string(wanted));
}

static void follow(struct policy_loader *loader)
{
    SCOPED(store_abort)
    struct store_txn *txn = store_begin(home_store(world.home), STORE_READ, &world.error);
    if (!policy_loader_update(loader, txn, &world.error))
        fail_msg("%s", world.error.text);
}

static void following_gives_what_loading_gives(void **state)
{
    (void)state;
    SCOPED(policy_loader_release) struct policy_loader loader = {0};
    SCOPED(snapshot_release) struct snapshot *merged = NULL;
    SCOPED(snapshot_release) struct snapshot *earlier = NULL;
    LEAKS_TEXT(said_earlier);
    size_t values_earlier = 0;
    size_t adoptions = 0;
    for (size_t step = 0; step < STEPS; step++) {
        change_at_random();
        if (!leaks_random(3))
            continue;
        follow(&loader);
        /* As on the server, more changes come while a merge is at work. */
        if (!merged && !leaks_random(8)) {
            merged = snapshot_merge(loader.snapshot);
        } else if (merged && !leaks_random(3)) {
            struct snapshot *adopted = snapshot_adopt(loader.snapshot, merged);
            adoptions += snapshot_unmerged(adopted) < snapshot_unmerged(loader.snapshot);
            snapshot_release(&loader.snapshot);
            snapshot_release(&merged);
            loader.snapshot = adopted;
        }
        LEAKS_TEXT(wanted);
        describe(policy_snapshot(), values.count, &wanted);
        assert_says(loader.snapshot, values.count, &wanted);

        if (leaks_random(10))
            continue;
        if (earlier)
            assert_says(earlier, values_earlier, &said_earlier);
        snapshot_release(&earlier);
        earlier = snapshot_retain(loader.snapshot);
        values_earlier = values.count;
        buffer_clear(&said_earlier);
        buffer_append(&said_earlier, buffer_view(&wanted));
    }
    assert_true(adoptions > 5);
}

static void a_rotation_compiles_no_other_record_and_not_its_holders(void **state)
{
    (void)state;
    assert_true(policy_add_secret((struct secret_spec){.name = "ONE", .hosts = "a.test"}) &&
                policy_add_secret((struct secret_spec){.name = "TWO", .hosts = "a.test"}) &&
                policy_add_agent((struct agent_spec){.name = "bot", .secrets = "ONE TWO"}));
    SCOPED(policy_loader_release) struct policy_loader loader = {0};
    follow(&loader);
    SCOPED(snapshot_release) struct snapshot *before = snapshot_retain(loader.snapshot);

    SCOPED(secret_record_release) struct secret_record secret = {0};
    SCOPED(secret_free) struct secret *value = secret_new(SLICE("the next value"));
    assert_true(policy_finish(secret_record_get(policy_begin(), "ONE", &secret, &world.error) &&
                              secret_record_rotate(&secret, value, POLICY_NOW, &world.error) &&
                              secret_record_put(world.txn, &secret, &world.error)));
    follow(&loader);
    const struct snapshot *after = loader.snapshot;
    assert_true(secret_equal(snapshot_secret_value(after, SLICE("ONE")), value));
    assert_false(secret_equal(snapshot_secret_value(before, SLICE("ONE")), value));
    assert_ptr_equal(snapshot_secret(before, SLICE("TWO")), snapshot_secret(after, SLICE("TWO")));
    assert_ptr_equal(snapshot_agent(before, SLICE("bot")), snapshot_agent(after, SLICE("bot")));
    assert_int_equal(snapshot_unmerged(after), 2);
}

/* That could come only from a lost entry of the store's index, and would pass to a namesake. */
static void a_removal_that_leaves_a_grant_or_a_rule_behind_stops_the_load(void **state)
{
    (void)state;
    assert_true(policy_add_secret((struct secret_spec){.name = "ONE", .hosts = "a.test"}) &&
                policy_add_agent((struct agent_spec){.name = "bot", .secrets = "ONE"}) &&
                policy_add_rule((struct rule_spec){.pattern = "b.test", .agent = "bot"}));
    const struct record_type *const types[] = {&secret_record_type, &agent_record_type};
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        SCOPED(policy_loader_release) struct policy_loader loader = {0};
        follow(&loader);
        assert_true(record_delete(types[i], policy_begin(), i ? "bot" : "ONE", &world.error));
        assert_false(policy_loader_update(&loader, world.txn, &world.error));
        assert_non_null(strstr(world.error.text, "does not exist"));
        policy_finish(false);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        POLICY_TEST(following_gives_what_loading_gives),
        POLICY_TEST(a_rotation_compiles_no_other_record_and_not_its_holders),
        POLICY_TEST(a_removal_that_leaves_a_grant_or_a_rule_behind_stops_the_load),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
