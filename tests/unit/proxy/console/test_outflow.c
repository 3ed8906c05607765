/* The body of an answer, on its way to a client that takes it slowly. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include <unistd.h>

#include "proxy/console/outflow.h"

static struct client_bench {
    struct loop *loop;
    struct task owner;
    size_t credit, received;
    bool has_ended, is_gone;
} bench;

static bool has_credit(struct channel *channel)
{
    (void)channel;
    return bench.received < bench.credit;
}

static bool is_gone(struct channel *channel)
{
    (void)channel;
    return bench.is_gone;
}

static void send_data(struct channel *channel, struct slice data)
{
    (void)channel;
    bench.received += data.length;
}

static void send_end(struct channel *channel, const struct http_head *trailers)
{
    (void)channel, (void)trailers;
    bench.has_ended = true;
}

static enum io send_some(struct outflow *outflow)
{
    static const struct channel_methods methods = {
        .has_credit = has_credit, .is_gone = is_gone, .send_data = send_data, .send_end = send_end};
    size_t sent = 0;
    return outflow_send(outflow, &(struct channel){&methods}, &sent);
}

static void stop(struct task *task)
{
    loop_stop(task->loop);
}

static int set_up(void **state)
{
    (void)state;
    bench = (struct client_bench){.loop = loop_new(), .credit = 1};
    task_init(&bench.owner, bench.loop, stop);
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    task_cancel(&bench.owner);
    loop_free(&bench.loop);
    return 0;
}

static void a_long_answer_waits_for_credit(void **state)
{
    (void)state;
    static char answer[8 << 20];
    SCOPED(outflow_free)
    struct outflow *outflow = outflow_of_bytes((struct slice){answer, sizeof answer}, &bench.owner);
    assert_int_equal(send_some(outflow), IO_WAIT);
    assert_in_range(bench.received, 1, 1 << 20);
    bench.credit = SIZE_MAX;
    assert_int_equal(send_some(outflow), IO_CLOSED);
    assert_int_equal(bench.received, sizeof answer);
    assert_true(bench.has_ended);
}

static void a_blocking_pipe_is_read_only_when_it_and_the_client_are_ready(void **state)
{
    (void)state;
    int ends[2];
    assert_int_equal(pipe(ends), 0);
    struct outflow *outflow = outflow_of_pipe(ends[0], &bench.owner);
    assert_int_equal(send_some(outflow), IO_WAIT);
    assert_int_equal(write(ends[1], "one", 3), 3);
    loop_run(bench.loop);
    assert_int_equal(send_some(outflow), IO_WAIT);

    assert_int_equal(write(ends[1], "two", 3), 3);
    loop_run(bench.loop);
    assert_int_equal(send_some(outflow), IO_WAIT);
    assert_int_equal(bench.received, 3);
    bench.credit = SIZE_MAX;
    assert_int_equal(send_some(outflow), IO_WAIT);
    assert_int_equal(bench.received, 6);

    bench.is_gone = true;
    assert_int_equal(send_some(outflow), IO_FAILED);
    bench.is_gone = false;
    close(ends[1]);
    loop_run(bench.loop);
    assert_false(bench.has_ended);
    assert_int_equal(send_some(outflow), IO_CLOSED);
    assert_true(bench.has_ended);
    outflow_free(&outflow);
    close(ends[0]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(a_long_answer_waits_for_credit, set_up, tear_down),
        cmocka_unit_test_setup_teardown(
            a_blocking_pipe_is_read_only_when_it_and_the_client_are_ready, set_up, tear_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
