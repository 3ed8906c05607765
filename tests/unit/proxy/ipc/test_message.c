#include <fcntl.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <unistd.h>

#include <cmocka.h>

#include "proxy/ipc/message.h"

static void a_message_arrives_whole_with_its_descriptors(void **state)
{
    (void)state;
    int ends[2];
    assert_true(ipc_open(ends));
    struct ipc_fds fds = {.count = IPC_FDS_MAX};
    for (size_t i = 0; i < IPC_FDS_MAX; i++)
        fds.items[i] = STDERR_FILENO;
    assert_true(ipc_send(ends[0], SLICE("one"), &fds));
    assert_true(ipc_send(ends[0], SLICE("second"), &(struct ipc_fds){0}));
    close(ends[0]);

    char text[16];
    assert_int_equal(ipc_receive(ends[1], text, sizeof text, &fds), 3);
    assert_memory_equal(text, "one", 3);
    assert_int_equal(fds.count, IPC_FDS_MAX);
    assert_int_equal(fcntl(fds.items[IPC_FDS_MAX - 1], F_GETFD), FD_CLOEXEC);
    ipc_fds_close(&fds);
    assert_int_equal(ipc_receive(ends[1], text, sizeof text, &fds), 6);
    assert_int_equal(fds.count, 0);
    assert_int_equal(ipc_receive(ends[1], text, sizeof text, &fds), 0);
    close(ends[1]);
}

static void a_message_that_does_not_fit_leaves_no_descriptor(void **state)
{
    (void)state;
    int ends[2];
    int pipe_ends[2];
    assert_true(ipc_open(ends));
    assert_int_equal(pipe2(pipe_ends, O_NONBLOCK), 0);
    struct ipc_fds fds = {1, {pipe_ends[1]}};
    assert_false(ipc_send(ends[0], SLICE(""), &fds));
    assert_true(ipc_send(ends[0], SLICE("too long"), &fds));
    ipc_fds_close(&fds);

    char text[4];
    assert_int_equal(ipc_receive(ends[1], text, sizeof text, &fds), 0);
    assert_int_equal(fds.count, 0);
    assert_int_equal(read(pipe_ends[0], text, sizeof text), 0); /* No writer is left. */
    close(pipe_ends[0]);
    close(ends[0]);
    close(ends[1]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_message_arrives_whole_with_its_descriptors),
        cmocka_unit_test(a_message_that_does_not_fit_leaves_no_descriptor),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
