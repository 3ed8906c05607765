#include "proxy/sandbox/sandbox.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "proxy/sandbox/intercom.h"
#include "proxy/sandbox/keeper.h"
#include "proxy/store/file.h"

#define WITHOUT_ISOLATION "--no-isolate runs the command with no fence"
#define RESOLVER_SETTINGS "nameserver 127.0.0.1\nsearch .\n"

/* The words below name these descriptors. */
enum {
    RESOLVER_FD = KEEPER_PROGRAM_FD + 1,
    FIRST_FREE_FD,
};
_Static_assert(KEEPER_PROGRAM_FD == 4 && RESOLVER_FD == 5, "as in the arguments");
#define PROGRAM_PATH "/proc/self/fd/4"
#define RESOLVER_FD_WORD "5"

struct sandbox {
    pid_t child; /* bubblewrap, or else the keeper */
    int intercom;
    int signals;
    struct doorman doorman;
    bool lent_terminal;
};

/* A file in memory, to be read from its start. */
static int file_of(struct slice content)
{
    int fd = memfd_create("run", MFD_CLOEXEC);
    if (fd >= 0 && pwrite(fd, content.data, content.length, 0) != (ssize_t)content.length)
        file_close(&fd);
    return fd;
}

static bool add_words(struct text_list *words, const char *const *more, struct error *error)
{
    for (; *more; more++) {
        if (!text_list_append(words, *more))
            return error_set(error, "out of memory");
    }
    return true;
}

#define WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})

/* Through a descriptor for a folder, all that is hidden could be reached. */
static bool check_streams(struct error *error)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
        struct stat status;
        if (fstat(fd, &status) == 0 && S_ISDIR(status.st_mode))
            return error_set(error, "a standard stream is a folder, which would lead outside");
    }
    return true;
}

static bool add_bubblewrap(struct text_list *words, const struct veil *veil, struct error *error)
{
    char folder[PATH_MAX];
    if (!getcwd(folder, sizeof folder))
        return error_set_errno(error, "cannot find the current folder");
    if (veil_hides(veil, folder))
        return error_set(error, "the current folder, %s, would be hidden; see --show", folder);
    char resolver[PATH_MAX];
    return check_streams(error) &&
           add_words(words,
                     WORDS("bwrap", "--unshare-user", "--unshare-net", "--unshare-pid",
                           "--unshare-ipc", "--cap-drop", "ALL", "--die-with-parent", "--as-pid-1",
                           "--chdir", folder),
                     error) &&
           veil_append_mounts(veil, words, error) &&
           (!realpath("/etc/resolv.conf", resolver) ||
            add_words(words, WORDS("--ro-bind-data", RESOLVER_FD_WORD, resolver), error));
}

/* Each goes by way of a high number, since its place may be another's now. Returns an errno. */
static int hand_down(posix_spawn_file_actions_t *actions, const int *fds, int count)
{
    int spare = FIRST_FREE_FD;
    for (int i = 0; i < count; i++)
        spare = fds[i] >= spare ? fds[i] + 1 : spare;
    int result = 0;
    for (int i = 0; !result && i < count; i++)
        result = posix_spawn_file_actions_adddup2(actions, fds[i], spare + i);
    for (int i = 0; !result && i < count; i++)
        result = posix_spawn_file_actions_adddup2(actions, spare + i, KEEPER_INTERCOM_FD + i);
    return result ? result : posix_spawn_file_actions_addclosefrom_np(actions, FIRST_FREE_FD);
}

/* The child has no environment, and no descriptors but the keeper's. Returns an errno. */
static int spawn(pid_t *child, const struct text_list *words, int intercom)
{
    SCOPED(file_close) int program = open("/proc/self/exe", O_PATH | O_CLOEXEC);
    SCOPED(file_close) int resolver = file_of(SLICE(RESOLVER_SETTINGS));
    char **arguments = (char **)calloc(words->count + 1, sizeof *arguments);
    posix_spawn_file_actions_t actions;
    int result = program < 0 || resolver < 0 ? errno : 0;
    if (!arguments || result || posix_spawn_file_actions_init(&actions)) {
        free((void *)arguments);
        return result ? result : ENOMEM;
    }
    memcpy((void *)arguments, (const void *)words->items, words->count * sizeof *arguments);
    const int fds[] = {intercom, program, resolver};
    result = hand_down(&actions, fds, COUNT_OF(fds));
    if (!result)
        result = posix_spawnp(child, words->items[0], &actions, NULL, arguments, (char *[]){NULL});
    posix_spawn_file_actions_destroy(&actions);
    free((void *)arguments);
    return result;
}

static bool start_keeper(struct sandbox *sandbox, const struct sandbox_plan *plan,
                         struct error *error)
{
    SCOPED(text_list_clear) struct text_list words = {0};
    const char *mode = plan->isolated ? KEEPER_ISOLATED : KEEPER_OPEN;
    if ((plan->isolated && !add_bubblewrap(&words, &plan->veil, error)) ||
        !add_words(&words, WORDS(PROGRAM_PATH, KEEPER_WORD, mode), error))
        return false;
    int ends[2];
    if (!intercom_open(ends))
        return error_set_errno(error, "cannot make a socket");
    sandbox->intercom = ends[0];
    (void)signal(SIGCHLD, SIG_DFL); /* were it ignored, no status could be waited for */
    int result = spawn(&sandbox->child, &words, ends[1]);
    close(ends[1]);
    if (result == ENOENT && plan->isolated)
        return error_set(error, "cannot isolate the command: bwrap is not on the PATH. Install "
                                "the package bubblewrap; " WITHOUT_ISOLATION);
    errno = result;
    return !result || error_set_errno(error, "cannot start %s", words.items[0]);
}

