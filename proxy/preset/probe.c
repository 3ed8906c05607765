#include "proxy/preset/probe.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "proxy/base/clock.h"
#include "proxy/base/file.h"

enum {
    TIMEOUT_MS = 10 * 1000,
    POLL_INTERVAL_MS = 5,
    CHUNK_SIZE = 4096,
};

/* pip would wrap a long URL. Before they answer, go might fetch a toolchain and git an object. */
static const char *const overrides[] = {"COLUMNS=4096", "NO_COLOR=1", "GOTOOLCHAIN=local",
                                        "GIT_ALLOW_PROTOCOL="};

static bool is_overridden(const char *variable)
{
    for (size_t i = 0; i < COUNT_OF(overrides); i++) {
        if (strncmp(variable, overrides[i], strcspn(overrides[i], "=") + 1) == 0)
            return true;
    }
    return false;
}

/* The strings are borrowed. The tool needs the rest, for variables can name its registry. */
static const char **make_environment(void)
{
    size_t count = 0;
    while (environ[count])
        count++;
    const char **variables = (const char **)calloc(count + COUNT_OF(overrides) + 1, sizeof(char *));
    const char **next = variables;
    for (size_t i = 0; next && i < COUNT_OF(overrides); i++)
        *next++ = overrides[i];
    for (size_t i = 0; next && i < count; i++) {
        if (!is_overridden(environ[i]))
            *next++ = environ[i];
    }
    return variables;
}

/* In a process group of its own, so that its children can be ended with it. 0, or an errno. */
static int spawn(const char *const *words, const char *folder, int output, pid_t *child)
{
    const char **variables = make_environment();
    posix_spawn_file_actions_t files = {0};
    posix_spawnattr_t attributes = {0};
    bool ready =
        variables && !posix_spawn_file_actions_init(&files) &&
        !posix_spawn_file_actions_adddup2(&files, output, STDOUT_FILENO) &&
        !posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0) &&
        !posix_spawn_file_actions_addopen(&files, STDERR_FILENO, "/dev/null", O_WRONLY, 0) &&
        (!folder || !posix_spawn_file_actions_addchdir_np(&files, folder)) &&
        !posix_spawnattr_init(&attributes) &&
        !posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
    int failure = ready ? posix_spawnp(child, words[0], &files, &attributes, (char *const *)words,
                                       (char *const *)variables)
                        : ENOMEM;
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&files);
    free((void *)variables);
    return failure;
}

/* False if time runs out, or `out` fills, before the child has closed its output and exited. */
static bool await(pid_t child, int fd, struct buffer *out, int *status)
{
    struct pollfd source = {.fd = fd, .events = POLLIN};
    for (int64_t end = clock_steady_ms() + TIMEOUT_MS; clock_steady_ms() < end && !out->failed;) {
        if (source.fd < 0 && waitpid(child, status, WNOHANG) == child)
            return true;
        if (poll(&source, 1, POLL_INTERVAL_MS) <= 0)
            continue;
        char chunk[CHUNK_SIZE];
        ssize_t size = read(fd, chunk, sizeof chunk);
        if (size > 0)
            buffer_append(out, (struct slice){chunk, (size_t)size});
        else if (!size)
            source.fd = -1;
        explicit_bzero(chunk, sizeof chunk);
    }
    return false;
}

enum probe_result probe_run(const char *const *words, const char *folder, struct buffer *out,
                            struct error *error)
{
    int ends[2] = {-1, -1};
    pid_t child = 0;
    int failure = pipe2(ends, O_CLOEXEC) == 0 ? spawn(words, folder, ends[1], &child) : errno;
    SCOPED(file_close) int answer = ends[0];
    file_close(&ends[1]);
    if (failure == ENOENT)
        return PROBE_MISSING;
    if (failure || child <= 0) {
        errno = failure;
        error_set_errno(error, "cannot run %s", words[0]);
        return PROBE_FAILED;
    }
    int status = 0;
    if (await(child, answer, out, &status))
        return WIFEXITED(status) && !WEXITSTATUS(status) ? PROBE_ANSWERED : PROBE_DECLINED;
    kill(-child, SIGKILL);
    waitpid(child, NULL, 0);
    if (out->failed)
        error_set(error, "%s printed more than %zu KiB", words[0], out->limit / 1024);
    else
        error_set(error, "%s did not answer within %d seconds", words[0], TIMEOUT_MS / 1000);
    return PROBE_FAILED;
}
