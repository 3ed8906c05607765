#include "proxy/node/family.h"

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
     * A child keeps dying if so many of its lives in a row came to nothing: it never got ready, or
     * died within SETTLED_MS of that while no request was served. Each such death adds a pause,
     * which stays well under a second.
     */
    FUTILE_LIVES_MAX = 10,
    SETTLED_MS = 1000,
    PAUSE_STEP_MS = 50,
    /* For closing the log, beyond the time that exchanges get. */
    EXIT_GRACE_MS = 30 * 1000,
    UNRECORDED_MAX = 256,
    RELAY_SIZE = 4096,
};

/* What is known of a child beside what an upgrade hands over. */
struct life {
    bool is_ready;
    bool is_doomed; /* its end follows from another's, and is no death of its own */
    int64_t ready_ms;
    uint64_t served_before;
    struct error problem; /* as it or keyd has told */
};

struct cohort {
    struct child of[ROLE_COUNT];
    struct life lives[ROLE_COUNT];
    int64_t kill_at_ms; /* 0 until it is told to end */
};

struct family {
    const struct node_settings *settings;
    int settings_file, metrics_file;
    const struct metrics *metrics;
    int messages[2], lookups[2];

    struct cohort generations[GENERATIONS_MAX]; /* the newest first; only that is restarted */
    size_t count;
    unsigned futile_lives[ROLE_COUNT];
    int64_t start_at_ms[ROLE_COUNT];
    bool has_started, is_upgrade;

    /* Each stays until keyd has recorded it, since keyd may be the next to die. */
    struct text_list deaths;
    size_t deaths_sent;
    struct buffer receipt;
    bool receipt_is_partial;
    struct error failure;
};

/* Ending. */

static void tell(const struct cohort *generation, enum role role, enum control_kind kind)
{
    if (generation->of[role].pid)
        control_send(generation->of[role].control, kind, NULL, NULL);
}

static void dismiss(const struct cohort *generation, enum role role)
{
    if (generation->of[role].pid)
        shutdown(generation->of[role].control, SHUT_WR);
}

static void kill_child(const struct cohort *generation, enum role role)
{
    if (generation->of[role].pid)
        kill(generation->of[role].pid, SIGKILL);
}

static void end_within(struct cohort *generation, int64_t limit_ms)
{
    int64_t kill_at_ms = clock_steady_ms() + limit_ms + EXIT_GRACE_MS;
    if (!generation->kill_at_ms || kill_at_ms < generation->kill_at_ms)
        generation->kill_at_ms = kill_at_ms;
}

void family_drain(struct family *family)
{
    for (size_t i = 0; i < family->count; i++) {
        tell(&family->generations[i], ROLE_CONSOLE, CONTROL_DRAIN);
        tell(&family->generations[i], ROLE_WORKER, CONTROL_DRAIN);
        end_within(&family->generations[i], family->settings->drain_ms);
    }
}

void family_cut(struct family *family)
{
    for (size_t i = 0; i < family->count; i++) {
        dismiss(&family->generations[i], ROLE_WORKER);
        end_within(&family->generations[i], 0);
    }
}

static void retire_earlier(struct family *family)
{
    for (size_t i = 1; i < family->count; i++) {
        tell(&family->generations[i], ROLE_KEYD, CONTROL_RETIRE);
        tell(&family->generations[i], ROLE_WORKER, CONTROL_RETIRE);
        dismiss(&family->generations[i], ROLE_CONSOLE);
        end_within(&family->generations[i], family->settings->upgrade_drain_ms);
    }
}

static void fail(struct family *family, const char *text)
{
    if (!family->failure.text[0])
        error_set(&family->failure, "%s", text);
    family_drain(family);
}

static bool has_children(const struct cohort *generation)
{
    bool has_any = false;
    for (enum role role = 0; role < ROLE_COUNT; role++)
        has_any |= generation->of[role].pid != 0;
    return has_any;
}