/* Children inherit the mask, so that Ctrl-C does not end bubblewrap under the command's feet. */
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

static bool open_doors(struct sandbox *sandbox, const struct sandbox_plan *plan,
                       int doors[static DOOR_COUNT], struct error *error)
{
    struct intercom_message ready;
    if (!intercom_receive(sandbox->intercom, &ready) || ready.fd_count != plan->isolated)
        return error_set(error, "cannot isolate the command, for the reason above. It needs user "
                                "namespaces, which a container or a system setting may "
                                "forbid; " WITHOUT_ISOLATION);
    if (!plan->isolated)
        return true;
    SCOPED(file_close) int network = ready.fds[0];
    return doors_open(network, &plan->ports, doors, &sandbox->doorman, error);
}

struct sandbox *sandbox_open(const struct sandbox_plan *plan, int doors[static DOOR_COUNT],
                             struct error *error)
{
    struct sandbox *sandbox = malloc(sizeof *sandbox);
    if (!sandbox) {
        error_set(error, "out of memory");
        return NULL;
    }
    *sandbox = (struct sandbox){.intercom = -1, .signals = -1, .doorman = DOORMAN_NONE};
    if (!catch_signals(sandbox, error) || !start_keeper(sandbox, plan, error) ||
        !open_doors(sandbox, plan, doors, error))
        sandbox_close(&sandbox);
    return sandbox;
}

void sandbox_close(struct sandbox **sandbox)
{
    struct sandbox *self = *sandbox;
    if (!self)
        return;
    doorman_dismiss(&self->doorman);
    file_close(&self->intercom);
    if (self->child > 0)
        waitpid(self->child, NULL, 0);
    /* A group that is gone cannot give the terminal back. One that lives is the shell's. */
    pid_t foreground = self->lent_terminal ? tcgetpgrp(STDIN_FILENO) : -1;
    if (foreground > 0 && kill(-foreground, 0) && errno == ESRCH)
        (void)tcsetpgrp(STDIN_FILENO, getpgrp());
    file_close(&self->signals);
    free(self);
    *sandbox = NULL;
}

void sandbox_suffer(int signal)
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

/*
 * Our process group has no number inside the sandbox, which upsets shells. So where we are a job of
 * our own, the command becomes one. In a pipeline or a script it shares the group and the terminal.
 */
static bool launch(struct sandbox *sandbox, const struct text_list *arguments,
                   const struct environment *environment, struct error *error)
{
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(KEEPER_LAUNCH_MAX);
    for (size_t i = 0; i < arguments->count; i++)
        buffer_printf(&text, "%s%c", arguments->items[i], '\0');
    for (size_t i = 0; i < environment->count; i++)
        buffer_printf(&text, "%s=%s%c", environment->items[i].name, environment->items[i].value,
                      '\0');
    if (text.failed)
        return error_set(error, "the command and its environment are too long");
    SCOPED(file_close) int file = file_of(buffer_view(&text));
    sandbox->lent_terminal = getpgrp() == getpid() && is_in_foreground() && isatty(STDOUT_FILENO);
    const struct intercom_message message = {
        .kind = INTERCOM_LAUNCH,
        .value = (int)arguments->count,
        .terminal_is_ours = sandbox->lent_terminal,
        .fd_count = 1,
        .fds = {file},
    };
    return intercom_send(sandbox->intercom, &message) ||
           error_set_errno(error, "cannot start the command");
}

static void pass_signals(const struct sandbox *sandbox)
{
    struct signalfd_siginfo info;
    while (read(sandbox->signals, &info, sizeof info) == sizeof info) {
        const struct intercom_message message = {.kind = INTERCOM_SIGNAL,
                                                 .value = (int)info.ssi_signo,
                                                 .terminal_is_ours = is_in_foreground()};
        intercom_send(sandbox->intercom, &message);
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
        sandbox_suffer(signal);
    /* The kernel does not stop an orphaned group, and then the command must go on too. */
    sigset_t pending;
    if (sigpending(&pending) == 0 && !sigismember(&pending, SIGCONT))
        kill(getpid(), SIGCONT);
}

bool sandbox_run(struct sandbox *sandbox, const struct text_list *arguments,
                 const struct environment *environment, int *status, struct error *error)
{
    if (!launch(sandbox, arguments, environment, error))
        return false;
    struct pollfd sources[] = {{sandbox->signals, POLLIN, 0}, {sandbox->intercom, POLLIN, 0}};
    for (;;) {
        if (poll(sources, COUNT_OF(sources), -1) <= 0)
            continue;
        pass_signals(sandbox);
        if (!sources[1].revents)
            continue;
        struct intercom_message message;
        if (!intercom_receive(sandbox->intercom, &message))
            return error_set(error, "the sandbox was killed");
        *status = message.value;
        if (!WIFSTOPPED(*status))
            return true;
        stop_with_command(sandbox, WSTOPSIG(*status));
    }
}
