/* What no test of the whole program can stage: a full identity, and one that changes meanwhile. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include <stdio.h>

#include "proxy/admin/enrol.h"
#include "proxy/environment/credentials.h"
#include "tests/unit/support/home.h"

static struct home *home;
static struct identity_record identity;
static struct error error;

static void store(const struct identity_record *stored)
{
    SCOPED(store_abort) struct store_txn *txn = store_begin(home_store(home), STORE_WRITE, &error);
    assert_true(txn && record_write(&identity_record_type, txn, &stored->record, &error) &&
                store_commit(&txn, &error));
}

static int set_up(void **state)
{
    assert_int_equal(home_set_up(state), 0);
    home = *state;
    identity = (struct identity_record){0};
    assert_true(home && record_init(&identity.record, "ci", 1, &error) &&
                record_set_text(&identity.issuer, "https://issuer.test", &error) &&
                record_set_text(&identity.audience, "coatcheck", &error) &&
                text_list_add(&identity.claims, "sub=job*"));
    store(&identity);
    return 0;
}

static int tear_down(void **state)
{
    identity_record_release(&identity);
    return home_tear_down(state);
}

enum {
    ENROLLED = -1
};

/* ENROLLED, or the code of the failure. */
static int enrol(enum reason *refusal)
{
    const struct destination proxy = {SCHEME_HTTP, {.name = "proxy.test"}, 8877};
    SCOPED(buffer_release) struct buffer credentials = BUFFER_UP_TO(CREDENTIALS_MAX);
    SCOPED(enrolment_release)
    struct enrolment enrolment = {&identity, "job", .proxy = &proxy, .credentials = &credentials};
    struct admin_error failure;
    bool is_made = admin_enrol(&(struct admin){.home = home}, &enrolment, &failure);
    *refusal = enrolment.refusal;
    return is_made ? ENROLLED : (int)failure.code;
}

static void a_token_counts_only_for_the_identity_that_trusted_it(void **state)
{
    (void)state;
    enum reason refusal;
    assert_int_equal(enrol(&refusal), ENROLLED);

    struct identity_record changed = identity;
    changed.audience = (char[]){"another"};
    store(&changed);
    assert_int_equal(enrol(&refusal), ADMIN_CONFLICT);

    struct identity_record added_again = identity;
    assert_true(record_random_text(added_again.record.uid, RECORD_UID_SIZE, &error));
    store(&added_again);
    assert_int_equal(enrol(&refusal), ADMIN_CONFLICT);
}

static void an_identity_has_only_so_many_agents(void **state)
{
    (void)state;
    SCOPED(store_abort) struct store_txn *txn = store_begin(home_store(home), STORE_WRITE, &error);
    for (int i = 1; i < IDENTITY_AGENTS_IN_ALL_MAX; i++) {
        char name[RECORD_UID_SIZE];
        (void)snprintf(name, sizeof name, "%d", i);
        struct agent_record agent = {.record = identity.record, .subject_uid = name};
        agent.record.name = name;
        agent.identity = identity.record.name;
        assert_true(record_write(&agent_record_type, txn, &agent.record, &error));
    }
    assert_true(store_commit(&txn, &error));
    enum reason refusal;
    assert_int_equal(enrol(&refusal), ENROLLED);
    assert_int_equal(enrol(&refusal), ADMIN_DENIED);
    assert_int_equal(refusal, REASON_TOO_MANY_AGENTS);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(a_token_counts_only_for_the_identity_that_trusted_it,
                                        set_up, tear_down),
        cmocka_unit_test_setup_teardown(an_identity_has_only_so_many_agents, set_up, tear_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
