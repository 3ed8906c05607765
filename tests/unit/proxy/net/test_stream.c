/* How the end of a plain stream looks to its peer, on loopback. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include <errno.h>
#include <unistd.h>

#include "proxy/base/address.h"
#include "proxy/net/stream.h"

static void connect_pair(int *ours, int *peer)
{
    struct endpoint loopback;
    assert_true(endpoint_parse(SLICE("127.0.0.1:0"), &loopback));
    struct sockaddr_storage storage;
    struct sockaddr *address = (struct sockaddr *)&storage;
    socklen_t size = endpoint_to_socket(&loopback, &storage);
    int listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    *peer = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    assert_int_equal(bind(listener, address, size), 0);
    assert_int_equal(listen(listener, 1), 0);
    assert_int_equal(getsockname(listener, address, &size), 0);
    assert_int_equal(connect(*peer, address, size), 0);
    *ours = accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    close(listener);
}

static void stop(struct task *task)
{
    loop_stop(task->loop);
}

/* Returns the errno with which the peer's reading ends, or 0 for a clean end. */
static int ending(bool fits, bool given_time)
{
    int ours = -1;
    int peer = -1;
    connect_pair(&ours, &peer);
    SCOPED(loop_free) struct loop *loop = loop_new();
    struct task owner;
    task_init(&owner, loop, stop);
    struct stream *stream = stream_new(ours, &owner);
    buffer_append_text(stream_output(stream), "last words");
    if (!fits)
        assert_null(buffer_reserve(stream_output(stream), SIZE_MAX));
    stream_finish(stream);
    if (given_time && !stream_is_flushed(stream))
        loop_run(loop);
    stream_free(&stream);
    task_cancel(&owner);

    char byte = 0;
    ssize_t size = 1;
    while (size > 0)
        size = read(peer, &byte, 1);
    int code = size ? errno : 0;
    close(peer);
    return code;
}

static void only_output_that_was_all_sent_ends_cleanly(void **state)
{
    (void)state;
    assert_int_equal(ending(true, true), 0);
    assert_int_equal(ending(true, false), ECONNRESET);
    assert_int_equal(ending(false, true), ECONNRESET);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_output_that_was_all_sent_ends_cleanly),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
