#include "proxy/node/supervisor.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "proxy/base/clock.h"
#include "proxy/base/file.h"
#include "proxy/base/text.h"
#include "proxy/node/upgrade.h"

#define NOT_UPGRADED "the upgrade is given up, and the running program goes on serving"

enum {
    /* How often to look at what sends no event: a closed terminal, and a trial that hangs. */
    CHECK_INTERVAL_MS = 2000,
    TRIAL_SECONDS_MAX = 120,
};

struct supervisor {
    struct node_settings *settings;
    struct child_set *children;
    int signals;
    int parent; /* under `run`, until that says to stop; else -1 */
    bool takes_signals;
    bool has_terminal; /* as it was a moment ago */
    pid_t trial;       /* of an upgrade; 0 if none runs */
    int64_t trial_due_ms;
};

static void supervisor_release(struct supervisor *supervisor)
{
    child_set_free(&supervisor->children);
    file_close(&supervisor->signals);
}

static bool catch_signals(struct supervisor *supervisor, struct error *error)
{
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGCHLD);
    if (supervisor->takes_signals) {
        sigaddset(&set, SIGTERM);
        sigaddset(&set, SIGINT);
        sigaddset(&set, SIGHUP);
    }
    /* Were SIGCHLD ignored, no status could be waited for. */
    if (signal(SIGPIPE, SIG_IGN) != SIG_ERR && sigprocmask(SIG_BLOCK, &set, NULL) == 0 &&
        signal(SIGCHLD, SIG_DFL) != SIG_ERR)
        supervisor->signals = signalfd(-1, &set, SFD_NONBLOCK | SFD_CLOEXEC);
    return (supervisor->signals >= 0 || error_set_errno(error, "cannot catch signals")) &&
           (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 ||
            error_set_errno(error, "cannot give up privileges"));
}

/* Upgrades. */

static void cancel_trial(struct supervisor *supervisor)
{
    if (supervisor->trial > 0)
        kill(supervisor->trial, SIGKILL);
    supervisor->trial = 0;
}

static void begin_upgrade(struct supervisor *supervisor)
{
    struct error error;
    cancel_trial(supervisor);
    supervisor->trial_due_ms = clock_steady_ms() + (int64_t)TRIAL_SECONDS_MAX * 1000;
    supervisor->trial = upgrade_try(&error);
    if (supervisor->trial < 0)
        text_notice("%s; " NOT_UPGRADED, error.text);
}

static void cancel_overdue_trial(struct supervisor *supervisor)
{
    if (supervisor->trial <= 0 || clock_steady_ms() < supervisor->trial_due_ms)
        return;
    cancel_trial(supervisor);
    text_notice("the new program did not start within %d seconds; " NOT_UPGRADED,
                TRIAL_SECONDS_MAX);
}

static void finish_upgrade(struct supervisor *supervisor, int trial_status)
{
    struct error error;
    supervisor->trial = 0;
    if (trial_status)
        error_set(&error, "the new program does not start");
    else
        upgrade_execute(supervisor->settings, child_set_handover(supervisor->children), &error);
    text_notice("%s; " NOT_UPGRADED, error.text);
}

/* The loop. */

