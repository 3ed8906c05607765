#include "proxy/node/child_set.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "proxy/audit/metrics.h"
#include "proxy/base/clock.h"
#include "proxy/base/file.h"
#include "proxy/base/text.h"

enum {
    /*
     * A death is early if the child never got ready, or died within SETTLED_MS of that while no
     * request was served. Each in a row adds a pause, which stays well under a second.
     */
    EARLY_DEATHS_MAX = 10,
    SETTLED_MS = 1000,
    PAUSE_STEP_MS = 50,
    /* For closing the log, beyond the time that exchanges get. */
    EXIT_GRACE_MS = 30 * 1000,
    UNRECORDED_MAX = 256,
    RELAY_SIZE = PIPE_BUF / 4, /* An escape has four bytes. */
};

struct child_set {
    const struct node_settings *settings;
    int settings_file, metrics_file;
    struct metrics *metrics;
    int lookups[2];

    struct handover all; /* only its newest generation is restarted */
    unsigned early_deaths[ROLE_COUNT];
    int64_t start_at_ms[ROLE_COUNT];
    bool has_started, is_upgrade;
    struct subprocess_set subprocesses;
    /* The console's socket outlasts any keyd, and so must the lease that keeps agents from it. */
    struct ipc_fds place_lock;

    /* Each stays until keyd has recorded it, since keyd may be the next to die. */
    struct text_list deaths;
    size_t deaths_sent;
    struct buffer receipt;
    bool receipt_is_partial;
    struct error failure;
};

/* Ending. */

static void tell(const struct generation *generation, enum role role, enum control_kind kind)
{
    if (generation->of[role].pid)
        control_send(generation->of[role].control, kind, NULL, NULL);
}

static void stop_child(const struct generation *generation, enum role role)
{
    if (generation->of[role].pid)
        shutdown(generation->of[role].control, SHUT_WR);
}

static void kill_child(const struct generation *generation, enum role role)
{
    if (generation->of[role].pid)
        kill(generation->of[role].pid, SIGKILL);
}

static void end_within(struct generation *generation, int64_t limit_ms)
{
    int64_t kill_at_ms = clock_steady_ms() + limit_ms + EXIT_GRACE_MS;
    if (!generation->kill_at_ms || kill_at_ms < generation->kill_at_ms)
        generation->kill_at_ms = kill_at_ms;
}

void child_set_drain(struct child_set *set)
{
    subprocess_set_stop(&set->subprocesses);
    for (size_t i = 0; i < set->all.count; i++) {
        tell(&set->all.generations[i], ROLE_WORKER, CONTROL_DRAIN);
        end_within(&set->all.generations[i], set->settings->drain_ms);
    }
}

void child_set_cut(struct child_set *set)
{
    subprocess_set_stop(&set->subprocesses);
    for (size_t i = 0; i < set->all.count; i++) {
        stop_child(&set->all.generations[i], ROLE_WORKER);
        end_within(&set->all.generations[i], 0);
    }
}

static void retire_earlier(struct child_set *set)
{
    for (size_t i = 1; i < set->all.count; i++) {
        tell(&set->all.generations[i], ROLE_KEYD, CONTROL_RETIRE);
        tell(&set->all.generations[i], ROLE_WORKER, CONTROL_RETIRE);
        stop_child(&set->all.generations[i], ROLE_CONSOLE);
        end_within(&set->all.generations[i], set->settings->upgrade_drain_ms);
    }
}

static void fail(struct child_set *set, const char *text)
{
    if (!set->failure.text[0])
        error_set(&set->failure, "%s", text);
    child_set_drain(set);
}

static bool has_children(const struct generation *generation)
{
    bool has_any = false;
    for (enum role role = 0; role < ROLE_COUNT; role++)
        has_any |= generation->of[role].pid != 0;
    return has_any;
}

