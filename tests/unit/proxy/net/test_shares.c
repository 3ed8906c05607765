/* What one agent may take of a worker's time and of the connections. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>
#include <stdio.h>
#include <unistd.h>

#include "proxy/exchange/account.h"
#include "proxy/net/loop.h"

enum {
    CHORES = 40,
    CHORE_MICROS = 1000,
    PER_AGENT = 4096,
    IN_ALL = 20000,
};

static struct {
    struct task chores[CHORES], neighbour;
    size_t done, done_before_neighbour;
} bench;

/* The last chore is cancelled while it waits in line. */
static void do_chore(struct task *task)
{
    assert_ptr_equal(task, &bench.chores[bench.done]);
    usleep(CHORE_MICROS);
    if (++bench.done == CHORES / 2)
        task_cancel(&bench.chores[CHORES - 1]);
    if (bench.done == CHORES - 1)
        task_wake_after(&bench.neighbour, 0);
}

static void look_in(struct task *task)
{
    if (bench.done_before_neighbour)
        loop_stop(task->loop);
    else
        bench.done_before_neighbour = bench.done;
}

static void a_party_s_tasks_run_in_order_and_let_another_s_through(void **state)
{
    (void)state;
    SCOPED(loop_free) struct loop *loop = loop_new();
    for (struct task *chore = bench.chores; chore < bench.chores + CHORES; chore++) {
        task_init(chore, loop, do_chore);
        chore->party = 1;
        task_wake(chore);
    }
    task_init(&bench.neighbour, loop, look_in);
    bench.neighbour.party = 1 + (1 << 20); /* in the same bucket of any table */
    task_wake(&bench.neighbour);
    loop_run(loop);
    assert_in_range(bench.done_before_neighbour, 1, 5);
    assert_int_equal(bench.done, CHORES - 1);
}

static struct {
    struct task hog, ticker;
    size_t hog_runs, ticks;
} debt;

static void run_long(struct task *task)
{
    if (debt.hog_runs++) {
        loop_stop(task->loop);
        return;
    }
    usleep(CHORES * CHORE_MICROS);
    task_wake(task);
}

static void count_turn(struct task *task)
{
    debt.ticks++;
    task_wake_after(task, 0);
}

static void a_long_task_is_paid_for_in_later_turns(void **state)
{
    (void)state;
    SCOPED(loop_free) struct loop *loop = loop_new();
    task_init(&debt.hog, loop, run_long);
    task_init(&debt.ticker, loop, count_turn);
    debt.hog.party = 1;
    task_wake(&debt.hog);
    task_wake(&debt.ticker);
    loop_run(loop);
    assert_in_range(debt.ticks, 7, 52);
}

static void connections_are_limited_for_each_agent_and_in_all(void **state)
{
    (void)state;
    SCOPED(accounts_free) struct accounts *accounts = accounts_new(SIZE_MAX);
    struct account *last = NULL;
    for (int i = 0; i < IN_ALL; i++) {
        char uid[16];
        (void)snprintf(uid, sizeof uid, "agent%d", i / PER_AGENT);
        last = account_open(accounts, uid);
        assert_non_null(last);
        if (i % PER_AGENT == PER_AGENT - 1)
            assert_null(account_open(accounts, uid));
    }
    assert_null(account_open(accounts, "another"));
    account_close(&last);
    assert_non_null(account_open(accounts, "another"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_party_s_tasks_run_in_order_and_let_another_s_through),
        cmocka_unit_test(a_long_task_is_paid_for_in_later_turns),
        cmocka_unit_test(connections_are_limited_for_each_agent_and_in_all),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
