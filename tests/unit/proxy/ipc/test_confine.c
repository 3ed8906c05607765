#include <errno.h>
#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmocka.h>

#include "proxy/ipc/confine.h"

enum outcome {
    PROGRAM_RAN, /* the status of /bin/true */
    REFUSED,
    BROKEN,
};

static pthread_barrier_t confined;

static void *start_program(void *unused)
{
    (void)unused;
    pthread_barrier_wait(&confined);
    execl("/bin/true", "true", NULL);
    _exit(errno == EPERM ? REFUSED : BROKEN);
}

static int outcome_of_an_earlier_thread(bool confine)
{
    pid_t child = fork();
    if (child == 0) {
        pthread_t thread;
        struct error error;
        if (pthread_barrier_init(&confined, NULL, 2) ||
            pthread_create(&thread, NULL, start_program, NULL) ||
            (confine && !confine_process(CONFINE_HELPER, &error)))
            _exit(BROKEN);
        pthread_barrier_wait(&confined);
        pthread_join(thread, NULL);
        _exit(BROKEN);
    }
    int status = 0;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(WIFEXITED(status));
    return WEXITSTATUS(status);
}

static void test_no_thread_can_start_a_program(void **state)
{
    (void)state;
    assert_int_equal(outcome_of_an_earlier_thread(false), PROGRAM_RAN);
    assert_int_equal(outcome_of_an_earlier_thread(true), REFUSED);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_no_thread_can_start_a_program)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
