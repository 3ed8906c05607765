#include "proxy/cli/checkup.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/statvfs.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include "proxy/base/file.h"
#include "proxy/base/text.h"

enum {
    MIB = 1024 * 1024,
    DISK_WARNING_MIB = 256,
    DISK_PROBLEM_MIB = 8,
    PATIENCE_SECONDS = 3,
    ANSWER_MAX = 1024,
};

void checkup_note(struct checkup *checkup, const char *check, enum health health,
                  const char *remedy, const char *format, ...)
{
    static const char *const words[] = {"ok", "warning", "problem"};
    char detail[ERROR_TEXT_MAX];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(detail, sizeof detail, format, arguments);
    va_end(arguments);
    checkup->has_problem |= health == HEALTH_PROBLEM;

    buffer_printf(&checkup->text, "%-9s%-12s", words[health], check);
    text_append_printable(&checkup->text, slice_of(detail));
    if (remedy) {
        buffer_printf(&checkup->text, "\n%21sTo mend: ", "");
        text_append_printable(&checkup->text, slice_of(remedy));
    }
    buffer_append_byte(&checkup->text, '\n');

    json_open(&checkup->json, NULL, '{');
    json_string(&checkup->json, "check", check);
    json_string(&checkup->json, "status", words[health]);
    json_string(&checkup->json, "detail", detail);
    json_string(&checkup->json, "remedy", remedy);
    json_close(&checkup->json, '}');
}

void checkup_disk(struct checkup *checkup, const char *path)
{
    static const char remedy[] = "free some space; requests are refused once the log cannot grow";
    struct statvfs disk;
    if (statvfs(path, &disk)) {
        checkup_note(checkup, "disk", HEALTH_PROBLEM, "check the home's file system", "%s",
                     strerror(errno));
        return;
    }
    uint64_t free_mib = (uint64_t)disk.f_bavail * disk.f_frsize / MIB;
    if (disk.f_flag & ST_RDONLY)
        checkup_note(checkup, "disk", HEALTH_PROBLEM, "mount it for writing", "read-only");
    else if (disk.f_files && !disk.f_favail)
        checkup_note(checkup, "disk", HEALTH_PROBLEM, remedy, "no inodes are free");
    else if (free_mib < DISK_WARNING_MIB)
        checkup_note(checkup, "disk", free_mib < DISK_PROBLEM_MIB ? HEALTH_PROBLEM : HEALTH_WARNING,
                     remedy, "only %" PRIu64 " MiB free", free_mib);
    else
        checkup_note(checkup, "disk", HEALTH_OK, NULL, "%" PRIu64 " MiB free", free_mib);
}

/* The errno of binding, or 0. It does not listen, so a server that is starting is not in its way.
 */
static int try_binding(const struct listener_plan *plan)
{
    struct listener_plan trial = *plan;
    SCOPED(file_close) int fd = listener_bind(&trial, SOCK_STREAM);
    return fd < 0 ? errno : 0;
}

/* A request with no credentials draws a challenge, which leaves no record. */
static bool answers_as_coatcheck(const struct endpoint *address)
{
    static const char request[] =
        "GET http://" OWN_HOST_NAME "/ HTTP/1.1\r\nHost: " OWN_HOST_NAME "\r\n\r\n";
    const struct timeval patience = {.tv_sec = PATIENCE_SECONDS};
    struct sockaddr_storage raw;
    socklen_t size = endpoint_to_socket(address, &raw);
    SCOPED(file_close) int fd = socket(raw.ss_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience) ||
        setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience) ||
        connect(fd, (struct sockaddr *)&raw, size) ||
        send(fd, request, sizeof request - 1, MSG_NOSIGNAL) < 0)
        return false;
    char answer[ANSWER_MAX];
    ssize_t length = recv(fd, answer, sizeof answer, 0);
    return length > 0 && slice_contains((struct slice){answer, (size_t)length}, SLICE("oatcheck"));
}

void checkup_listener(struct checkup *checkup, const struct listener_plan *plan)
{
    char name[AUTHORITY_TEXT_SIZE];
    endpoint_format(&plan->address, name);
    int cause = try_binding(plan);
    if (!cause)
        checkup_note(checkup, "listener", HEALTH_WARNING,
                     "start 'coatcheck serve' or its service; 'coatcheck run' needs neither",
                     "nothing listens on %s", name);
    else if (cause != EADDRINUSE)
        checkup_note(checkup, "listener", HEALTH_PROBLEM,
                     "give an address of this machine, and a port that this user may take",
                     "cannot listen on %s: %s", name, strerror(cause));
    else if (plan->kind != LISTENER_PROXY)
        checkup_note(checkup, "listener", HEALTH_OK, NULL, "a program listens on %s", name);
    else if (answers_as_coatcheck(&plan->address))
        checkup_note(checkup, "listener", HEALTH_OK, NULL, "coatcheck answers on %s", name);
    else
        checkup_note(
            checkup, "listener", HEALTH_PROBLEM,
            "find its holder with 'ss -ltnp'; restart or stop that, or choose another port",
            "%s is taken, but coatcheck does not answer there", name);
}

/* Returns an errno, or 0 with the wait status set. */
static int try_bubblewrap(int *status)
{
    char *const words[] = {
        "bwrap", "--unshare-user", "--unshare-net", "--unshare-pid", "--ro-bind", "/",
        "/",     "--proc",         "/proc",         "/bin/true",     NULL};
    pid_t child = 0;
    (void)signal(SIGCHLD, SIG_DFL); /* were it ignored, no status could be waited for */
    int result = posix_spawnp(&child, words[0], NULL, NULL, words, (char *[]){NULL});
    if (!result && TEMP_FAILURE_RETRY(waitpid(child, status, 0)) < 0)
        return errno;
    return result;
}

void checkup_namespaces(struct checkup *checkup)
{
    int status = 0;
    int cause = try_bubblewrap(&status);
    if (cause)
        checkup_note(checkup, "namespaces", HEALTH_WARNING, "install the package bubblewrap",
                     "'coatcheck run' cannot start bwrap: %s", strerror(cause));
    else if (status)
        checkup_note(checkup, "namespaces", HEALTH_WARNING,
                     "allow user namespaces: see the sysctls user.max_user_namespaces, "
                     "kernel.unprivileged_userns_clone and "
                     "kernel.apparmor_restrict_unprivileged_userns, or the container's profile",
                     "bwrap cannot make the namespaces that 'coatcheck run' needs");
    else
        checkup_note(checkup, "namespaces", HEALTH_OK, NULL, "'coatcheck run' can isolate");
}