/* The others serve the worker, and so outlast it. */
static void stop_what_is_done(const struct child_set *set, const struct generation *generation)
{
    bool is_overdue = generation->kill_at_ms && clock_steady_ms() >= generation->kill_at_ms;
    bool is_needed = generation == set->all.generations &&
                     (!generation->kill_at_ms || child_set_must_record_deaths(set));
    bool is_done = !generation->of[ROLE_WORKER].pid && !is_needed;
    for (enum role role = 0; role < ROLE_COUNT; role++) {
        if (is_overdue)
            kill_child(generation, role);
        else if (is_done)
            stop_child(generation, role);
    }
    if (is_overdue && generation == set->all.generations)
        subprocess_set_kill(&set->subprocesses);
}

/* Listening. */

/* A confined child never holds the real stderr, which may be a terminal that it could read. */
static void relay_messages(const struct child_set *set)
{
    char bytes[RELAY_SIZE];
    ssize_t length = read(set->all.messages[0], bytes, sizeof bytes);
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(4 * sizeof bytes);
    text_append_printable_lines(&text, (struct slice){bytes, (size_t)MAX(length, 0)});
    (void)!file_write(STDERR_FILENO, buffer_view(&text));
}

static void kill_rejected(struct generation *generation, const char *text)
{
    struct slice reason = slice_of(text);
    struct slice name = slice_cut(&reason, ' ');
    enum role role =
        slice_equal(name, slice_of(role_name(ROLE_WORKER))) ? ROLE_WORKER : ROLE_CONSOLE;
    error_set(&generation->states[role].problem, "%.*s", SLICE_ARGS(reason));
    kill_child(generation, role);
}

/* An earlier keyd is of another version than the program that would be executed. */
static void start_subprocess(struct child_set *set, const struct generation *generation,
                             const struct control_message *request)
{
    if (generation != set->all.generations)
        subprocess_refuse(request, "the server is being upgraded");
    else if (generation->kill_at_ms)
        subprocess_refuse(request, "the server is stopping");
    else
        subprocess_set_start(&set->subprocesses, request, set->all.messages[1]);
}

static void take_message(struct child_set *set, struct generation *generation, enum role role,
                         struct control_message *message)
{
    struct child_state *state = &generation->states[role];
    if (message->kind == CONTROL_READY && !state->is_ready) {
        state->is_ready = true;
        state->ready_ms = clock_steady_ms();
        state->served_before = metrics_count_allowed(set->metrics);
        if (role == ROLE_KEYD && generation == set->all.generations && !set->place_lock.count) {
            set->place_lock = message->fds;
            message->fds.count = 0;
        }
    } else if (message->kind == CONTROL_FAILED && !state->problem.text[0]) {
        error_set(&state->problem, "%s", message->text);
    } else if (message->kind == CONTROL_REJECTED && role == ROLE_KEYD) {
        kill_rejected(generation, message->text);
    } else if (message->kind == CONTROL_SUBPROCESS && role == ROLE_KEYD) {
        start_subprocess(set, generation, message);
    } else if (message->kind == CONTROL_RECORDED && role == ROLE_KEYD &&
               generation == set->all.generations && set->deaths_sent) {
        text_list_remove(&set->deaths, set->deaths.items[0]);
        set->deaths_sent--;
    } else if (message->kind == CONTROL_RECEIPT && role == ROLE_WORKER) {
        buffer_clear(&set->receipt);
        buffer_append_text(&set->receipt, message->text);
    }
}

/* Takes one message, if one has come. A child that hangs up is exiting, or else is made to. */
static bool listen_to(struct child_set *set, struct generation *generation, enum role role)
{
    struct child *child = &generation->of[role];
    struct pollfd source = {child->control, POLLIN, 0};
    if (poll(&source, 1, 0) <= 0)
        return false;
    struct control_message message;
    if (!control_receive(child->control, &message)) {
        kill_child(generation, role);
        file_close(&child->control);
        return false;
    }
    take_message(set, generation, role, &message);
    ipc_fds_close(&message.fds);
    return true;
}

