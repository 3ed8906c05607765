/* An issuer against the admin layer itself, with fields that no front end would let through. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include <stdio.h>

#include "proxy/admin/admin.h"
#include "proxy/base/clock.h"
#include "proxy/base/text.h"
#include "tests/unit/support/home.h"

enum {
    APPLIED = -1,
    HOUR_MS = 60 * 60 * 1000,
    AGENTS_MAX = 10 * 1000,
};

static struct error error;

/* APPLIED, or the code of the failure. */
static int apply(const struct home *home, const struct actor *actor, struct admin_op op)
{
    SCOPED(admin_result_release) struct admin_result result = {0};
    struct admin_error failure;
    bool is_applied =
        admin_apply(&(struct admin){.home = home}, actor, &op, 1, false, &result, &failure);
    return is_applied ? APPLIED : (int)failure.code;
}

static struct actor add_issuer(const struct home *home, const char *name)
{
    char token[OPERATOR_TOKEN_SIZE];
    struct actor actor = actor_of_process();
    SCOPED(operator_record_release) struct operator_record issuer = {.role = OPERATOR_ISSUER};
    assert_true(record_init(&issuer.record, name, 1, &error) && operator_token_new(token, &error) &&
                operator_record_set_token(&issuer, token, &error));
    const struct admin_op op = {ADMIN_ADD, &operator_record_type, .record = &issuer.record};
    assert_int_equal(apply(home, &actor, op), APPLIED);
    assert_true(actor_of_token(home, slice_of(token), &actor, &error));
    return actor;
}

/* `key` may be NULL. The agent has one address, so that it could be keyless. */
static int issue(const struct home *home, const struct actor *issuer, const char *name,
                 const char *key, const char *json)
{
    SCOPED(agent_record_release) struct agent_record agent = {0};
    SCOPED(json_free) cJSON *value = json ? cJSON_Parse(json) : NULL;
    assert_true(agent_record_init(&agent, name, clock_wall_ms(), &error) &&
                text_list_add(&agent.sources, "192.0.2.1"));
    agent.expires_ms = clock_wall_ms() + HOUR_MS;
    assert_true(!key ||
                record_set_field(&agent.record,
                                 record_find_field(&agent_record_type, slice_of(key)), value));
    return apply(home, issuer,
                 (struct admin_op){ADMIN_ADD, &agent_record_type, .record = &agent.record});
}

/* Whoever adds a field to agents must judge it here. A field may have several rows. */
static const struct {
    const char *key, *json;
    int outcome;
} judged[] = {
    {"secrets", "[\"OTHER\"]", ADMIN_DENIED},
    {"from", "[\"0.0.0.0/0\"]", APPLIED},
    {"from", NULL, APPLIED},
    {"expires", NULL, ADMIN_DENIED},
    {"expires", "99999999999999", ADMIN_DENIED},
    {"keyless", "true", ADMIN_DENIED},
    {"key", NULL, ADMIN_INVALID},
    {"returned_by", "[\"api.test\"]", ADMIN_DENIED},
    {"strict", "true", APPLIED},
    {"watch", "true", ADMIN_DENIED},
    {"ask_unlisted", "true", ADMIN_DENIED},
    {"paused", "true", ADMIN_DENIED},
    {"rate", "\"1/1h\"", APPLIED},
    {"tokens", "\"1/1h\"", APPLIED},
    {"actions", "[\"push:*\", \"tool:*\", \"model:*\"]", APPLIED},
    {"actions", "[\"push:*\", \"fetch:example.com\"]", ADMIN_DENIED},
    {"record_steps", "true", ADMIN_DENIED},
    {"passes", "[\"x\"]", ADMIN_DENIED},
    {"issued_by", "\"another\"", ADMIN_DENIED},
    {"identity", "\"ci\"", ADMIN_DENIED},
    {"subject", "\"job\"", ADMIN_DENIED},
    {"subject_uid", "\"0\"", ADMIN_DENIED},
    {"edited", "true", ADMIN_DENIED},
};

static void every_field_of_an_agent_is_judged(void **state)
{
    const struct actor issuer = add_issuer(*state, "scheduler");
    for (size_t i = 0; i < agent_record_type.field_count; i++) {
        const char *key = agent_record_type.fields[i].key;
        size_t rows = 0;
        for (size_t k = 0; k < COUNT_OF(judged); k++) {
            char name[RECORD_NAME_LENGTH_MAX];
            (void)snprintf(name, sizeof name, "agent%zu", k);
            if (!text_equal(judged[k].key, key))
                continue;
            rows++;
            if (issue(*state, &issuer, name, key, judged[k].json) != judged[k].outcome)
                fail_msg("\"%s\" in row %zu has another outcome", key, k);
        }
        if (!rows)
            fail_msg("nobody has judged whether an issuer may set \"%s\"", key);
    }
}

static void a_request_that_waited_is_judged_by_the_present_token(void **state)
{
    const struct actor admin = actor_of_process();
    const struct actor issuer = add_issuer(*state, "scheduler");
    const struct admin_op op = {ADMIN_ROTATE, &operator_record_type, "scheduler", .token = "new"};
    assert_int_equal(issue(*state, &issuer, "early", NULL, NULL), APPLIED);
    assert_int_equal(apply(*state, &admin, op), APPLIED);
    assert_int_equal(issue(*state, &issuer, "late", NULL, NULL), ADMIN_DENIED);
}

static void an_issuer_has_only_so_many_agents(void **state)
{
    const struct actor issuer = add_issuer(*state, "scheduler");
    const struct actor another = add_issuer(*state, "another");
    struct store_txn *txn = store_begin(home_store(*state), STORE_WRITE, &error);
    for (int i = 1; i < AGENTS_MAX; i++) {
        char name[RECORD_NAME_LENGTH_MAX];
        (void)snprintf(name, sizeof name, "agent%d", i);
        SCOPED(agent_record_release) struct agent_record agent = {0};
        assert_true(txn && agent_record_init(&agent, name, 1, &error) &&
                    record_set_text(&agent.issued_by, issuer.name, &error) &&
                    record_write(&agent_record_type, txn, &agent.record, &error));
    }
    assert_true(store_commit(&txn, &error));
    assert_int_equal(issue(*state, &issuer, "last", NULL, NULL), APPLIED);
    assert_int_equal(issue(*state, &issuer, "more", NULL, NULL), ADMIN_CONFLICT);
    assert_int_equal(issue(*state, &another, "other", NULL, NULL), APPLIED);
    const struct admin_op op = {ADMIN_REMOVE, &agent_record_type, .name = "last"};
    assert_int_equal(apply(*state, &issuer, op), APPLIED);
    assert_int_equal(issue(*state, &issuer, "more", NULL, NULL), APPLIED);

    const struct actor admin = actor_of_process();
    const struct admin_op end = {ADMIN_REMOVE, &operator_record_type, .name = issuer.name};
    assert_int_equal(apply(*state, &admin, end), APPLIED);
    SCOPED(agent_records_release) struct agent_records left = {0};
    txn = store_begin(home_store(*state), STORE_READ, &error);
    assert_true(txn && record_load_all(&agent_record_type, txn, &left.all, &error));
    store_abort(&txn);
    assert_int_equal(left.count, 1);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, home_set_up, home_tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(every_field_of_an_agent_is_judged),
        TEST(a_request_that_waited_is_judged_by_the_present_token),
        TEST(an_issuer_has_only_so_many_agents),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
