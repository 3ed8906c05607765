#include "proxy/sandbox/sandbox.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "proxy/base/file.h"
#include "proxy/ipc/spawn.h"
#include "proxy/sandbox/init.h"
#include "proxy/sandbox/internal.h"
#include "proxy/sandbox/programs.h"

#define WITHOUT_ISOLATION "--no-isolate runs the command with no fence"

_Static_assert(INIT_IPC_FD == 3 && INIT_PROGRAM_FD == 4, "as they are passed and named");
#define PROGRAM_PATH "/proc/self/fd/4"

struct sandbox {
    pid_t child; /* bubblewrap, or else init */
    int ipc;
    int signals;
    bool lent_terminal;
    pid_t helper;
    struct sandbox_access access; /* until it is handed to the proxy */
    pid_t proxy;
    int to_proxy;
};

static bool add_words(struct text_list *words, const char *const *more, struct error *error)
{
    for (; *more; more++) {
        if (!text_list_append(words, *more))
            return error_no_memory(error);
    }
    return true;
}

#define WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})

static bool add_bubblewrap(struct text_list *words, const struct sandbox_plan *plan,
                           struct error *error)
{
    char program[PATH_MAX];
    if (!programs_find(&plan->mounts, "bwrap", program))
        return error_set(error,
                         "cannot isolate the command: bwrap is not on the PATH, or only where a "
                         "command could write. Install the package bubblewrap; " WITHOUT_ISOLATION);
    /* Through a descriptor for a folder, all that is hidden could be reached. */
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
        struct stat status;
        if (fstat(fd, &status) == 0 && S_ISDIR(status.st_mode))
            return error_set(error, "a standard stream is a folder, which would lead outside");
    }
    /*
     * The kernel lets the real root write its settings with no capability, and one of them names a
     * program to run outside. bubblewrap covers only the other writable parts of /proc.
     */
    const char *const *for_root = WORDS("--uid", SANDBOX_ROOT_ID, "--gid", SANDBOX_ROOT_ID,
                                        "--ro-bind", "/proc/sys", "/proc/sys");
    return add_words(words,
                     WORDS(program, "--unshare-user", "--unshare-net", "--unshare-pid",
                           "--unshare-ipc", "--cap-drop", "ALL", "--die-with-parent", "--as-pid-1",
                           "--chdir", plan->folder),
                     error) &&
           (mounts_append_options(&plan->mounts, words) || error_no_memory(error)) &&
           (geteuid() != 0 || add_words(words, for_root, error));
}

/* The child has no environment, and no descriptors but init's. -1 with errno set. */
static pid_t spawn_init(const struct text_list *words, int ipc)
{
    SCOPED(file_close) int program = open(SPAWN_OWN_PROGRAM, O_PATH | O_CLOEXEC);
    const char **arguments =
        program < 0 ? NULL : (const char **)calloc(words->count + 1, sizeof *arguments);
    if (!arguments)
        return -1;
    memcpy((void *)arguments, (const void *)words->items, words->count * sizeof *arguments);
    const int fds[] = {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO, ipc, program};
    pid_t child = spawn(
        &(struct spawn_plan){arguments[0], arguments, (const char *[]){NULL}, fds, COUNT_OF(fds)});
    free((void *)arguments);
    return child;
}

static bool start_init(struct sandbox *sandbox, const struct sandbox_plan *plan,
                       struct error *error)
{
    SCOPED(text_list_clear) struct text_list words = {0};
    const char *mode = plan->isolated ? INIT_ISOLATED : INIT_OPEN;
    if ((plan->isolated && !add_bubblewrap(&words, plan, error)) ||
        !add_words(&words, WORDS(PROGRAM_PATH, INIT_WORD, mode), error))
        return false;
    int ends[2];
    if (!ipc_open(ends))
        return error_set_errno(error, "cannot make a socket");
    sandbox->ipc = ends[0];
    (void)signal(SIGCHLD, SIG_DFL); /* were it ignored, no status could be waited for */
    SCOPED(file_close) int inner = ends[1];
    sandbox->child = spawn_init(&words, inner);
    return sandbox->child > 0 || error_set_errno(error, "cannot start %s", words.items[0]);
}

/* Children inherit the mask, so that Ctrl-C does not end bubblewrap while the command runs. */
static bool catch_signals(struct sandbox *sandbox, struct error *error)
{
    sigset_t set;
    sigfillset(&set);
    sigprocmask(SIG_BLOCK, &set, NULL);
    /* These are about this process, not for the command. */
    sigdelset(&set, SIGCHLD);
    sigdelset(&set, SIGPIPE);
    sigdelset(&set, SIGXFSZ);
    sandbox->signals = signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK);
    return sandbox->signals >= 0 || error_set_errno(error, "cannot catch signals");
}