/* Deaths. */

static void describe_exit(int status, const struct child_state *state, struct error *cause)
{
    if (WIFSIGNALED(status))
        error_set(cause, "killed by signal %d", WTERMSIG(status));
    else
        error_set(cause, "exit status %d", WEXITSTATUS(status));
    if (state->problem.text[0]) {
        const struct error how = *cause;
        error_set(cause, "%s: %s", how.text, state->problem.text);
    }
}

static void note_death(struct child_set *set, enum role role, const char *cause)
{
    struct error text;
    error_set(&text, "%s %s", role_name(role), cause);
    if (stderr_has_room())
        text_notice("the process %s died (%s)", role_name(role), cause);
    if (set->deaths.count < UNRECORDED_MAX)
        (void)!text_list_append(&set->deaths, text.text);
}

static void plan_restart(struct child_set *set, enum role role, const struct child_state *state,
                         const char *cause)
{
    int64_t now_ms = clock_steady_ms();
    bool was_working =
        state->is_ready && (now_ms - state->ready_ms >= SETTLED_MS ||
                            metrics_count_allowed(set->metrics) != state->served_before);
    unsigned *early = &set->early_deaths[role];
    *early = was_working ? 0 : *early + 1;
    set->start_at_ms[role] = now_ms + (int64_t)*early * PAUSE_STEP_MS;
    struct error text;
    error_set(&text,
              "the process %s keeps dying, so the proxy stops: %d times in a row, last with %s",
              role_name(role), EARLY_DEATHS_MAX, cause);
    if (*early >= EARLY_DEATHS_MAX)
        fail(set, text.text);
}

/* When the proxy cannot start at all, the child's own words are the whole story. */
static void take_death(struct child_set *set, const struct generation *generation, enum role role,
                       int status)
{
    const struct child_state *state = &generation->states[role];
    bool is_serving = generation == set->all.generations && !generation->kill_at_ms;
    struct error cause;
    describe_exit(status, state, &cause);
    bool has_crashed = WIFSIGNALED(status) && WTERMSIG(status) != SIGKILL;
    if ((state->follows_keyd && !has_crashed) || (!is_serving && !status))
        return;
    bool is_first_start = !set->has_started && !set->is_upgrade;
    if (is_first_start && state->problem.text[0]) {
        fail(set, state->problem.text);
        return;
    }
    note_death(set, role, cause.text);
    if (is_serving)
        plan_restart(set, role, state, cause.text);
    else if (generation == set->all.generations)
        fail(set, "the proxy did not stop in good order");
}

static void kill_clients_of_keyd(struct generation *generation)
{
    static const enum role clients[] = {ROLE_WORKER, ROLE_CONSOLE};
    for (size_t i = 0; i < COUNT_OF(clients); i++) {
        generation->states[clients[i]].follows_keyd = true;
        kill_child(generation, clients[i]);
    }
}

/* It has been waited for, so its id may be another process's by now. */
static void take_exit(struct child_set *set, struct generation *generation, enum role role,
                      int status)
{
    struct child *child = &generation->of[role];
    child->pid = 0;
    while (listen_to(set, generation, role))
        continue;
    file_close(&child->control);
    /* keyd may be the cause: it may have rejected this child, or have died a moment before. */
    while (listen_to(set, generation, ROLE_KEYD))
        continue;
    /* In a generation that is ending, keyd is meant to go. Only its own failure then matters. */
    bool is_orderly = generation->kill_at_ms && (role != ROLE_KEYD || !status);
    if (generation->of[ROLE_KEYD].control < 0 && !is_orderly)
        kill_clients_of_keyd(generation);

    set->receipt_is_partial |= role == ROLE_WORKER && status;
    if (role == ROLE_KEYD && generation == set->all.generations)
        set->deaths_sent = 0;
    take_death(set, generation, role, status);
}

