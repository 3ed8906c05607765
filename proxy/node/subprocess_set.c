#include "proxy/node/subprocess_set.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "proxy/base/file.h"
#include "proxy/base/text.h"

static const struct {
    enum role role;
    size_t running_max;
    const char *plural; /* which also names the kind in a request */
} kinds[SUBPROCESS_KINDS] = {
    [SUBPROCESS_AUDITOR_COMMAND] = {ROLE_COMMAND, COMMANDS_RUNNING_MAX, "commands of auditors"},
    [SUBPROCESS_APPROVER_COMMAND] = {ROLE_COMMAND, COMMANDS_RUNNING_MAX, "commands of approvers"},
    [SUBPROCESS_ISSUER_COMMAND] = {ROLE_COMMAND, COMMANDS_RUNNING_MAX, "commands of issuers"},
    [SUBPROCESS_ADMIN_COMMAND] = {ROLE_COMMAND, COMMANDS_RUNNING_MAX, "commands of admins"},
    [SUBPROCESS_FETCH] = {ROLE_FETCH, FETCHES_RUNNING_MAX, "fetches"},
};

/* The descriptors of a request. The supervisor writes to the last only why it refuses. */
enum {
    REQUEST_INPUT,
    REQUEST_OUTPUT,
    REQUEST_SETTINGS,
    REQUEST_REFUSAL,
    REQUEST_FDS,
};

enum {
    ANSWER_WAIT_MS = 5000
};

/* keyd's end. */

static int shared_settings = -1;

bool subprocess_prepare(const struct node_settings *settings, struct error *error)
{
    shared_settings = settings_write_keyless(settings, error);
    return shared_settings >= 0;
}

static bool open_pipe(int *reader, int *writer)
{
    int ends[2] = {-1, -1};
    bool is_open = pipe2(ends, O_CLOEXEC) == 0;
    *reader = ends[0];
    *writer = ends[1];
    return is_open;
}

static bool await_answer(int refusal, struct error *error)
{
    struct pollfd source = {refusal, POLLIN, 0};
    char reason[ERROR_TEXT_MAX];
    ssize_t length = TEMP_FAILURE_RETRY(poll(&source, 1, ANSWER_WAIT_MS)) > 0
                         ? read(refusal, reason, sizeof reason)
                         : -1;
    if (length < 0)
        return error_set(error, "the supervisor does not answer");
    return !length || error_set(error, "%.*s", (int)length, reason);
}

int subprocess_ask(enum subprocess_kind kind, struct slice input, struct error *error)
{
    SCOPED(file_close) int file = memfd_create("input", MFD_CLOEXEC);
    SCOPED(file_close) int refusal = -1;
    int reader = -1;
    struct ipc_fds fds = {REQUEST_FDS, {file, -1, shared_settings, -1}};
    bool is_sent = file >= 0 && file_write(file, input) && lseek(file, 0, SEEK_SET) == 0 &&
                   open_pipe(&reader, &fds.items[REQUEST_OUTPUT]) &&
                   open_pipe(&refusal, &fds.items[REQUEST_REFUSAL]) &&
                   control_send(CONTROL_FD, CONTROL_SUBPROCESS, kinds[kind].plural, &fds);
    if (!is_sent)
        error_set_errno(error, "cannot ask for a process");
    file_close(&fds.items[REQUEST_OUTPUT]);
    file_close(&fds.items[REQUEST_REFUSAL]);
    if (!is_sent || !await_answer(refusal, error))
        file_close(&reader);
    return reader;
}

/* The supervisor's end. */

void subprocess_refuse(const struct control_message *request, const char *reason)
{
    if (request->fds.count == REQUEST_FDS)
        (void)!file_write(request->fds.items[REQUEST_REFUSAL], slice_of(reason));
}

static bool start(struct subprocess_set *set, const struct control_message *request, int messages,
                  struct error *error)
{
    enum subprocess_kind kind = 0;
    while (kind < SUBPROCESS_KINDS && !text_equal(request->text, kinds[kind].plural))
        kind++;
    if (kind == SUBPROCESS_KINDS || request->fds.count != REQUEST_FDS)
        return error_set(error, "the supervisor knows no such process");
    size_t running = 0;
    for (size_t i = 0; i < set->count; i++)
        running += set->items[i].kind == kind;
    if (running >= kinds[kind].running_max)
        return error_set(error, "%zu %s are running already", running, kinds[kind].plural);

    const int *fds = request->fds.items;
    struct subprocess added = {kind, .output = fcntl(fds[REQUEST_OUTPUT], F_DUPFD_CLOEXEC, 0)};
    if (added.output < 0)
        return error_set_errno(error, "cannot start a process");
    const int streams[] = {fds[REQUEST_INPUT], added.output, messages};
    if (!child_start_with(&added.child, kinds[kind].role, NULL, streams, &fds[REQUEST_SETTINGS], 1,
                          error)) {
        close(added.output);
        return false;
    }
    set->items[set->count++] = added;
    return true;
}

void subprocess_set_start(struct subprocess_set *set, const struct control_message *request,
                          int messages)
{
    struct error error;
    if (!start(set, request, messages, &error))
        subprocess_refuse(request, error.text);
}

size_t subprocess_set_list_sources(const struct subprocess_set *set, struct pollfd *sources)
{
    /* A pipe with no reader reports POLLERR, which need not be asked for. */
    for (size_t i = 0; i < set->count; i++)
        sources[i] = (struct pollfd){set->items[i].output, 0, 0};
    return set->count;
}

static void stop(struct subprocess *subprocess)
{
    if (subprocess->output >= 0)
        kill(subprocess->child.pid, SUBPROCESS_STOP_SIGNAL);
    file_close(&subprocess->output);
}

void subprocess_set_advance(struct subprocess_set *set)
{
    struct pollfd sources[SUBPROCESSES_MAX];
    size_t count = subprocess_set_list_sources(set, sources);
    if (!count || poll(sources, count, 0) <= 0)
        return;
    for (size_t i = 0; i < count; i++) {
        if (sources[i].revents)
            stop(&set->items[i]);
    }
}

void subprocess_set_stop(struct subprocess_set *set)
{
    for (size_t i = 0; i < set->count; i++)
        stop(&set->items[i]);
}

void subprocess_set_kill(const struct subprocess_set *set)
{
    for (size_t i = 0; i < set->count; i++)
        kill(set->items[i].child.pid, SIGKILL);
}

static void forget(struct subprocess_set *set, struct subprocess *subprocess)
{
    file_close(&subprocess->output);
    file_close(&subprocess->child.control);
    *subprocess = set->items[--set->count];
}

void subprocess_set_note_exit(struct subprocess_set *set, pid_t pid)
{
    for (size_t i = 0; i < set->count; i++) {
        if (set->items[i].child.pid == pid)
            forget(set, &set->items[i]);
    }
}

void subprocess_set_release(struct subprocess_set *set)
{
    while (set->count)
        forget(set, set->items);
}