/* The others serve the worker, and so outlast it. */
static void wind_down(struct cohort *generation, bool is_newest)
{
    bool is_overdue = generation->kill_at_ms && clock_steady_ms() >= generation->kill_at_ms;
    bool is_done = !generation->of[ROLE_WORKER].pid && (generation->kill_at_ms || !is_newest);
    for (enum role role = 0; role < ROLE_COUNT; role++) {
        if (is_overdue)
            kill_child(generation, role);
        else if (is_done)
            dismiss(generation, role);
    }
}

/* Listening. */

/* A confined child never holds the real stderr, which may be a terminal that it could read. */
static void relay_messages(const struct family *family)
{
    char bytes[RELAY_SIZE];
    ssize_t length = read(family->messages[0], bytes, sizeof bytes);
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(4 * sizeof bytes);
    text_append_printable_lines(&text, (struct slice){bytes, (size_t)MAX(length, 0)});
    (void)!file_write(STDERR_FILENO, buffer_view(&text));
}

static void kill_rejected(struct cohort *generation, const char *text)
{
    struct slice reason = slice_of(text);
    struct slice name = slice_cut(&reason, ' ');
    enum role role =
        slice_equal(name, slice_of(role_name(ROLE_WORKER))) ? ROLE_WORKER : ROLE_CONSOLE;
    error_set(&generation->lives[role].problem, "%.*s", SLICE_ARGS(reason));
    kill_child(generation, role);
}

static void take_message(struct family *family, struct cohort *generation, enum role role,
                         const struct control_message *message)
{
    struct life *life = &generation->lives[role];
    if (message->kind == CONTROL_READY && !life->is_ready) {
        life->is_ready = true;
        life->ready_ms = clock_steady_ms();
        life->served_before = metrics_count_allowed(family->metrics);
    } else if (message->kind == CONTROL_FAILED && !life->problem.text[0]) {
        error_set(&life->problem, "%s", message->text);
    } else if (message->kind == CONTROL_REJECTED && role == ROLE_KEYD) {
        kill_rejected(generation, message->text);
    } else if (message->kind == CONTROL_RECORDED && role == ROLE_KEYD &&
               generation == family->generations && family->deaths_sent) {
        text_list_remove(&family->deaths, family->deaths.items[0]);
        family->deaths_sent--;
    } else if (message->kind == CONTROL_RECEIPT && role == ROLE_WORKER) {
        buffer_clear(&family->receipt);
        buffer_append_text(&family->receipt, message->text);
    }
}

/* Takes one message, if one has come. A child that hangs up is exiting, or else is made to. */
static bool listen_to(struct family *family, struct cohort *generation, enum role role)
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
    ipc_fds_close(&message.fds);
    take_message(family, generation, role, &message);
    return true;
}

/* Deaths. */

static void describe_exit(int status, const struct life *life, struct error *cause)
{
    if (WIFSIGNALED(status))
        error_set(cause, "killed by signal %d", WTERMSIG(status));
    else
        error_set(cause, "exit status %d", WEXITSTATUS(status));
    if (life->problem.text[0]) {
        const struct error how = *cause;
        error_set(cause, "%s: %s", how.text, life->problem.text);
    }
}

static void note_death(struct family *family, enum role role, const char *cause)
{
    struct error text;
    error_set(&text, "%s %s", role_name(role), cause);
    text_notice("the process %s died (%s)", role_name(role), cause);
    if (family->deaths.count < UNRECORDED_MAX)
        (void)!text_list_append(&family->deaths, text.text);
}

