#include <errno.h>
#include <fcntl.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <unistd.h>

#include <cmocka.h>

#include "proxy/ipc/message.h"

enum {
    PIECE = 32 * 1024 /* of a long message */
};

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

static void a_long_message_arrives_whole(void **state)
{
    (void)state;
    static char bytes[2 * PIECE + 1];
    for (size_t i = 0; i < sizeof bytes; i++)
        bytes[i] = (char)(i % 251);
    static const size_t lengths[] = {0, 1, PIECE, PIECE + 1, sizeof bytes};
    int ends[2];
    assert_true(ipc_open(ends));
    for (size_t i = 0; i < COUNT_OF(lengths); i++) {
        const struct slice sent = {bytes, lengths[i]};
        SCOPED(buffer_release) struct buffer received = BUFFER_UP_TO(sizeof bytes);
        struct ipc_fds fds = {1, {STDERR_FILENO}};
        assert_true(ipc_send_long(ends[0], sent, &fds));
        assert_true(ipc_receive_long(ends[1], &received, &fds));
        assert_true(slice_equal(buffer_view(&received), sent));
        assert_int_equal(fds.count, 1);
        ipc_fds_close(&fds);
    }
    close(ends[0]);
    close(ends[1]);
}

/* The errno with which it is refused. Its length comes with a descriptor, and its piece may. */
static int refusal_of(uint64_t length, struct slice piece, unsigned fds_of_piece)
{
    int ends[2];
    int pipe_ends[2];
    assert_true(ipc_open(ends));
    assert_int_equal(pipe2(pipe_ends, O_NONBLOCK), 0);
    struct ipc_fds fds = {1, {pipe_ends[1]}};
    assert_true(ipc_send(ends[0], (struct slice){(const char *)&length, sizeof length}, &fds));
    fds.count = fds_of_piece;
    assert_true(!piece.length || ipc_send(ends[0], piece, &fds));
    close(pipe_ends[1]);
    close(ends[0]);

    SCOPED(buffer_release) struct buffer received = BUFFER_UP_TO(4);
    assert_false(ipc_receive_long(ends[1], &received, &fds));
    int cause = errno;
    close(ends[1]);
    assert_int_equal(read(pipe_ends[0], &(char){0}, 1), 0); /* No writer is left. */
    close(pipe_ends[0]);
    return cause;
}

static void a_long_message_must_be_as_it_was_announced(void **state)
{
    (void)state;
    assert_int_equal(refusal_of(5, SLICE("12345"), 0), EMSGSIZE);
    assert_int_equal(refusal_of(UINT64_MAX, SLICE(""), 0), EMSGSIZE);
    assert_int_equal(refusal_of(3, SLICE("12"), 0), EMSGSIZE);
    assert_int_equal(refusal_of(3, SLICE("1234"), 0), EMSGSIZE);
    assert_int_equal(refusal_of(3, SLICE("123"), 1), EMSGSIZE);
    assert_int_equal(refusal_of(3, SLICE(""), 0), EPIPE);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_message_arrives_whole_with_its_descriptors),
        cmocka_unit_test(a_message_that_does_not_fit_leaves_no_descriptor),
        cmocka_unit_test(a_long_message_arrives_whole),
        cmocka_unit_test(a_long_message_must_be_as_it_was_announced),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
