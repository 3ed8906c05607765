#include "proxy/sandbox/init.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <seccomp.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "proxy/base/file.h"
#include "proxy/base/text.h"
#include "proxy/sandbox/internal.h"
#include "tokenizer/base/error.h"

/* Forbids the system calls that reach out of a sandbox whatever its namespaces. */

/* A call that is refused when one argument has a certain value. */
struct ban {
    int call;
    unsigned argument;
    uint32_t value;
    unsigned answer;
};

static const struct ban bans[] = {
    /*
     * These would type into the terminal, for the user's shell to run, or take the terminal away.
     * Refusing them spares the command a new session, which would cost it job control.
     */
    {SCMP_SYS(ioctl), 1, TIOCSTI, EPERM},
    {SCMP_SYS(ioctl), 1, TIOCLINUX, EPERM},
    {SCMP_SYS(ioctl), 1, TIOCSETD, EPERM},
    {SCMP_SYS(ioctl), 1, TIOCCONS, EPERM},
    /* A virtual machine's sockets to its host belong to no network namespace. */
    {SCMP_SYS(socket), 0, AF_VSOCK, EAFNOSUPPORT},
};

static const int absent_calls[] = {
    SCMP_SYS(io_uring_setup), /* it opens sockets unseen by this filter */
    SCMP_SYS(keyctl),         /* the kernel's keyrings hold the user's credentials */
    SCMP_SYS(add_key),
    SCMP_SYS(request_key),
};

static int add_rules(scmp_filter_ctx filter)
{
    int result = 0;
    /* A call of an architecture that the filter does not name kills its caller. */
    if (seccomp_arch_native() == SCMP_ARCH_X86_64)
        result = seccomp_arch_add(filter, SCMP_ARCH_X86);
    else if (seccomp_arch_native() == SCMP_ARCH_AARCH64)
        result = seccomp_arch_add(filter, SCMP_ARCH_ARM);
    /* The kernel ignores the upper half of these arguments, so the filter must too. */
    for (size_t i = 0; !result && i < COUNT_OF(bans); i++)
        result = seccomp_rule_add(
            filter, SCMP_ACT_ERRNO(bans[i].answer), bans[i].call, 1,
            SCMP_CMP(bans[i].argument, SCMP_CMP_MASKED_EQ, UINT32_MAX, bans[i].value));
    for (size_t i = 0; !result && i < COUNT_OF(absent_calls); i++)
        result = seccomp_rule_add(filter, SCMP_ACT_ERRNO(ENOSYS), absent_calls[i], 0);
    return result;
}

/* It holds for this process and all that it starts. */
static bool syscalls_confine(struct error *error)
{
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
    int result = filter ? add_rules(filter) : -ENOMEM;
    if (!result)
        result = seccomp_load(filter);
    seccomp_release(filter);
    errno = -result;
    return !result || error_set_errno(error, "cannot filter system calls");
}

/* As a shell has them. */
enum {
    STATUS_NOT_EXECUTABLE = 126,
    STATUS_NOT_FOUND = 127,
};

struct init_job {
    pid_t pid;
    bool has_own_group;
    pid_t foreground; /* the group that had the terminal when the command last stopped */
};

static sigset_t set_of(int signal)
{
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, signal);
    return set;
}

static bool take_pending(const sigset_t *set)
{
    return sigtimedwait(set, NULL, &(struct timespec){0}) > 0;
}

/* The arguments, NULL, the variables, NULL. They point into `text`. */
static char **split_words(struct buffer *text, size_t argument_count)
{
    size_t count = 0;
    for (struct slice rest = buffer_view(text); rest.length; count++)
        (void)slice_cut(&rest, '\0');
    char **words = (char **)calloc(count + 2, sizeof *words);
    char *word = buffer_bytes(text);
    for (size_t i = 0; words && i < count; i++, word += strlen(word) + 1)
        words[i + (i >= argument_count)] = word;
    return words;
}

static _Noreturn void become_command(const struct sandbox_message *launch)
{
    struct error error;
    struct buffer text = BUFFER_UP_TO(INIT_LAUNCH_MAX);
    bool whole = file_read(launch->fds.items[0], "the command", &text, &error) && !text.failed;
    char **words = whole ? split_words(&text, (size_t)launch->value) : NULL;
    if (!words || !words[0] ||
        (launch->terminal_is_ours && (setpgid(0, 0) || tcsetpgrp(STDIN_FILENO, getpid())))) {
        text_notice("cannot start the command");
        _exit(STATUS_NOT_EXECUTABLE);
    }
    (void)signal(SIGXFSZ, SIG_DFL); /* main ignores it */
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    environ = words + launch->value + 1;
    execvp(words[0], words);
    int cause = errno;
    error_set_errno(&error, "cannot run %s", words[0]);
    text_notice("%s", error.text);
    _exit(cause == ENOENT ? STATUS_NOT_FOUND : STATUS_NOT_EXECUTABLE);
}