static bool start_helper(struct sandbox *sandbox, const struct sandbox_plan *plan,
                         struct error *error)
{
    struct sandbox_message ready;
    if (!sandbox_receive(sandbox->ipc, &ready) ||
        ready.fds.count != (plan->isolated ? INIT_FD_COUNT : 0))
        return error_set(
            error, "cannot isolate the command, for the reason above. If that is about user "
                   "namespaces, a container or a system setting forbids them; " WITHOUT_ISOLATION);
    if (!plan->isolated)
        return true;
    SCOPED(file_close) int network = ready.fds.items[INIT_NETWORK];
    SCOPED(file_close) int mounts = ready.fds.items[INIT_MOUNTS];
    struct netns_helper helper = {.socket = -1};
    bool started = netns_helper_start(&helper, network, mounts, &plan->ports, error);
    sandbox->helper = helper.pid;
    sandbox->access = (struct sandbox_access){-1, helper.socket, ready.fds.items[INIT_ROOT],
                                              ready.fds.items[INIT_PROCESS]};
    return started;
}

struct sandbox *sandbox_open(const struct sandbox_plan *plan, struct error *error)
{
    struct sandbox *sandbox = allocate_zeroed(1, sizeof *sandbox, error);
    if (!sandbox)
        return NULL;
    *sandbox =
        (struct sandbox){.ipc = -1, .signals = -1, .access = {-1, -1, -1, -1}, .to_proxy = -1};
    if (!catch_signals(sandbox, error) || !start_init(sandbox, plan, error) ||
        !start_helper(sandbox, plan, error))
        sandbox_close(&sandbox);
    return sandbox;
}

void sandbox_access_close(struct sandbox_access *access)
{
    file_close(&access->parent);
    file_close(&access->helper);
    file_close(&access->root);
    file_close(&access->init);
}

static void reap(pid_t *child, int *status)
{
    if (*child > 0)
        waitpid(*child, status, 0);
    *child = 0;
}

void sandbox_close(struct sandbox **sandbox)
{
    struct sandbox *self = *sandbox;
    if (!self)
        return;
    /* The helper has a copy of the socket, so closing ours would not be enough. */
    shutdown(self->ipc, SHUT_RDWR);
    file_close(&self->ipc);
    reap(&self->child, NULL);
    /* A group that is gone cannot give the terminal back. One that lives is the shell's. */
    pid_t foreground = self->lent_terminal ? tcgetpgrp(STDIN_FILENO) : -1;
    if (foreground > 0 && kill(-foreground, 0) && errno == ESRCH)
        (void)tcsetpgrp(STDIN_FILENO, getpgrp());
    sandbox_access_close(&self->access);
    file_close(&self->to_proxy);
    reap(&self->proxy, NULL);
    reap(&self->helper, NULL);
    file_close(&self->signals);
    free(self);
    *sandbox = NULL;
}

pid_t sandbox_fork(struct sandbox **sandbox, struct sandbox_access *access, struct error *error)
{
    struct sandbox *self = *sandbox;
    int ends[2] = {-1, -1};
    pid_t pid = ipc_open(ends) ? fork() : -1;
    if (pid < 0)
        error_set_errno(error, "cannot start a process");
    self->access.parent = ends[1];
    if (pid) {
        self->proxy = pid;
        self->to_proxy = ends[0];
        sandbox_access_close(&self->access);
        return pid;
    }
    /* Out of the job, so that even a SIGSTOP for all of that misses it. */
    (void)setsid();
    *access = self->access;
    close(ends[0]);
    close(self->ipc);
    close(self->signals);
    free(self);
    *sandbox = NULL;
    return 0;
}

void sandbox_raise_default(int signal)
{
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, signal);
    sigaction(signal, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
    (void)raise(signal);
    pthread_sigmask(SIG_UNBLOCK, &set, NULL);
    pthread_sigmask(SIG_BLOCK, &set, NULL);
}

static bool is_in_foreground(void)
{
    return tcgetpgrp(STDIN_FILENO) == getpgrp();
}

bool sandbox_launch(const struct sandbox_access *access, const struct text_list *arguments,
                    const struct environment *environment, struct error *error)
{
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(INIT_LAUNCH_MAX);
    for (size_t i = 0; i < arguments->count; i++)
        buffer_printf(&text, "%s%c", arguments->items[i], '\0');
    for (size_t i = 0; i < environment->count; i++)
        buffer_printf(&text, "%s=%s%c", environment->items[i].name, environment->items[i].value,
                      '\0');
    if (text.failed)
        return error_set(error, "the command and its environment are too long");
    /* It goes as a file in memory, to be read from its start. */
    SCOPED(file_close) int file = memfd_create("run", MFD_CLOEXEC);
    const struct slice bytes = buffer_view(&text);
    if (file >= 0 && pwrite(file, bytes.data, bytes.length, 0) != (ssize_t)bytes.length)
        file_close(&file);
    const struct sandbox_message message = {SANDBOX_LAUNCH, (int)arguments->count,
                                            .fds = {1, {file}}};
    return sandbox_send(access->parent, &message) ||
           error_set_errno(error, "cannot start the command");
}