static bool terminal_is_open(void)
{
    SCOPED(file_close) int terminal = open("/dev/tty", O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    return terminal >= 0;
}

static bool is_under_nohup(void)
{
    struct sigaction action;
    return sigaction(SIGHUP, NULL, &action) == 0 && action.sa_handler == SIG_IGN;
}

static void take_signals(struct supervisor *supervisor)
{
    struct child_set *children = supervisor->children;
    struct signalfd_siginfo signal;
    while (read(supervisor->signals, &signal, sizeof signal) == sizeof signal) {
        if (signal.ssi_signo == SIGCHLD)
            continue;
        /* The same signal tells of a terminal that has just been closed, which ends a server. */
        bool asks_upgrade =
            signal.ssi_signo == SIGHUP && (!supervisor->has_terminal || terminal_is_open());
        if (!child_set_is_ending(children) && asks_upgrade)
            begin_upgrade(supervisor);
        else if (!child_set_is_ending(children))
            child_set_drain(children);
        else if (signal.ssi_signo != SIGHUP)
            child_set_cut(children);
    }
}

/* New clients are refused once the worker has closed its copies too. */
static void stop_listening(struct supervisor *supervisor)
{
    cancel_trial(supervisor);
    settings_release(supervisor->settings);
}

static void step(struct supervisor *supervisor)
{
    struct pollfd sources[2 + CHILD_SET_SOURCES_MAX] = {{supervisor->signals, POLLIN, 0},
                                                        {supervisor->parent, POLLRDHUP, 0}};
    int timeout_ms = 0;
    size_t count = 2 + child_set_list_sources(supervisor->children, sources + 2, &timeout_ms);
    if (supervisor->has_terminal || supervisor->trial > 0)
        timeout_ms = MIN(timeout_ms, CHECK_INTERVAL_MS);
    (void)poll(sources, count, timeout_ms);
    if (sources[1].revents) {
        supervisor->parent = -1;
        child_set_cut(supervisor->children);
    }
    take_signals(supervisor);
    /* One that has outlived its terminal, as after `disown`, can still be upgraded. */
    supervisor->has_terminal = supervisor->has_terminal && terminal_is_open();
    int status = 0;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
        if (pid == supervisor->trial && !child_set_is_ending(supervisor->children))
            finish_upgrade(supervisor, status);
        else if (pid == supervisor->trial)
            supervisor->trial = 0;
        child_set_note_exit(supervisor->children, pid, status);
    }
    cancel_overdue_trial(supervisor);
    if (child_set_is_ending(supervisor->children))
        stop_listening(supervisor);
    child_set_advance(supervisor->children);
}

/* False if it never gets that far. */
static bool await_start(struct supervisor *supervisor)
{
    child_set_advance(supervisor->children);
    while (!child_set_has_started(supervisor->children) &&
           !child_set_is_ending(supervisor->children))
        step(supervisor);
    return !child_set_is_ending(supervisor->children);
}

static bool await_end(struct supervisor *supervisor, struct error *error)
{
    for (child_set_advance(supervisor->children); !child_set_has_ended(supervisor->children);)
        step(supervisor);
    const char *failure = child_set_failure(supervisor->children);
    return !failure || error_set(error, "%s", failure);
}

bool supervise(struct node_settings *settings, supervisor_announcer *announce, struct error *error)
{
    SCOPED(supervisor_release)
    struct supervisor supervisor = {settings, .signals = -1, .parent = -1, .takes_signals = true,
                                    .has_terminal = !is_under_nohup() && terminal_is_open()};
    enum upgrade_step upgrade = UPGRADE_NONE;
    struct handover handover = {0};
    if (!catch_signals(&supervisor, error) || !upgrade_read(&upgrade, settings, &handover, error) ||
        !settings_bind(settings, error))
        return false;
    int file = settings_write(settings, error);
    if (file >= 0)
        supervisor.children =
            child_set_new(settings, file, upgrade == UPGRADE_TAKEOVER ? &handover : NULL, error);
    if (!supervisor.children)
        return false;

    bool has_started = await_start(&supervisor);
    bool is_announced = !has_started || upgrade != UPGRADE_NONE || announce(settings, error);
    if (has_started && upgrade == UPGRADE_TAKEOVER)
        text_notice("upgraded: new requests go to the new program, while running ones end");
    if (!is_announced || upgrade == UPGRADE_TRIAL)
        child_set_cut(supervisor.children);
    return await_end(&supervisor, error) && is_announced &&
           (has_started || upgrade != UPGRADE_TRIAL || error_set(error, "the trial was stopped"));
}

bool supervise_for_parent(const char *kinds, struct error *error)
{
    SCOPED(settings_release) struct node_settings settings = {0};
    for (struct server_options *server = &settings.server;
         kinds && *kinds && server->listener_count < SERVER_PLANS_MAX; kinds++)
        server->listeners[server->listener_count++].kind = (enum listener_kind)(*kinds - '0');
    settings_take_sockets(&settings, SETTINGS_FD + 1);
    SCOPED(supervisor_release)
    struct supervisor supervisor = {&settings, .signals = -1, .parent = CONTROL_FD};
    if (!catch_signals(&supervisor, error) ||
        !(supervisor.children = child_set_new(&settings, SETTINGS_FD, NULL, error)))
        return false;
    if (await_start(&supervisor))
        control_send(CONTROL_FD, CONTROL_READY, NULL, NULL);
    bool has_ended_well = await_end(&supervisor, error);
    control_send(CONTROL_FD, CONTROL_RECEIPT, child_set_receipt(supervisor.children), NULL);
    return has_ended_well;
}
