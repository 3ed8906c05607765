/* What the policy's tests share: a home of their own, short ways to fill it, and to ask of it. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "proxy/admin/admin.h"
#include "proxy/policy/eval/decide.h"
#include "proxy/store/load.h"

#define POLICY_TEST(test) cmocka_unit_test_setup_teardown(test, policy_set_up, policy_tear_down)
#define POLICY_NOW INT64_C(1800000000000)

enum {
    POLICY_FIELDS_MAX = 24
};

/* Lists are separated by spaces, but for methods. What is left out takes its default. */
struct secret_spec {
    const char *name, *hosts, *slots, *methods, *placeholder;
    const char *value; /* NULL: a random one */
    int64_t expires_ms;
    bool allow_private, mask_leaks, allow_foreign, keep_cookies, guard_only;
};

struct agent_spec {
    const char *name, *secrets, *sources;
    int64_t expires_ms;
    bool keyless;
};

struct rule_spec {
    enum rule_action action;
    const char *pattern, *agent, *methods;
    bool allow_private, mask_leaks;
};

/* In each text, `<NAME>` stands for a secret's placeholder, and `[...]` in a field for base64. */
struct request_spec {
    const char *url;
    const char *method; /* NULL: GET */
    const char *agent;  /* NULL: "bot" */
    const char *fields; /* lines of `Name: value` */
    const char *body;
    enum body_state body_state; /* BODY_WHOLE if there is a body */
};

struct policy_world {
    char folder[64];
    struct home *home;
    struct store_txn *txn;     /* between policy_begin and policy_finish */
    struct snapshot *snapshot; /* of the latest change, once policy_snapshot has loaded it */
    struct error error;

    /* The latest request. */
    struct buffer url, head, body;
    struct destination destination;
    struct field fields[POLICY_FIELDS_MAX];
    struct policy_request request;
    struct decision decision;
};

extern struct policy_world world;

int policy_set_up(void **state);
int policy_tear_down(void **state);

struct store_txn *policy_begin(void);
/* Commits if `succeeded`, and returns that. */
bool policy_finish(bool succeeded);
struct snapshot *policy_snapshot(void);

/* Checks and writes a record as the admin layer does, or with NULL removes one, but logs nothing.
 */
bool policy_change(const struct record_type *type, struct store_txn *txn, const char *name,
                   const struct record *record, struct error *error);
#define secret_record_put(txn, it, error) \
    policy_change(&secret_record_type, txn, NULL, &(it)->record, error)
#define secret_record_delete(txn, name, error) \
    policy_change(&secret_record_type, txn, name, NULL, error)
#define agent_record_put(txn, it, error) \
    policy_change(&agent_record_type, txn, NULL, &(it)->record, error)
#define agent_record_delete(txn, name, error) \
    policy_change(&agent_record_type, txn, name, NULL, error)
#define rule_record_put(txn, it, error) \
    policy_change(&rule_record_type, txn, NULL, &(it)->record, error)
#define rule_record_delete(txn, name, error) \
    policy_change(&rule_record_type, txn, name, NULL, error)

/* Each returns whether the record was accepted; if not, world.error says why. */
bool policy_add_secret(struct secret_spec spec);
bool policy_add_agent(struct agent_spec spec);
bool policy_add_rule(struct rule_spec spec);

enum reason policy_decide(struct request_spec spec);
/* Checks what the origin would get of the latest request: target, fields and body, on lines. */
void policy_assert_sent(const char *expected);

#define SECRET(...) policy_add_secret((struct secret_spec){.name = __VA_ARGS__})
#define AGENT(...) policy_add_agent((struct agent_spec){.name = __VA_ARGS__})
#define ALLOW(...) policy_add_rule((struct rule_spec){RULE_ALLOW, .pattern = __VA_ARGS__})
#define DENY(...) policy_add_rule((struct rule_spec){RULE_DENY, .pattern = __VA_ARGS__})
#define EXPECT(reason, ...) \
    assert_int_equal(policy_decide((struct request_spec){.url = __VA_ARGS__}), REASON_##reason)

#define assert_mentions(text, part) assert_true(slice_contains(slice_of(text), slice_of(part)))
#define assert_omits(text, part) assert_false(slice_contains(slice_of(text), slice_of(part)))
#define assert_refused(call, part)               \
    do {                                         \
        assert_false(call);                      \
        assert_mentions(world.error.text, part); \
    } while (0)
