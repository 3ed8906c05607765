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
#include "proxy/node/health_lock.h"
#include "proxy/node/upgrade.h"

enum {
    /* How often to look at what sends no event: a closed terminal, and a trial that hangs. */
    CHECK_INTERVAL_MS = 2000,
    UPGRADE_SECONDS_MAX = 120,
};

struct supervisor {
    struct node_settings *settings;
    struct child_set *children;
    int signals;
    int parent; /* under `run`, until that says to stop; else -1 */
    bool takes_signals;
    bool has_terminal; /* or had one until a moment ago */
    int64_t terminal_closed_ms;
    /* An upgrade is under way while it has a time. Its trial has passed once that id is 0. */
    int64_t upgrade_due_ms;
    pid_t trial;
    bool shows_health; /* Nobody asks for that of a run or of a trial. */
    struct health_lock health_lock;
};

static void supervisor_release(struct supervisor *supervisor)
{
    child_set_free(&supervisor->children);
    file_close(&supervisor->signals);
    file_close(&supervisor->health_lock.fd);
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

static void cancel_upgrade(struct supervisor *supervisor)
{
    if (supervisor->trial > 0)
        kill(supervisor->trial, SIGKILL);
    supervisor->trial = 0;
    supervisor->upgrade_due_ms = 0;
}

static void give_up_upgrade(struct supervisor *supervisor, const char *reason)
{
    cancel_upgrade(supervisor);
    if (stderr_has_room())
        text_notice("%s; the upgrade is given up, and the running program goes on serving", reason);
}

static void begin_upgrade(struct supervisor *supervisor)
{
    struct error error;
    cancel_upgrade(supervisor);
    supervisor->upgrade_due_ms = clock_steady_ms() + (int64_t)UPGRADE_SECONDS_MAX * 1000;
    supervisor->trial = upgrade_try(&error);
    if (supervisor->trial < 0)
        give_up_upgrade(supervisor, error.text);
}

/* The handover lists no deaths, so it waits until keyd has recorded them all. */
static void advance_upgrade(struct supervisor *supervisor)
{
    struct error error;
    if (!supervisor->trial && !child_set_must_record_deaths(supervisor->children))
        upgrade_execute(supervisor->settings, child_set_handover(supervisor->children), &error);
    else if (clock_steady_ms() >= supervisor->upgrade_due_ms)
        error_set(&error, "the new program did not take over in %d seconds", UPGRADE_SECONDS_MAX);
    else
        return;
    give_up_upgrade(supervisor, error.text);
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

/*
 * A shell passes the hang-up on a moment after the terminal has been closed. A server that outlives
 * that moment, as after `disown`, can be upgraded again.
 */
static void watch_terminal(struct supervisor *supervisor)
{
    if (!supervisor->has_terminal || terminal_is_open())
        return;
    int64_t now_ms = clock_steady_ms();
    if (!supervisor->terminal_closed_ms)
        supervisor->terminal_closed_ms = now_ms;
    supervisor->has_terminal = now_ms - supervisor->terminal_closed_ms < CHECK_INTERVAL_MS;
}

static void take_signal(struct supervisor *supervisor, uint32_t number)
{
    struct child_set *children = supervisor->children;
    /* The same signal tells of a terminal that has just been closed, which ends a server. */
    bool asks_upgrade = number == SIGHUP && (!supervisor->has_terminal || terminal_is_open());
    if (!child_set_is_ending(children) && asks_upgrade)
        begin_upgrade(supervisor);
    else if (!child_set_is_ending(children))
        child_set_drain(children);
    else if (number != SIGHUP)
        child_set_cut(children);
}

static void take_exits(struct supervisor *supervisor)
{
    int status = 0;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
        child_set_note_exit(supervisor->children, pid, status);
        if (pid != supervisor->trial)
            continue;
        supervisor->trial = 0;
        if (status)
            give_up_upgrade(supervisor, "the new program does not start");
    }
}

/* New clients are refused once the worker has closed its copies too. */
static void stop_listening(struct supervisor *supervisor)
{
    cancel_upgrade(supervisor);
    settings_release(supervisor->settings);
}

static void show_health(struct supervisor *supervisor)
{
    if (supervisor->shows_health)
        health_lock_update(&supervisor->health_lock, supervisor->settings->home_path,
                           child_set_health(supervisor->children));
}

static void step(struct supervisor *supervisor)
{
    struct pollfd sources[2 + CHILD_SET_SOURCES_MAX] = {{supervisor->signals, POLLIN, 0},
                                                        {supervisor->parent, POLLRDHUP, 0}};
    int timeout_ms = 0;
    size_t count = 2 + child_set_list_sources(supervisor->children, sources + 2, &timeout_ms);
    if (supervisor->has_terminal || supervisor->upgrade_due_ms)
        timeout_ms = MIN(timeout_ms, CHECK_INTERVAL_MS);
    if (supervisor->shows_health)
        timeout_ms = MIN(timeout_ms, HEALTH_REPORT_INTERVAL_MS);
    show_health(supervisor);
    (void)poll(sources, count, timeout_ms);

    /*
     * The signal is read first, so that no SIGCHLD is lost. It is obeyed after the exits, so that a
     * death that came before an order to stop does not count as a failure to stop.
     */
    struct signalfd_siginfo signal;
    bool is_signalled = read(supervisor->signals, &signal, sizeof signal) == sizeof signal;
    take_exits(supervisor);
    if (is_signalled && signal.ssi_signo != SIGCHLD)
        take_signal(supervisor, signal.ssi_signo);
    if (sources[1].revents) {
        supervisor->parent = -1;
        child_set_cut(supervisor->children);
    }
    watch_terminal(supervisor);
    child_set_advance(supervisor->children);
    if (child_set_is_ending(supervisor->children))
        stop_listening(supervisor);
    if (supervisor->upgrade_due_ms)
        advance_upgrade(supervisor);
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
    struct supervisor supervisor = {settings,
                                    .signals = -1,
                                    .parent = -1,
                                    .takes_signals = true,
                                    .has_terminal = !is_under_nohup() && terminal_is_open(),
                                    .health_lock.fd = -1};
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

    /* In an upgrade, the old worker serves until the new one has started. */
    supervisor.shows_health = upgrade == UPGRADE_NONE;
    bool has_started = await_start(&supervisor);
    supervisor.shows_health = upgrade != UPGRADE_TRIAL;
    show_health(&supervisor);
    bool is_announced = !has_started || upgrade != UPGRADE_NONE || announce(settings, error);
    if (has_started && upgrade == UPGRADE_TAKEOVER && stderr_has_room())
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
    struct supervisor supervisor = {&settings, .signals = -1, .parent = CONTROL_FD,
                                    .health_lock.fd = -1};
    if (!catch_signals(&supervisor, error) ||
        !(supervisor.children = child_set_new(&settings, SETTINGS_FD, NULL, error)))
        return false;
    if (await_start(&supervisor))
        control_send(CONTROL_FD, CONTROL_READY, NULL, NULL);
    bool has_ended_well = await_end(&supervisor, error);
    control_send(CONTROL_FD, CONTROL_RECEIPT, child_set_receipt(supervisor.children), NULL);
    return has_ended_well;
}