static void plan_restart(struct family *family, enum role role, const struct life *life,
                         const char *cause)
{
    int64_t now_ms = clock_steady_ms();
    bool came_to_something =
        life->is_ready && (now_ms - life->ready_ms >= SETTLED_MS ||
                           metrics_count_allowed(family->metrics) != life->served_before);
    unsigned *futile = &family->futile_lives[role];
    *futile = came_to_something ? 0 : *futile + 1;
    family->start_at_ms[role] = now_ms + (int64_t)*futile * PAUSE_STEP_MS;
    struct error text;
    error_set(&text,
              "the process %s keeps dying, so the proxy stops: %d times in a row, last with %s",
              role_name(role), FUTILE_LIVES_MAX, cause);
    if (*futile >= FUTILE_LIVES_MAX)
        fail(family, text.text);
}

/* When the proxy cannot start at all, the child's own words are the whole story. */
static void take_death(struct family *family, const struct cohort *generation, enum role role,
                       int status)
{
    const struct life *life = &generation->lives[role];
    bool is_serving = generation == family->generations && !generation->kill_at_ms;
    struct error cause;
    describe_exit(status, life, &cause);
    if (life->is_doomed || (!is_serving && !status))
        return;
    bool is_first_start = !family->has_started && !family->is_upgrade;
    if (is_first_start && life->problem.text[0]) {
        fail(family, life->problem.text);
        return;
    }
    note_death(family, role, cause.text);
    if (is_serving)
        plan_restart(family, role, life, cause.text);
    else if (generation == family->generations)
        fail(family, "the proxy did not stop in good order");
}

static void doom_clients_of_keyd(struct cohort *generation)
{
    static const enum role clients[] = {ROLE_WORKER, ROLE_CONSOLE};
    for (size_t i = 0; i < COUNT_OF(clients); i++) {
        generation->lives[clients[i]].is_doomed = true;
        kill_child(generation, clients[i]);
    }
}

/* It has been waited for, so its id may be another process's by now. */
static void take_exit(struct family *family, struct cohort *generation, enum role role, int status)
{
    struct child *child = &generation->of[role];
    child->pid = 0;
    while (listen_to(family, generation, role))
        continue;
    file_close(&child->control);
    /* keyd may be the cause: it may have rejected this child, or have died a moment before. */
    while (listen_to(family, generation, ROLE_KEYD))
        continue;
    bool is_orderly = generation->kill_at_ms && (role != ROLE_KEYD || !status);
    if (generation->of[ROLE_KEYD].control < 0 && !is_orderly)
        doom_clients_of_keyd(generation);

    family->receipt_is_partial |= role == ROLE_WORKER && status;
    if (role == ROLE_KEYD && generation == family->generations)
        family->deaths_sent = 0;
    take_death(family, generation, role, status);
}

void family_note_exit(struct family *family, pid_t pid, int status)
{
    for (size_t i = 0; i < family->count * ROLE_COUNT; i++) {
        struct cohort *generation = &family->generations[i / ROLE_COUNT];
        enum role role = (enum role)(i % ROLE_COUNT);
        if (generation->of[role].pid == pid)
            take_exit(family, generation, role, status);
    }
}

/* Starting. */

/* The child's ends of new channels. keyd is sent the others. */
static bool open_channels(const struct family *family, enum control_kind client,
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
    control_send(family->generations[0].of[ROLE_KEYD].control, client, NULL, &keyds);
    return true;
}

static bool start_child(struct family *family, enum role role, struct error *error)
{
    const struct node_settings *settings = family->settings;
    int fds[WORKER_CHANNELS_FD + IPC_CHANNELS + 2 * SERVER_PLANS_MAX];
    size_t count = 0;
    if (role == ROLE_KEYD || role == ROLE_WORKER) {
        fds[count++] = family->settings_file;
        fds[count++] = family->metrics_file;
    }
    if (role != ROLE_KEYD)
        fds[count++] = role == ROLE_CONSOLE ? settings->console.stream_fd
                                            : family->lookups[role == ROLE_RESOLVER];
    SCOPED(ipc_fds_close) struct ipc_fds channels = {0};
    if ((role == ROLE_WORKER && !open_channels(family, CONTROL_WORKER, &channels, error)) ||
        (role == ROLE_CONSOLE && !open_channels(family, CONTROL_CONSOLE, &channels, error)))
        return false;
    for (size_t i = 0; i < channels.count; i++)
        fds[count++] = channels.items[i];
    if (role == ROLE_WORKER)
        count += settings_list_sockets(settings, fds + count);
    return child_start(&family->generations[0].of[role], role,
                       role == ROLE_CONSOLE ? settings->console_host.name : NULL,
                       role == ROLE_KEYD ? STDERR_FILENO : family->messages[1], fds, count, error);
}