void child_set_note_exit(struct child_set *set, pid_t pid, int status)
{
    subprocess_set_note_exit(&set->subprocesses, pid);
    for (size_t i = 0; i < set->all.count; i++) {
        for (enum role role = 0; role < ROLE_COUNT; role++) {
            if (set->all.generations[i].of[role].pid == pid)
                take_exit(set, &set->all.generations[i], role, status);
        }
    }
}

/* Starting. */

/* The child's ends of new channels. keyd is sent the others. */
static bool open_channels(const struct child_set *set, enum control_kind client,
                          struct ipc_fds *own, struct error *error)
{
    SCOPED(ipc_fds_close) struct ipc_fds keyds = {0};
    for (int ends[2]; keyds.count < IPC_CHANNELS;) {
        if (!ipc_open(ends))
            return error_set_errno(error, "cannot make a socket");
        own->items[own->count++] = ends[0];
        keyds.items[keyds.count++] = ends[1];
    }
    /* If keyd has just died, the child finds its channels closed, and is started again. */
    control_send(set->all.generations[0].of[ROLE_KEYD].control, client, NULL, &keyds);
    return true;
}

static bool start_child(struct child_set *set, enum role role, struct error *error)
{
    const struct node_settings *settings = set->settings;
    if (role == ROLE_CONSOLE && !listener_plan_listen(&settings->console, error))
        return error_prefix(error, "--console");
    int fds[CHILD_FDS_MAX];
    size_t count = 0;
    if (role == ROLE_KEYD || role == ROLE_WORKER)
        fds[count++] = set->settings_file;
    if (role != ROLE_RESOLVER)
        fds[count++] = set->metrics_file;
    if (role != ROLE_KEYD)
        fds[count++] = role == ROLE_CONSOLE ? settings->console.stream_fd
                                            : set->lookups[role == ROLE_RESOLVER];
    SCOPED(ipc_fds_close) struct ipc_fds channels = {0};
    if ((role == ROLE_WORKER && !open_channels(set, CONTROL_WORKER, &channels, error)) ||
        (role == ROLE_CONSOLE && !open_channels(set, CONTROL_CONSOLE, &channels, error)))
        return false;
    for (size_t i = 0; i < channels.count; i++)
        fds[count++] = channels.items[i];
    if (role == ROLE_WORKER)
        count += settings_list_sockets(settings, fds + count);
    bool gets_certificate = role == ROLE_CONSOLE && settings->has_console_certificate;
    if (gets_certificate)
        fds[count++] = settings->console_certificate;
    return child_start(&set->all.generations[0].of[role], role,
                       gets_certificate ? "certificate" : NULL,
                       role == ROLE_KEYD ? STDERR_FILENO : set->all.messages[1], fds, count, error);
}

static bool is_wanted(const struct child_set *set, enum role role)
{
    return role != ROLE_CONSOLE || set->settings->has_console;
}

/*
 * The console does not listen before keyd has made its place known to all servers on the home. In
 * an upgrade it waits for the worker too, or it would say "starting" while the old one serves.
 */
static bool console_may_start(const struct child_set *set)
{
    const struct child_state *states = set->all.generations[0].states;
    return states[ROLE_KEYD].is_ready &&
           (set->has_started || !set->is_upgrade || states[ROLE_WORKER].is_ready);
}

static bool awaits_start(const struct child_set *set, enum role role)
{
    const struct generation *newest = set->all.generations;
    bool needs_keyd = role == ROLE_WORKER || role == ROLE_CONSOLE;
    bool may_start =
        !newest->kill_at_ms || (role == ROLE_KEYD && child_set_must_record_deaths(set));
    return may_start && is_wanted(set, role) && !newest->of[role].pid &&
           (!needs_keyd || newest->of[ROLE_KEYD].control >= 0) &&
           (role != ROLE_CONSOLE || console_may_start(set));
}

