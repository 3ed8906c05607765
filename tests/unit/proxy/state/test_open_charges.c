/* Charges and settlements, by two workers on one home. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include <ftw.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "proxy/state/meter.h"
#include "proxy/state/open_charges.h"
#include "proxy/store/records.h"

static char folder[PATH_MAX];
static struct home *home;
static struct agent_record agent;
static struct open_charges *ours, *theirs;
static struct error error;

static void set_limits(const char *token_budget, const char *rate)
{
    SCOPED(store_abort) struct store_txn *txn = store_begin(home_store(home), STORE_WRITE, &error);
    assert_true(txn && record_set_text(&agent.token_budget, token_budget, &error) &&
                record_set_text(&agent.rate, rate, &error) &&
                record_write(&agent_record_type, txn, &agent.record, &error) &&
                store_commit(&txn, &error));
}

static int set_up(void **state)
{
    (void)state;
    assert_true(path_join(folder, P_tmpdir, "coatcheck-charges-XXXXXX", &error) && mkdtemp(folder));
    home = home_open(folder, &error);
    assert_true(home && agent_record_init(&agent, "bot", 1, &error));
    set_limits("100/1h", NULL);
    ours = open_charges_new(home);
    theirs = open_charges_new(home);
    return !ours || !theirs;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk)
{
    (void)status, (void)type, (void)walk;
    return remove(path);
}

static int tear_down(void **state)
{
    (void)state;
    open_charges_free(&ours);
    open_charges_free(&theirs);
    agent_record_release(&agent);
    home_close(&home);
    return nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

enum {
    FAILED = -1
};

/* The ticket is also the time of arrival. A tenth of what is held is kept. */
static int charge(struct open_charges *charges, uint64_t ticket, uint64_t held)
{
    struct ipc_meter meter = {.agent = record_ref_of(&agent.record),
                              .ticket = ticket,
                              .counts_request = true,
                              .counts_tokens = true,
                              .tokens_held = held,
                              .tokens_kept = held / 10,
                              .arrived_ms = (int64_t)ticket};
    return open_charges_take(charges, &meter, &error) ? (int)meter.verdict.outcome : FAILED;
}

static bool settle(struct open_charges *charges, uint64_t ticket, uint64_t tokens)
{
    return open_charges_settle(charges, &(struct ipc_settlement){ticket, true, tokens}, &error);
}

static uint64_t spent(void)
{
    struct rate budget;
    uint64_t tokens = 0;
    assert_true(
        token_budget_parse(agent.token_budget, &budget, &error) &&
        meter_read_tokens(home, &agent_record_type, &agent.record, budget, &tokens, &error));
    return tokens;
}

static void a_call_waits_for_the_holds_of_others_and_for_its_turn(void **state)
{
    (void)state;
    assert_int_equal(charge(ours, 1, 99), METER_PASSED);
    assert_int_equal(charge(ours, 2, 5000), METER_PASSED);
    assert_int_equal(charge(theirs, 3, 1), METER_HELD);
    assert_false(settle(theirs, 2, 0));
    assert_true(settle(ours, 2, 0));
    assert_int_equal(charge(ours, 4, 1), METER_HELD);
    assert_int_equal(charge(theirs, 3, 1), METER_PASSED);
    assert_true(settle(ours, 1, 150));
    assert_false(settle(ours, 1, 150));
    assert_int_equal(charge(ours, 4, 1), METER_SPENT);
    assert_int_equal(spent(), 150);
}

static void a_call_that_is_refused_or_waits_takes_from_no_limit(void **state)
{
    (void)state;
    set_limits("100/1h", "2/1h");
    assert_int_equal(charge(ours, 1, 100), METER_PASSED);
    assert_int_equal(charge(ours, 2, 10), METER_HELD);
    assert_true(settle(ours, 1, 0));
    assert_int_equal(charge(ours, 2, 10), METER_PASSED);
    assert_int_equal(charge(ours, 3, 100), METER_TOO_SOON);
    set_limits("100/1h", NULL);
    assert_int_equal(charge(ours, 4, 10), METER_PASSED);
}

static void a_worker_that_ends_leaves_only_what_is_kept(void **state)
{
    (void)state;
    assert_int_equal(charge(theirs, 1, 300), METER_PASSED);
    assert_int_equal(spent(), 0);
    open_charges_free(&theirs);
    assert_int_equal(spent(), 30);
    assert_int_equal(charge(ours, 2, 1), METER_PASSED);
    assert_int_equal(spent(), 30);
}

static void a_settlement_that_cannot_be_written_comes_before_the_next_charge(void **state)
{
    (void)state;
    assert_int_equal(charge(ours, 1, 5000), METER_PASSED);
    struct rlimit usual;
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &usual), 0);
    assert_true(signal(SIGXFSZ, SIG_IGN) != SIG_ERR);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){0, usual.rlim_max}), 0);
    bool is_settled = settle(ours, 1, 40);
    int outcome = charge(ours, 2, 5000);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &usual), 0);
    assert_false(is_settled);
    assert_int_equal(outcome, FAILED);
    assert_int_equal(charge(ours, 3, 1), METER_PASSED);
    assert_int_equal(charge(ours, 4, 1), METER_PASSED);
    assert_int_equal(spent(), 40);
}

static void open_charges_are_bounded(void **state)
{
    (void)state;
    for (uint64_t ticket = 0; ticket < OPEN_CHARGES_MAX; ticket++)
        assert_int_equal(charge(ours, ticket, 0), METER_PASSED);
    assert_int_equal(charge(ours, OPEN_CHARGES_MAX, 0), FAILED);
    assert_string_equal(error.text, "too many charges are open");
    assert_true(settle(ours, 0, 0));
    assert_int_equal(charge(ours, OPEN_CHARGES_MAX, 0), METER_PASSED);
}

static void a_late_settlement_does_not_bring_a_removed_meter_back(void **state)
{
    (void)state;
    assert_int_equal(charge(ours, 1, 50), METER_PASSED);
    meter_remove(home, &agent.record);
    assert_true(settle(ours, 1, 50));
    char meters[PATH_MAX];
    assert_true(path_join(meters, folder, "meters", &error));
    assert_int_equal(rmdir(meters), 0);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_call_waits_for_the_holds_of_others_and_for_its_turn),
        TEST(a_call_that_is_refused_or_waits_takes_from_no_limit),
        TEST(a_worker_that_ends_leaves_only_what_is_kept),
        TEST(a_settlement_that_cannot_be_written_comes_before_the_next_charge),
        TEST(open_charges_are_bounded),
        TEST(a_late_settlement_does_not_bring_a_removed_meter_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