/* A stop and a SIGCONT wipe each other from the pending set, so the one that is there came last. */
static bool is_overtaken(int signal)
{
    sigset_t pending;
    sigpending(&pending);
    if (signal == SIGCONT)
        return sigismember(&pending, SIGTSTP) || sigismember(&pending, SIGTTIN) ||
               sigismember(&pending, SIGTTOU);
    return (signal == SIGTSTP || signal == SIGTTIN || signal == SIGTTOU) &&
           sigismember(&pending, SIGCONT);
}

/* We are in the sender's process group: what is pending here too was sent to all of that group. */
static void pass_signal(const struct init_job *job, const struct sandbox_message *message)
{
    const int signal = message->value;
    const sigset_t set = set_of(signal);
    bool for_group = take_pending(&set);
    if (!job->has_own_group) {
        if (!for_group && !is_overtaken(signal))
            kill(job->pid, signal);
        return;
    }
    if (message->terminal_is_ours && tcsetpgrp(STDIN_FILENO, job->foreground))
        (void)tcsetpgrp(STDIN_FILENO, job->pid);
    kill(for_group || signal == SIGCONT ? -job->pid : job->pid, signal);
}

/* Orphans are reaped too. False once the command has ended. */
static bool report_children(struct init_job *job)
{
    int status = 0;
    for (pid_t pid = 0; (pid = waitpid(-1, &status, WNOHANG | WUNTRACED)) > 0;) {
        if (pid != job->pid)
            continue;
        pid_t foreground = job->has_own_group ? tcgetpgrp(STDIN_FILENO) : 0;
        if (foreground > 0 && getpgid(foreground) != getpgrp())
            job->foreground = foreground;
        sandbox_send(INIT_IPC_FD,
                     &(struct sandbox_message){.kind = SANDBOX_STATUS, .value = status});
        if (!WIFSTOPPED(status))
            return false;
    }
    return true;
}

static void watch(struct init_job *job, int children)
{
    const sigset_t child_signal = set_of(SIGCHLD);
    struct pollfd sources[] = {{children, POLLIN, 0}, {INIT_IPC_FD, POLLIN, 0}};
    while (report_children(job)) {
        if (poll(sources, COUNT_OF(sources), -1) <= 0)
            continue;
        (void)take_pending(&child_signal);
        if (!sources[1].revents)
            continue;
        struct sandbox_message message;
        if (!sandbox_receive(INIT_IPC_FD, &message)) {
            kill(job->pid, SIGKILL);
            return;
        }
        pass_signal(job, &message);
    }
}

static bool report_ready(bool isolated, struct error *error)
{
    if (fcntl(INIT_IPC_FD, F_SETFD, FD_CLOEXEC))
        return error_set(error, INIT_WORD " is for 'coatcheck run' alone");
    closefrom(INIT_IPC_FD + 1);
    prctl(PR_SET_NAME, "keeper", 0, 0, 0);
    if (isolated && !syscalls_confine(error))
        return false;
    struct sandbox_message ready = {.kind = SANDBOX_READY};
    if (isolated) {
        ready.fds.count = INIT_FD_COUNT;
        ready.fds.items[INIT_NETWORK] = open("/proc/self/ns/net", O_RDONLY);
        ready.fds.items[INIT_MOUNTS] = open("/proc/self/ns/mnt", O_RDONLY);
        ready.fds.items[INIT_ROOT] = open("/", O_PATH);
        ready.fds.items[INIT_PROCESS] = (int)syscall(SYS_pidfd_open, getpid(), 0);
    }
    bool sent = sandbox_send(INIT_IPC_FD, &ready) ||
                error_set_errno(error, "cannot hand over the sandbox's namespaces");
    closefrom(INIT_IPC_FD + 1);
    return sent;
}

static bool run_init(bool isolated, struct error *error)
{
    struct sandbox_message launch;
    if (!report_ready(isolated, error))
        return false;
    if (!sandbox_receive(INIT_IPC_FD, &launch))
        return true; /* The other side gave up, and says why. */

    /* A mount may have been put over the way here meanwhile, and with it over files to cover. */
    char folder[PATH_MAX];
    if (isolated && (!getcwd(folder, sizeof folder) || chdir(folder)))
        return error_set_errno(error, "cannot enter the working folder");

    /* What the group was sent so far has missed the command, and must still be passed on. */
    sigset_t all;
    sigfillset(&all);
    while (take_pending(&all))
        continue;
    const sigset_t child_signal = set_of(SIGCHLD);
    sigprocmask(SIG_BLOCK, &child_signal, NULL);
    int children = signalfd(-1, &child_signal, SFD_CLOEXEC);
    pid_t pid = children < 0 ? -1 : fork();
    if (pid < 0)
        return error_set_errno(error, "cannot start the command");
    if (!pid)
        become_command(&launch);
    if (launch.terminal_is_ours)
        setpgid(pid, pid); /* as the child does, so that no signal can come before it */
    close(launch.fds.items[0]);
    watch(&(struct init_job){pid, launch.terminal_is_ours, pid}, children);
    return true;
}

void init_main(const char *mode)
{
    struct error error;
    bool ran = run_init(strcmp(mode, INIT_OPEN) != 0, &error);
    if (!ran)
        text_notice("%s", error.text);
    _exit(ran ? EXIT_SUCCESS : EXIT_FAILURE);
}