static bool is_wanted(const struct family *family, enum role role)
{
    return role != ROLE_CONSOLE || family->settings->has_console;
}

static bool awaits_start(const struct family *family, enum role role)
{
    const struct cohort *newest = family->generations;
    bool needs_keyd = role == ROLE_WORKER || role == ROLE_CONSOLE;
    return !newest->kill_at_ms && is_wanted(family, role) && !newest->of[role].pid &&
           (!needs_keyd || newest->of[ROLE_KEYD].control >= 0);
}

static void start_what_is_due(struct family *family)
{
    struct cohort *newest = family->generations;
    bool all_are_ready = true;
    for (enum role role = 0; role < ROLE_COUNT; role++) {
        struct life *life = &newest->lives[role];
        if (awaits_start(family, role) && clock_steady_ms() >= family->start_at_ms[role]) {
            *life = (struct life){0};
            if (!start_child(family, role, &life->problem))
                take_death(family, newest, role, W_EXITCODE(EXIT_FAILURE, 0));
        }
        all_are_ready &= !is_wanted(family, role) || (newest->of[role].pid && life->is_ready);
    }
    if (family->has_started || !all_are_ready)
        return;
    family->has_started = true;
    retire_earlier(family);
}

void family_advance(struct family *family)
{
    relay_messages(family);
    for (size_t i = 0; i < family->count * ROLE_COUNT; i++)
        (void)listen_to(family, &family->generations[i / ROLE_COUNT], (enum role)(i % ROLE_COUNT));
    start_what_is_due(family);

    const struct cohort *newest = family->generations;
    while (newest->lives[ROLE_KEYD].is_ready && family->deaths_sent < family->deaths.count &&
           control_send(newest->of[ROLE_KEYD].control, CONTROL_DEATH,
                        family->deaths.items[family->deaths_sent], NULL))
        family->deaths_sent++;

    size_t kept = 0;
    for (size_t i = 0; i < family->count; i++) {
        wind_down(&family->generations[i], i == 0);
        if (i == 0 || has_children(&family->generations[i]))
            family->generations[kept++] = family->generations[i];
    }
    family->count = kept;
}

size_t family_list_sources(const struct family *family,
                           struct pollfd sources[static FAMILY_SOURCES_MAX], int *timeout_ms)
{
    size_t count = 0;
    int64_t now_ms = clock_steady_ms();
    int64_t wake_ms = INT64_MAX;
    sources[count++] = (struct pollfd){family->messages[0], POLLIN, 0};
    for (size_t i = 0; i < family->count * ROLE_COUNT; i++) {
        const struct cohort *generation = &family->generations[i / ROLE_COUNT];
        enum role role = (enum role)(i % ROLE_COUNT);
        if (generation->of[role].pid)
            sources[count++] = (struct pollfd){generation->of[role].control, POLLIN, 0};
        if (generation->kill_at_ms > now_ms)
            wake_ms = MIN(wake_ms, generation->kill_at_ms);
        if (i < ROLE_COUNT && awaits_start(family, role))
            wake_ms = MIN(wake_ms, family->start_at_ms[role]);
    }
    *timeout_ms = (int)MIN(MAX(wake_ms - now_ms, 0), INT32_MAX);
    return count;
}

/* Asking. */

bool family_has_started(const struct family *family)
{
    return family->has_started;
}