static void start_what_is_due(struct child_set *set)
{
    struct generation *newest = set->all.generations;
    bool all_are_ready = true;
    for (enum role role = 0; role < ROLE_COUNT; role++) {
        struct child_state *state = &newest->states[role];
        if (awaits_start(set, role) && clock_steady_ms() >= set->start_at_ms[role]) {
            *state = (struct child_state){0};
            if (!start_child(set, role, &state->problem))
                take_death(set, newest, role, W_EXITCODE(EXIT_FAILURE, 0));
        }
        all_are_ready &= !is_wanted(set, role) || (newest->of[role].pid && state->is_ready);
    }
    if (set->has_started || !all_are_ready)
        return;
    set->has_started = true;
    retire_earlier(set);
}

static enum health own_health(const struct child_set *set)
{
    const struct generation *newest = set->all.generations;
    if (newest->kill_at_ms)
        return HEALTH_STOPPING;
    const struct child_state *worker = &newest->states[ROLE_WORKER];
    return newest->of[ROLE_WORKER].pid && worker->is_ready && !worker->follows_keyd
               ? HEALTH_OK
               : HEALTH_STARTING;
}

void child_set_advance(struct child_set *set)
{
    if (stderr_has_room())
        relay_messages(set);
    subprocess_set_advance(&set->subprocesses);
    for (size_t i = 0; i < set->all.count; i++) {
        for (enum role role = 0; role < ROLE_COUNT; role++)
            (void)listen_to(set, &set->all.generations[i], role);
    }
    set->metrics->health.of_supervisor = own_health(set);
    start_what_is_due(set);

    const struct generation *newest = set->all.generations;
    while (newest->states[ROLE_KEYD].is_ready && set->deaths_sent < set->deaths.count &&
           control_send(newest->of[ROLE_KEYD].control, CONTROL_DEATH,
                        set->deaths.items[set->deaths_sent], NULL))
        set->deaths_sent++;

    size_t kept = 0;
    for (size_t i = 0; i < set->all.count; i++) {
        stop_what_is_done(set, &set->all.generations[i]);
        if (i == 0 || has_children(&set->all.generations[i]))
            set->all.generations[kept++] = set->all.generations[i];
    }
    set->all.count = kept;
}

size_t child_set_list_sources(const struct child_set *set,
                              struct pollfd sources[static CHILD_SET_SOURCES_MAX], int *timeout_ms)
{
    size_t count = 0;
    int64_t now_ms = clock_steady_ms();
    int64_t wake_ms = INT64_MAX;
    sources[count++] = stderr_has_room() ? (struct pollfd){set->all.messages[0], POLLIN, 0}
                                         : (struct pollfd){STDERR_FILENO, POLLOUT, 0};
    for (size_t i = 0; i < set->all.count; i++) {
        const struct generation *generation = &set->all.generations[i];
        for (enum role role = 0; role < ROLE_COUNT; role++)
            sources[count++] = (struct pollfd){generation->of[role].control, POLLIN, 0};
        if (generation->kill_at_ms > now_ms)
            wake_ms = MIN(wake_ms, generation->kill_at_ms);
    }
    for (enum role role = 0; role < ROLE_COUNT; role++) {
        if (awaits_start(set, role))
            wake_ms = MIN(wake_ms, set->start_at_ms[role]);
    }
    *timeout_ms = (int)MIN(MAX(wake_ms - now_ms, 0), INT32_MAX);
    return count + subprocess_set_list_sources(&set->subprocesses, sources + count);
}

/* Asking. */

bool child_set_has_started(const struct child_set *set)
{
    return set->has_started;
}

enum health child_set_health(const struct child_set *set)
{
    return health_judge(&set->metrics->health);
}

bool child_set_must_record_deaths(const struct child_set *set)
{
    return set->deaths.count && !set->failure.text[0];
}

bool child_set_is_ending(const struct child_set *set)
{
    return set->all.generations[0].kill_at_ms != 0;
}

