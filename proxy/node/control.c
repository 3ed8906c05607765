#include "proxy/node/control.h"

#include <fcntl.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "proxy/base/file.h"
#include "proxy/base/text.h"
#include "proxy/ipc/spawn.h"

#define KEY_VARIABLE "COATCHECK_KEY_FILE"

enum {
    VARIABLES_MAX = 256
};

const char *role_name(enum role role)
{
    static const char *const names[] = {
        [ROLE_KEYD] = "keyd",       [ROLE_WORKER] = "worker",         [ROLE_RESOLVER] = "resolver",
        [ROLE_CONSOLE] = "console", [ROLE_SUPERVISOR] = "supervisor", [ROLE_COMMAND] = "command",
        [ROLE_FETCH] = "fetch",
    };
    return names[role];
}

/* Under `run`, the rest of the environment is the user's, with whatever keys that holds. */
static bool is_passed_on(const char *variable)
{
    /* clang-format off */
    static const char *const starts[] = {
        /* Where the home and the key are, and who made the home. */
        "COATCHECK_HOME=", "COATCHECK_KEY_FILE=", "HOME=", "XDG_STATE_HOME=", "SUDO_USER=",
        /* How a waiting request is announced. */
        "TERM=", "TERM_PROGRAM=",
        /* The loader, the C library, OpenSSL and the sanitizers. */
        "LD_LIBRARY_PATH=", "LD_PRELOAD=", "GLIBC_TUNABLES=", "MALLOC_", "RES_OPTIONS=",
        "LOCALDOMAIN=", "HOSTALIASES=", "SSL_CERT_FILE=", "SSL_CERT_DIR=", "OPENSSL_",
        "ASAN_OPTIONS=", "LSAN_OPTIONS=", "TSAN_OPTIONS=", "UBSAN_OPTIONS=",
    };
    /* clang-format on */
    for (size_t i = 0; i < COUNT_OF(starts); i++) {
        if (slice_starts_with(slice_of(variable), slice_of(starts[i])))
            return true;
    }
    return false;
}

/* A path such as /dev/fd/9 means nothing in a child, so that file is passed on. Else NULL. */
static const char *key_by_descriptor(enum role role)
{
    const char *path = getenv(KEY_VARIABLE);
    bool is_own = text_equal(path, "/dev/stdin") ||
                  slice_starts_with(slice_of(path), SLICE("/dev/fd/")) ||
                  slice_starts_with(slice_of(path), SLICE("/proc/self/fd/"));
    bool needs_key = role == ROLE_KEYD || role == ROLE_SUPERVISOR || role == ROLE_COMMAND;
    return is_own && needs_key ? path : NULL;
}

bool child_start(struct child *child, enum role role, const char *argument, int messages,
                 const int *fds, size_t fd_count, struct error *error)
{
    return child_start_with(child, role, argument, (const int[]){-1, messages, messages}, fds,
                            fd_count, error);
}

bool child_start_with(struct child *child, enum role role, const char *argument,
                      const int streams[static 3], const int *fds, size_t fd_count,
                      struct error *error)
{
    /* The key's file, or else /dev/null, becomes its stdin if that is free, or follows the rest. */
    const char *key = key_by_descriptor(role);
    size_t count = CONTROL_FD + 1 + fd_count;
    size_t place = streams[STDIN_FILENO] < 0 ? STDIN_FILENO : count++;
    char key_variable[sizeof KEY_VARIABLE "=/dev/fd/" + 20] = KEY_VARIABLE "=/dev/stdin";
    if (place != STDIN_FILENO)
        (void)snprintf(key_variable, sizeof key_variable, KEY_VARIABLE "=/dev/fd/%zu", place);
    const char *environment[VARIABLES_MAX + 1] = {0};
    for (size_t i = 0, kept = 0; environ[i] && kept < VARIABLES_MAX; i++) {
        if (key && slice_starts_with(slice_of(environ[i]), SLICE(KEY_VARIABLE "=")))
            environment[kept++] = key_variable;
        else if (is_passed_on(environ[i]))
            environment[kept++] = environ[i];
    }
    int ends[2] = {-1, -1};
    SCOPED(file_close)
    int file = key ? open(key, O_PATH | O_CLOEXEC) : open("/dev/null", O_RDONLY | O_CLOEXEC);
    pid_t pid = -1;
    if (file >= 0 && ipc_open(ends)) {
        int all[CHILD_FDS_MAX] = {streams[0], streams[1], streams[2], [CONTROL_FD] = ends[1]};
        memcpy(all + CONTROL_FD + 1, fds, fd_count * sizeof *fds);
        all[place] = file;
        const char *const arguments[] = {"coatcheck", PROCESS_WORD, role_name(role), argument,
                                         NULL};
        pid = spawn(&(struct spawn_plan){SPAWN_OWN_PROGRAM, arguments, environment, all, count});
    }
    if (pid < 0) {
        error_set_errno(error, "cannot start the process %s", role_name(role));
        file_close(&ends[0]);
    }
    file_close(&ends[1]);
    *child = (struct child){pid < 0 ? 0 : pid, ends[0]};
    return pid > 0;
}

bool control_send(int control, enum control_kind kind, const char *text, const struct ipc_fds *fds)
{
    SCOPED(buffer_release) struct buffer message = BUFFER_UP_TO(1 + CONTROL_TEXT_MAX);
    buffer_append_byte(&message, (char)kind);
    buffer_append(&message, slice_take(slice_of(text), CONTROL_TEXT_MAX));
    return ipc_send(control, buffer_view(&message), fds ? fds : &(struct ipc_fds){0});
}

_Static_assert(offsetof(struct control_message, text) == 1, "a message is read in one piece");

bool control_receive(int control, struct control_message *message)
{
    size_t length = ipc_receive(control, message, 1 + CONTROL_TEXT_MAX, &message->fds);
    message->text[length ? length - 1 : 0] = '\0';
    return length > 0;
}
