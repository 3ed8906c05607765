/* The store's index must propose every record that a walk of the whole table would find. */
#include <stdio.h>
#include <string.h>

#include "proxy/store/records.h"
#include "tests/unit/support/leaks.h"
#include "tests/unit/support/policy.h"

enum {
    AGENTS = 150,
    TEXT_SIZE = 64,
};

static struct cidr random_range(char text[static TEXT_SIZE])
{
    struct cidr range;
    struct ip ip;
    (void)snprintf(text, TEXT_SIZE, "10.0.%zu.%zu", leaks_random(64), leaks_random(256));
    assert_true(ip_parse(slice_of(text), &ip));
    size_t bits = 32 - leaks_random(1 + leaks_random(16));
    range = cidr_widen(&ip, CIDR_BITS - 32 + (unsigned)bits);
    char first[IP_TEXT_SIZE];
    ip_format(&range.first, first);
    (void)snprintf(text, TEXT_SIZE, "%s/%zu", first, bits);
    return range;
}

static bool has_agent(const struct agent_records *agents, const char *name)
{
    for (size_t i = 0; i < agents->count; i++) {
        if (strcmp(agents->items[i].record.name, name) == 0)
            return true;
    }
    return false;
}

static void every_overlapping_range_is_found_and_few_others(void **state)
{
    (void)state;
    struct store_txn *txn = policy_begin();
    struct cidr ranges[AGENTS];
    char names[AGENTS][TEXT_SIZE];
    char text[TEXT_SIZE];
    for (size_t i = 0; i < AGENTS; i++) {
        SCOPED(agent_record_release) struct agent_record agent = {0};
        (void)snprintf(names[i], sizeof names[i], "a%zu", i);
        ranges[i] = random_range(text);
        assert_true(agent_record_init(&agent, names[i], POLICY_NOW, &world.error));
        agent.keyless = true;
        assert_true(text_list_add(&agent.sources, text) &&
                    record_write(&agent_record_type, txn, &agent.record, &world.error));
    }
    size_t overlaps = 0;
    size_t proposed = 0;
    for (size_t round = 0; round < AGENTS; round++) {
        const struct cidr range = random_range(text);
        SCOPED(agent_records_release) struct agent_records near = {0};
        assert_true(agent_records_load_near(txn, &range, &near, &world.error));
        proposed += near.count;
        for (size_t i = 0; i < AGENTS; i++) {
            overlaps += cidr_overlaps(&range, &ranges[i]);
            assert_true(!cidr_overlaps(&range, &ranges[i]) || has_agent(&near, names[i]));
        }
    }
    assert_true(overlaps > AGENTS && proposed < AGENTS * AGENTS / 5);
}

static size_t count_mentioned(const char *text)
{
    SCOPED(secret_records_release) struct secret_records found = {0};
    assert_true(record_load_mentioned(&secret_record_type, policy_begin(), slice_of(text),
                                      &found.all, &world.error));
    policy_finish(false);
    return found.count;
}

static void a_value_is_filed_for_as_long_as_it_is_guarded(void **state)
{
    (void)state;
    char values[SECRET_LIST_MAX + 2][41];
    for (size_t i = 0; i < COUNT_OF(values); i++)
        assert_true(record_random_text(values[i], sizeof values[i], &world.error));
    assert_true(policy_add_secret(
                    (struct secret_spec){.name = "KEY", .hosts = "a.test", .value = values[0]}) &&
                policy_add_secret((struct secret_spec){.name = "OTHER", .hosts = "a.test"}));
    for (size_t i = 1; i < COUNT_OF(values); i++) {
        assert_int_equal(count_mentioned(values[0]), 1);
        SCOPED(secret_record_release) struct secret_record secret = {0};
        SCOPED(secret_free) struct secret *value = secret_new(slice_of(values[i]));
        assert_true(policy_finish(
            secret_record_get(policy_begin(), "KEY", &secret, &world.error) &&
            secret_record_rotate(&secret, value, POLICY_NOW, &world.error) &&
            record_write(&secret_record_type, world.txn, &secret.record, &world.error)));
    }
    assert_int_equal(count_mentioned(values[0]), 0);
    assert_int_equal(count_mentioned(values[1]), 1);
    assert_true(
        policy_finish(record_delete(&secret_record_type, policy_begin(), "KEY", &world.error)));
    assert_int_equal(count_mentioned(values[1]), 0);
}

static size_t count_rules_of(const char *agent)
{
    SCOPED(rule_records_release) struct rule_records rules = {0};
    assert_true(record_load_linked(&rule_record_type, policy_begin(), LINK_AGENT, agent, &rules.all,
                                   &world.error));
    policy_finish(false);
    return rules.count;
}

/* Otherwise whoever could add such an entry would have `agent rm` take a deny for all with it. */
static void a_false_entry_of_the_index_links_nothing(void **state)
{
    (void)state;
    assert_true(policy_add_agent((struct agent_spec){.name = "bot"}) &&
                policy_add_rule((struct rule_spec){RULE_DENY, "a.test", .agent = "bot"}));
    assert_int_equal(count_rules_of("bot"), 1);
    assert_int_equal(count_rules_of(NULL), 0);

    SCOPED(rule_records_release) struct rule_records rules = {0};
    LEAKS_TEXT(text);
    assert_true(rule_records_load(policy_begin(), &rules, &world.error));
    struct rule_record *rule = &rules.items[0];
    assert_true(
        policy_finish(record_set_text(&rule->agent, NULL, &world.error) &&
                      record_encode(&rule_record_type, &rule->record, &text, &world.error) &&
                      store_put(world.txn, STORE_RULES, slice_of(rule->record.name),
                                buffer_view(&text), &world.error)));
    assert_int_equal(count_rules_of("bot"), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        POLICY_TEST(every_overlapping_range_is_found_and_few_others),
        POLICY_TEST(a_value_is_filed_for_as_long_as_it_is_guarded),
        POLICY_TEST(a_false_entry_of_the_index_links_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