bool family_is_ending(const struct family *family)
{
    return family->generations[0].kill_at_ms != 0;
}

bool family_has_ended(const struct family *family)
{
    return family_is_ending(family) && family->count == 1 && !has_children(family->generations);
}

const char *family_failure(const struct family *family)
{
    return family->failure.text[0] ? family->failure.text : NULL;
}

const char *family_receipt(struct family *family)
{
    if (family->receipt_is_partial)
        buffer_append_text(&family->receipt,
                           "coatcheck: warning: the worker died, so no receipt counts the requests "
                           "before that; see 'coatcheck log --last-run'\n");
    family->receipt_is_partial = false;
    return buffer_string(&family->receipt);
}

struct handover family_handover(struct family *family)
{
    struct handover handover = {{family->messages[0], family->messages[1]},
                                .count = MIN(family->count, GENERATIONS_MAX - 1)};
    for (size_t i = 0; i < handover.count; i++)
        memcpy(handover.generations[i].of, family->generations[i].of,
               sizeof handover.generations[i].of);
    for (enum role role = 0; handover.count < family->count && role < ROLE_COUNT; role++)
        kill_child(&family->generations[handover.count], role);
    return handover;
}

/* Opening and closing. */

static bool open_shared(struct family *family, struct error *error)
{
    family->metrics_file = memfd_create("metrics", MFD_CLOEXEC);
    bool is_open = family->metrics_file >= 0 &&
                   ftruncate(family->metrics_file, sizeof *family->metrics) == 0 &&
                   ipc_open(family->lookups) &&
                   (family->is_upgrade || (pipe2(family->messages, O_CLOEXEC) == 0 &&
                                           fcntl(family->messages[0], F_SETFL, O_NONBLOCK) == 0));
    void *page = is_open ? mmap(NULL, sizeof *family->metrics, PROT_READ, MAP_SHARED,
                                family->metrics_file, 0)
                         : MAP_FAILED;
    family->metrics = page == MAP_FAILED ? NULL : page;
    return family->metrics || error_set_errno(error, "cannot prepare the proxy's processes");
}

struct family *family_new(const struct node_settings *settings, int settings_file,
                          const struct handover *inherited, struct error *error)
{
    struct family *family = allocate_zeroed(1, sizeof *family, error);
    if (!family) {
        close(settings_file);
        return NULL;
    }
    family->settings = settings;
    family->settings_file = settings_file;
    family->receipt = BUFFER_UP_TO(2 * (size_t)CONTROL_TEXT_MAX);
    family->is_upgrade = inherited != NULL;
    family->count = 1;
    for (size_t i = 0; i < 2; i++) {
        family->lookups[i] = -1;
        family->messages[i] = inherited ? inherited->messages[i] : -1;
    }
    for (enum role role = 0; role < ROLE_COUNT; role++)
        family->generations[0].of[role].control = -1;
    for (size_t i = 0; inherited && i < inherited->count; i++)
        memcpy(family->generations[family->count++].of, inherited->generations[i].of,
               sizeof inherited->generations[i].of);
    if (!open_shared(family, error))
        family_free(&family);
    return family;
}

void family_free(struct family **family)
{
    struct family *self = *family;
    if (!self)
        return;
    /* The children's last words. With no writer left, the pipe comes to its end. */
    file_close(&self->messages[1]);
    for (struct pollfd source = {self->messages[0], POLLIN, 0};
         poll(&source, 1, 0) > 0 && source.revents & POLLIN;)
        relay_messages(self);
    file_close(&self->messages[0]);
    file_close(&self->lookups[0]);
    file_close(&self->lookups[1]);
    file_close(&self->settings_file);
    file_close(&self->metrics_file);
    if (self->metrics)
        munmap((void *)self->metrics, sizeof *self->metrics);
    text_list_clear(&self->deaths);
    buffer_release(&self->receipt);
    free(self);
    *family = NULL;
}
