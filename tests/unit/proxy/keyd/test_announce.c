/* What `run` writes to a raw terminal, for approval requests that no real request could make. */
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <termios.h>
#include <unistd.h>

#include "proxy/base/json.h"
#include "proxy/keyd/announce.h"
#include "proxy/state/approval.h"
#include "tests/unit/support/policy.h"

enum {
    QUIET_MS = 500,
    SHOWN_MAX = 64 * 1024,
};

/* Announces it so many times while the terminal is stopped, and appends all that then shows. */
static void announce(const char *json, int times, struct buffer *shown)
{
    int screen = posix_openpt(O_RDWR | O_NOCTTY);
    assert_int_equal(unlockpt(screen), 0);
    int device = open(ptsname(screen), O_RDWR | O_NOCTTY);
    struct termios modes;
    assert_int_equal(tcgetattr(device, &modes), 0);
    cfmakeraw(&modes);
    assert_int_equal(tcsetattr(device, TCSANOW, &modes), 0);
    assert_int_equal(tcflow(device, TCOOFF), 0);

    int saved = dup(STDERR_FILENO);
    dup2(device, STDERR_FILENO);
    SCOPED(json_free) cJSON *request = cJSON_Parse(json);
    for (int i = 0; i < times; i++)
        announce_waiting(request);
    tcflow(device, TCOON);
    for (char byte = 0;
         poll(&(struct pollfd){screen, POLLIN, 0}, 1, QUIET_MS) > 0 && read(screen, &byte, 1) == 1;)
        buffer_append_byte(shown, byte);
    dup2(saved, STDERR_FILENO);
    close(saved);
    close(device);
    close(screen);
}

static void an_agent_s_text_cannot_end_a_sequence_or_begin_one(void **state)
{
    (void)state;
    assert_int_equal(setenv("TERM", "xterm", 1) | unsetenv("TERM_PROGRAM"), 0);
    SCOPED(buffer_release) struct buffer shown = BUFFER_UP_TO(SHOWN_MAX);
    announce("{\"id\":\"1\",\"method\":\"A\\u0007\\u001b[2J\",\"url\":\"http://a;b\\u009c\\n/\"}",
             1, &shown);
    assert_string_equal(
        buffer_string(&shown),
        "\a\033]777;notify;coatcheck;A?\?[2J a?b?\?\? waits for approval: coatcheck approval allow "
        "1\a"
        "\033]2;coatcheck: A?\?[2J a?b?\?\? waits for approval: coatcheck approval allow 1\a");
}

static void announcements_do_not_pile_up_behind_a_stopped_terminal(void **state)
{
    (void)state;
    assert_int_equal(setenv("TERM", "dumb", 1), 0);
    for (int round = 0; round < 2; round++) {
        SCOPED(buffer_release) struct buffer bells = BUFFER_UP_TO(SHOWN_MAX);
        announce("{\"id\":\"1\",\"method\":\"GET\",\"url\":\"http://a/\"}", 100, &bells);
        assert_int_equal(buffer_length(&bells), APPROVALS_PER_AGENT_MAX);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_agent_s_text_cannot_end_a_sequence_or_begin_one),
        cmocka_unit_test(announcements_do_not_pile_up_behind_a_stopped_terminal),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
