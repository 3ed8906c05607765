/* The job runner: its order, its bounds, and jobs whose owner has left. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include <semaphore.h>

#include "proxy/net/job.h"
#include "tokenizer/base/buffer.h"

static struct {
    struct loop *loop;
    struct task owner;
    struct job_runner *runner;
    struct job *last;
    sem_t gate;
    struct buffer order;
    atomic_size_t released;
} bench;

/* A context is a letter, and the job for "|" waits at the gate. */
static void run(void *context)
{
    const char *letter = context;
    if (*letter == '|')
        sem_wait(&bench.gate);
    buffer_append_byte(&bench.order, *letter);
}

static void release(void *context)
{
    (void)context;
    bench.released++;
}

static void stop_after_last(struct task *task)
{
    if (job_result(bench.last))
        loop_stop(task->loop);
}

static struct job *start(const char *letter, const void *asker)
{
    static const struct job_type type = {run, release, .is_owed = false};
    return job_start(bench.runner, &type, (void *)letter, asker, &bench.owner);
}

static bool start_and_leave(const char *letter, const void *asker)
{
    struct job *job = start(letter, asker);
    bool started = job != NULL;
    job_free(&job);
    return started;
}

static int set_up(void **state)
{
    (void)state;
    bench.loop = loop_new();
    bench.runner = job_runner_new();
    bench.order = BUFFER_UP_TO(JOBS_MAX);
    bench.released = 0;
    task_init(&bench.owner, bench.loop, stop_after_last);
    return sem_init(&bench.gate, 0, 0);
}

static int tear_down(void **state)
{
    (void)state;
    task_cancel(&bench.owner);
    loop_free(&bench.loop);
    buffer_release(&bench.order);
    return sem_destroy(&bench.gate);
}

static void askers_take_turns_and_the_owner_is_woken(void **state)
{
    (void)state;
    assert_true(start_and_leave("|", &bench.gate) && start_and_leave("a", &bench.gate));
    bench.last = start("b", &bench.gate);
    assert_true(start_and_leave("X", &bench.order) && start_and_leave("Y", &bench.order));
    assert_null(job_result(bench.last));
    sem_post(&bench.gate);
    loop_run(bench.loop);
    assert_string_equal(job_result(bench.last), "b");
    assert_string_equal(buffer_string(&bench.order), "|XaYb");
    job_free(&bench.last);
    job_runner_free(&bench.runner);
    assert_int_equal(bench.released, 5);
}

static void a_full_queue_refuses_only_its_asker_and_is_run_before_the_end(void **state)
{
    (void)state;
    for (size_t i = 0; i < JOBS_PER_ASKER_MAX; i++)
        assert_true(start_and_leave(i ? "a" : "|", &bench.gate));
    assert_false(start_and_leave("a", &bench.gate));
    assert_true(start_and_leave("X", &bench.order));
    static const struct job_type owed = {run, release, .is_owed = true};
    struct job *debt = job_start(bench.runner, &owed, "z", &bench.gate, &bench.owner);
    assert_non_null(debt);
    job_free(&debt);
    sem_post(&bench.gate);
    job_runner_free(&bench.runner);
    assert_int_equal(buffer_length(&bench.order), JOBS_PER_ASKER_MAX + 2);
    assert_int_equal(buffer_bytes(&bench.order)[JOBS_PER_ASKER_MAX + 1], 'z');
    assert_int_equal(bench.released, JOBS_PER_ASKER_MAX + 3);
}

static void a_withdrawn_job_runs_only_if_it_had_begun(void **state)
{
    (void)state;
    struct job *first = start("|", &bench.gate);
    struct job *second = start("a", &bench.gate);
    assert_true(start_and_leave("b", &bench.gate));
    job_withdraw(&first);
    job_withdraw(&second);
    sem_post(&bench.gate);
    job_runner_free(&bench.runner);
    assert_string_equal(buffer_string(&bench.order), "|b");
    assert_int_equal(bench.released, 3);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(askers_take_turns_and_the_owner_is_woken, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(
            a_full_queue_refuses_only_its_asker_and_is_run_before_the_end, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_withdrawn_job_runs_only_if_it_had_begun, set_up,
                                        tear_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