bool sandbox_await_end(const struct sandbox_access *access, int *status)
{
    struct sandbox_message message;
    bool is_told = sandbox_receive(access->parent, &message);
    if (is_told)
        *status = message.value;
    struct pollfd init = {access->init, POLLIN, 0};
    if (access->init >= 0)
        (void)TEMP_FAILURE_RETRY(poll(&init, 1, -1));
    return is_told;
}

/*
 * Our process group has no number inside the sandbox, which upsets shells. So where we are a job of
 * our own, the command becomes one. In a pipeline or a script it shares the group and the terminal.
 */
static bool pass_launch(struct sandbox *sandbox, struct sandbox_message *launch,
                        struct error *error)
{
    SCOPED(file_close) int file = launch->fds.items[0];
    sandbox->lent_terminal = getpgrp() == getpid() && is_in_foreground() && isatty(STDOUT_FILENO);
    launch->terminal_is_ours = sandbox->lent_terminal;
    return (file >= 0 && sandbox_send(sandbox->ipc, launch)) ||
           error_set_errno(error, "cannot start the command");
}

static void pass_signals(const struct sandbox *sandbox)
{
    struct signalfd_siginfo info;
    while (read(sandbox->signals, &info, sizeof info) == sizeof info) {
        const struct sandbox_message message = {.kind = SANDBOX_SIGNAL,
                                                .value = (int)info.ssi_signo,
                                                .terminal_is_ours = is_in_foreground()};
        sandbox_send(sandbox->ipc, &message);
    }
}

static void stop_with_command(const struct sandbox *sandbox, int signal)
{
    /* With no shell to wake us, the proxy would stay stopped after the command was continued. */
    if (signal == SIGSTOP && tcgetpgrp(STDIN_FILENO) < 0)
        return;
    /* A shell's `fg` sends a running job no signal, so the terminal may only need passing on. */
    bool wants_terminal = signal == SIGTTIN || signal == SIGTTOU;
    if (!wants_terminal || !sandbox->lent_terminal || !is_in_foreground())
        sandbox_raise_default(signal);
    /* The kernel does not stop an orphaned group, and then the command must go on too. */
    sigset_t pending;
    if (sigpending(&pending) == 0 && !sigismember(&pending, SIGCONT))
        kill(getpid(), SIGCONT);
}

static bool supervise(const struct sandbox *sandbox, int *status, struct error *error)
{
    struct pollfd sources[] = {
        {sandbox->signals, POLLIN, 0}, {sandbox->ipc, POLLIN, 0}, {sandbox->to_proxy, POLLIN, 0}};
    for (;;) {
        if (poll(sources, COUNT_OF(sources), -1) <= 0)
            continue;
        pass_signals(sandbox);
        if (sources[2].revents)
            return error_set(error, "the proxy has ended, and the command with it");
        if (!sources[1].revents)
            continue;
        struct sandbox_message message;
        if (!sandbox_receive(sandbox->ipc, &message))
            return error_set(error, "the sandbox was killed");
        *status = message.value;
        if (!WIFSTOPPED(*status))
            return true;
        stop_with_command(sandbox, WSTOPSIG(*status));
    }
}

/* The search of a large folder can take a while, and Ctrl-C must not wait for it. */
static bool is_interrupted(const struct sandbox *sandbox)
{
    sigset_t set;
    sigemptyset(&set);
    struct sigaction action;
    if (sigaction(SIGINT, NULL, &action) == 0 && action.sa_handler != SIG_IGN)
        sigaddset(&set, SIGINT);
    SCOPED(file_close) int interrupts = signalfd(-1, &set, SFD_CLOEXEC);
    struct pollfd sources[] = {{sandbox->to_proxy, POLLIN, 0}, {interrupts, POLLIN, 0}};
    return TEMP_FAILURE_RETRY(poll(sources, COUNT_OF(sources), -1)) > 0 && !sources[0].revents;
}

bool sandbox_run(struct sandbox *sandbox, int *status, struct error *error)
{
    if (is_interrupted(sandbox)) {
        kill(sandbox->proxy, SIGKILL);
        *status = W_EXITCODE(0, SIGINT);
        return true;
    }
    struct sandbox_message launch;
    if (!sandbox_receive(sandbox->to_proxy, &launch)) {
        reap(&sandbox->proxy, status);
        return true;
    }
    *status = W_EXITCODE(0, SIGKILL);
    bool ended = pass_launch(sandbox, &launch, error) && supervise(sandbox, status, error);
    sandbox_send(sandbox->to_proxy, &(struct sandbox_message){SANDBOX_STATUS, .value = *status});
    return ended;
}
