#include "proxy/sandbox/init.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "proxy/base/file.h"
#include "proxy/base/text.h"
#include "proxy/ipc/ipc.h"
#include "proxy/sandbox/syscalls.h"

/* As a shell has them. */
enum {
    STATUS_NOT_EXECUTABLE = 126,
    STATUS_NOT_FOUND = 127,
};

struct job {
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

static _Noreturn void become_command(const struct ipc_message *launch)
{
    struct error error;
    struct buffer text = BUFFER_UP_TO(INIT_LAUNCH_MAX);
    bool whole = file_read(launch->fds[0], "the command", &text, &error) && !text.failed;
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

static bool is_stop(int signal)
{
    return signal == SIGTSTP || signal == SIGTTIN || signal == SIGTTOU;
}

/* A stop and a SIGCONT wipe each other from the pending set, so the one that is there came last. */
static bool is_overtaken(int signal)
{
    sigset_t pending;
    sigpending(&pending);
    if (signal == SIGCONT)
        return sigismember(&pending, SIGTSTP) || sigismember(&pending, SIGTTIN) ||
               sigismember(&pending, SIGTTOU);
    return is_stop(signal) && sigismember(&pending, SIGCONT);
}

/* We are in the sender's process group: what is pending here too was sent to all of that group. */
static void pass_signal(const struct job *job, const struct ipc_message *message)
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
static bool report_children(struct job *job)
{
    int status = 0;
    for (pid_t pid = 0; (pid = waitpid(-1, &status, WNOHANG | WUNTRACED)) > 0;) {
        if (pid != job->pid)
            continue;
        pid_t foreground = job->has_own_group ? tcgetpgrp(STDIN_FILENO) : 0;
        if (foreground > 0 && getpgid(foreground) != getpgrp())
            job->foreground = foreground;
        ipc_send(INIT_IPC_FD, &(struct ipc_message){.kind = IPC_STATUS, .value = status});
        if (!WIFSTOPPED(status))
            return false;
    }
    return true;
}

static void watch(struct job *job, int children)
{
    const sigset_t child_signal = set_of(SIGCHLD);
    struct pollfd sources[] = {{children, POLLIN, 0}, {INIT_IPC_FD, POLLIN, 0}};
    while (report_children(job)) {
        if (poll(sources, COUNT_OF(sources), -1) <= 0)
            continue;
        (void)take_pending(&child_signal);
        if (!sources[1].revents)
            continue;
        struct ipc_message message;
        if (!ipc_receive(INIT_IPC_FD, &message)) {
            kill(job->pid, SIGKILL);
            return;
        }
        pass_signal(job, &message);
    }
}

static bool announce(bool isolated, struct error *error)
{
    if (fcntl(INIT_IPC_FD, F_SETFD, FD_CLOEXEC))
        return error_set(error, INIT_WORD " is for 'coatcheck run' alone");
    closefrom(INIT_IPC_FD + 1);
    prctl(PR_SET_NAME, "keeper", 0, 0, 0);
    if (isolated && !syscalls_confine(error))
        return false;
    struct ipc_message ready = {.kind = IPC_READY};
    if (isolated) {
        ready.fd_count = INIT_FD_COUNT;
        ready.fds[INIT_NETWORK] = open("/proc/self/ns/net", O_RDONLY);
        ready.fds[INIT_MOUNTS] = open("/proc/self/ns/mnt", O_RDONLY);
        ready.fds[INIT_ROOT] = open("/", O_PATH);
        ready.fds[INIT_PROCESS] = (int)syscall(SYS_pidfd_open, getpid(), 0);
    }
    bool sent = ipc_send(INIT_IPC_FD, &ready) ||
                error_set_errno(error, "cannot hand over the sandbox's namespaces");
    closefrom(INIT_IPC_FD + 1);
    return sent;
}

static bool keep(bool isolated, struct error *error)
{
    struct ipc_message launch;
    if (!announce(isolated, error))
        return false;
    if (!ipc_receive(INIT_IPC_FD, &launch))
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
    close(launch.fds[0]);
    watch(&(struct job){pid, launch.terminal_is_ours, pid}, children);
    return true;
}

void init_main(const char *mode)
{
    struct error error;
    bool kept = keep(strcmp(mode, INIT_OPEN) != 0, &error);
    if (!kept)
        text_notice("%s", error.text);
    _exit(kept ? EXIT_SUCCESS : EXIT_FAILURE);
}
