#include "proxy/cli/supplier.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <spawn.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "proxy/base/clock.h"
#include "proxy/base/file.h"

enum {
    READ_SIZE = 4096
};

bool supplier_prepare(struct supplier *supplier, struct error *error)
{
    sigset_t wanted;
    sigemptyset(&wanted);
    sigaddset(&wanted, SIGCHLD);
    static const int stopping[] = {SIGTERM, SIGINT, SIGHUP};
    for (size_t i = 0; i < COUNT_OF(stopping); i++) {
        /* A blocked signal arrives even if it is ignored, which would undo nohup. */
        struct sigaction action;
        if (sigaction(stopping[i], NULL, &action) == 0 && action.sa_handler != SIG_IGN)
            sigaddset(&wanted, stopping[i]);
    }
    supplier->signals = signalfd(-1, &wanted, SFD_CLOEXEC | SFD_NONBLOCK);
    return (supplier->signals >= 0 && signal(SIGCHLD, SIG_DFL) != SIG_ERR &&
            sigprocmask(SIG_BLOCK, &wanted, &supplier->usual_mask) == 0) ||
           error_set_errno(error, "cannot handle signals");
}

/* Waits for a signal, or for `fd` unless it is -1. False at the deadline, or if we are to stop. */
static bool await(struct supplier *supplier, int fd, int64_t deadline_ms)
{
    int64_t left_ms = deadline_ms - clock_steady_ms();
    if (left_ms <= 0)
        return false;
    struct pollfd fds[] = {{.fd = supplier->signals, .events = POLLIN},
                           {.fd = fd, .events = POLLIN}};
    (void)poll(fds, COUNT_OF(fds), left_ms < INT_MAX ? (int)left_ms : INT_MAX);
    for (struct signalfd_siginfo info; read(supplier->signals, &info, sizeof info) == sizeof info;)
        supplier->told_to_stop |= info.ssi_signo != SIGCHLD;
    return !supplier->told_to_stop;
}

void supplier_rest(struct supplier *supplier, int64_t ms)
{
    int64_t deadline_ms = clock_steady_ms() + ms;
    while (!supplier->told_to_stop && await(supplier, -1, deadline_ms)) {
    }
}

/* Returns 0, or an errno. */
static int spawn(const struct supplier *supplier, int output, pid_t *child)
{
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    posix_spawn_file_actions_init(&actions);
    posix_spawnattr_init(&attributes);
    int code = posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    code = code ? code : posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
    code = code ? code : posix_spawnattr_setsigmask(&attributes, &supplier->usual_mask);
    code = code ? code : posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
    if (!code)
        code = posix_spawnp(child, supplier->words[0], &actions, &attributes, supplier->words,
                            environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    return code;
}

/* Takes what is there now. At the end, or at the cap, it closes the pipe. */
static void drain(int *fd, struct buffer *output)
{
    char piece[READ_SIZE];
    ssize_t size = 0;
    while (*fd >= 0 && !output->failed && (size = read(*fd, piece, sizeof piece)) > 0)
        buffer_append(output, (struct slice){piece, (size_t)size});
    if (size >= 0 || errno != EAGAIN) {
        file_close(fd);
        *fd = -1;
    }
    explicit_bzero(piece, sizeof piece);
}

/* The child's exit is the end, since a daemon that it started may keep the pipe open. */
static bool collect(struct supplier *supplier, pid_t child, int *fd, struct buffer *output,
                    struct error *error)
{
    int64_t deadline_ms = clock_steady_ms() + supplier->patience_ms;
    int status = 0;
    bool ended = false;
    while (!ended && !output->failed && await(supplier, *fd, deadline_ms)) {
        ended = waitpid(child, &status, WNOHANG) == child;
        drain(fd, output);
    }
    if (!ended) {
        kill(child, SIGKILL);
        waitpid(child, NULL, 0);
    }
    if (output->failed)
        return error_set(error, "the command's output is too long");
    if (!ended)
        return error_set(error, "the command did not end in time");
    if (WIFSIGNALED(status))
        return error_set(error, "the command was killed by signal %d", WTERMSIG(status));
    return !WEXITSTATUS(status) ||
           error_set(error, "the command exited with status %d", WEXITSTATUS(status));
}

enum supplier_result supplier_run(struct supplier *supplier, struct buffer *output,
                                  struct error *error)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC)) {
        error_set_errno(error, "cannot make a pipe");
        return SUPPLIER_NOT_STARTED;
    }
    SCOPED(file_close) int reading = ends[0];
    pid_t child = 0;
    int code = fcntl(reading, F_SETFL, O_NONBLOCK) ? errno : spawn(supplier, ends[1], &child);
    close(ends[1]);
    if (code || !child) {
        errno = code;
        error_set_errno(error, "cannot run the command");
        return SUPPLIER_NOT_STARTED;
    }
    return collect(supplier, child, &reading, output, error) ? SUPPLIER_SUCCEEDED : SUPPLIER_FAILED;
}