bool child_set_has_ended(const struct child_set *set)
{
    return child_set_is_ending(set) && set->all.count == 1 && !has_children(set->all.generations) &&
           !set->subprocesses.count && !child_set_must_record_deaths(set);
}

const char *child_set_failure(const struct child_set *set)
{
    return set->failure.text[0] ? set->failure.text : NULL;
}

const char *child_set_receipt(struct child_set *set)
{
    if (set->receipt_is_partial)
        buffer_append_text(&set->receipt,
                           "coatcheck: warning: the worker died, so no receipt counts the requests "
                           "before that; see 'coatcheck log --last-run'\n");
    set->receipt_is_partial = false;
    return buffer_string(&set->receipt);
}

struct handover *child_set_handover(struct child_set *set)
{
    subprocess_set_stop(&set->subprocesses);
    struct handover *all = &set->all;
    if (all->count == GENERATIONS_MAX) {
        all->count--;
        for (enum role role = 0; role < ROLE_COUNT; role++) {
            kill_child(&all->generations[all->count], role);
            file_close(&all->generations[all->count].of[role].control);
        }
    }
    return all;
}

/* Opening and closing. */

static bool open_shared(struct child_set *set, struct error *error)
{
    set->metrics_file = memfd_create("metrics", MFD_CLOEXEC);
    bool is_open = set->metrics_file >= 0 &&
                   ftruncate(set->metrics_file, sizeof *set->metrics) == 0 &&
                   ipc_open(set->lookups) &&
                   (set->is_upgrade || (pipe2(set->all.messages, O_CLOEXEC) == 0 &&
                                        fcntl(set->all.messages[0], F_SETFL, O_NONBLOCK) == 0));
    void *page = is_open ? mmap(NULL, sizeof *set->metrics, PROT_READ | PROT_WRITE, MAP_SHARED,
                                set->metrics_file, 0)
                         : MAP_FAILED;
    set->metrics = page == MAP_FAILED ? NULL : page;
    return set->metrics || error_set_errno(error, "cannot prepare the proxy's processes");
}

struct child_set *child_set_new(const struct node_settings *settings, int settings_file,
                                const struct handover *inherited, struct error *error)
{
    struct child_set *set = allocate_zeroed(1, sizeof *set, error);
    if (!set) {
        close(settings_file);
        return NULL;
    }
    set->settings = settings;
    set->settings_file = settings_file;
    set->receipt = BUFFER_UP_TO(2 * (size_t)CONTROL_TEXT_MAX);
    set->is_upgrade = inherited != NULL;
    set->all.count = 1;
    for (size_t i = 0; i < 2; i++) {
        set->lookups[i] = -1;
        set->all.messages[i] = inherited ? inherited->messages[i] : -1;
    }
    for (enum role role = 0; role < ROLE_COUNT; role++)
        set->all.generations[0].of[role].control = -1;
    for (size_t i = 0; inherited && i < inherited->count; i++)
        set->all.generations[set->all.count++] = inherited->generations[i];
    if (!open_shared(set, error))
        child_set_free(&set);
    return set;
}

void child_set_free(struct child_set **set)
{
    struct child_set *self = *set;
    if (!self)
        return;
    subprocess_set_release(&self->subprocesses);
    /* The children's last words. With no writer left, the pipe comes to its end. */
    file_close(&self->all.messages[1]);
    for (struct pollfd source = {self->all.messages[0], POLLIN, 0};
         poll(&source, 1, 0) > 0 && source.revents & POLLIN;)
        relay_messages(self);
    file_close(&self->all.messages[0]);
    file_close(&self->lookups[0]);
    file_close(&self->lookups[1]);
    ipc_fds_close(&self->place_lock);
    file_close(&self->settings_file);
    file_close(&self->metrics_file);
    if (self->metrics)
        munmap(self->metrics, sizeof *self->metrics);
    text_list_clear(&self->deaths);
    buffer_release(&self->receipt);
    free(self);
    *set = NULL;
}
