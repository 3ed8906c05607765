#include <fcntl.h>
#include <linux/landlock.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmocka.h>

#include "proxy/ipc/landlock.h"

enum ability {
    READS_LISTED = 1,
    WRITES_LISTED = 2,
    READS_OTHER = 4,
    REMOVES_OTHER = 8,
    EVERY_ABILITY = 15,
    BROKEN = 16,
};

static int abilities_of_a_child(bool restricts)
{
    char listed[] = "/tmp/coatcheck-landlock-XXXXXX";
    char other[] = "/tmp/coatcheck-landlock-XXXXXX";
    assert_true(close(mkstemp(listed)) == 0 && close(mkstemp(other)) == 0);
    pid_t child = fork();
    if (child == 0) {
        const char *const readable[] = {"/no/such/path", listed};
        if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
            (restricts && !landlock_restrict(readable, COUNT_OF(readable), ERROR_IGNORED)))
            _exit(BROKEN);
        int abilities = open(listed, O_RDONLY) < 0 ? 0 : READS_LISTED;
        abilities |= open(listed, O_WRONLY) < 0 ? 0 : WRITES_LISTED;
        abilities |= open(other, O_RDONLY) < 0 ? 0 : READS_OTHER;
        _exit(abilities | (unlink(other) ? 0 : REMOVES_OTHER));
    }
    int status = 0;
    assert_int_equal(waitpid(child, &status, 0), child);
    (void)unlink(listed);
    (void)unlink(other);
    assert_true(WIFEXITED(status));
    return WEXITSTATUS(status);
}

static void only_what_is_listed_can_be_read_and_nothing_changed(void **state)
{
    (void)state;
    bool kernel_has_it =
        syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION) > 0;
    assert_int_equal(abilities_of_a_child(false), EVERY_ABILITY);
    assert_int_equal(abilities_of_a_child(true), kernel_has_it ? READS_LISTED : EVERY_ABILITY);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_what_is_listed_can_be_read_and_nothing_changed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
