/* `secret sync`: runs a command again and again, and keeps a secret at the value that it prints. */
#include "proxy/admin/staleness.h"
#include "proxy/base/clock.h"
#include "proxy/base/file.h"
#include "proxy/base/text.h"
#include "proxy/cli/commands.h"
#include "proxy/cli/remote_command.h"
#include "proxy/cli/secret_settings.h"
#include "proxy/cli/settings.h"
#include "proxy/cli/value.h"
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

struct sync_command {
    char *const *words;

    int signals;
    sigset_t usual_mask;
    bool told_to_stop; /* by SIGTERM, SIGINT or SIGHUP */
};

enum sync_command_result {
    COMMAND_SUCCEEDED,
    COMMAND_FAILED, /* or was ended because we are to stop */
    COMMAND_NOT_STARTED,
};

enum {
    READ_SIZE = 4096,
    SYNC_TIMEOUT_MS = 60 * 1000, /* a run that takes longer is killed */
};

/* Takes over those signals and SIGCHLD, for the rest of the process. Set `words` first. */
static bool command_prepare(struct sync_command *command, struct error *error)
{
    sigset_t wanted;
    sigemptyset(&wanted);
    sigaddset(&wanted, SIGCHLD);
    static const int stopping[] = {SIGTERM, SIGINT, SIGHUP};
    for (size_t i = 0; i < COUNT_OF(stopping); i++) {
        /* A blocked signal arrives even if it is ignored, which would undo nohup. */
        struct sigaction action;
        if (sigaction(stopping[i], NULL, &action) == 0 && action.sa_handler != SIG_IGN)
            sigaddset(&wanted, stopping[i]);
    }
    command->signals = signalfd(-1, &wanted, SFD_CLOEXEC | SFD_NONBLOCK);
    return (command->signals >= 0 && signal(SIGCHLD, SIG_DFL) != SIG_ERR &&
            sigprocmask(SIG_BLOCK, &wanted, &command->usual_mask) == 0) ||
           error_set_errno(error, "cannot handle signals");
}

/* Waits for a signal, or for `fd` unless it is -1. False at the deadline, or if we are to stop. */
static bool await(struct sync_command *command, int fd, int64_t deadline_ms)
{
    int64_t left_ms = deadline_ms - clock_steady_ms();
    if (left_ms <= 0)
        return false;
    struct pollfd fds[] = {{.fd = command->signals, .events = POLLIN},
                           {.fd = fd, .events = POLLIN}};
    (void)poll(fds, COUNT_OF(fds), left_ms < INT_MAX ? (int)left_ms : INT_MAX);
    for (struct signalfd_siginfo info; read(command->signals, &info, sizeof info) == sizeof info;)
        command->told_to_stop |= info.ssi_signo != SIGCHLD;
    return !command->told_to_stop;
}

/* Returns 0, or an errno. */
static int spawn(const struct sync_command *command, int output, pid_t *child)
{
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    posix_spawn_file_actions_init(&actions);
    posix_spawnattr_init(&attributes);
    int code = posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    code = code ? code : posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
    code = code ? code : posix_spawnattr_setsigmask(&attributes, &command->usual_mask);
    code = code ? code : posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
    if (!code)
        code =
            posix_spawnp(child, command->words[0], &actions, &attributes, command->words, environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    return code;
}

/* Takes what is there now. At the end, or at the cap, it closes the pipe. */
static void drain(int *fd, struct buffer *output)
{
    char piece[READ_SIZE];
    ssize_t size = 0;
    while (*fd >= 0 && !output->failed && (size = read(*fd, piece, sizeof piece)) > 0)
        buffer_append(output, (struct slice){piece, (size_t)size});
    if (size >= 0 || errno != EAGAIN) {
        file_close(fd);
        *fd = -1;
    }
    explicit_bzero(piece, sizeof piece);
}

/* The child's exit is the end, since a daemon that it started may keep the pipe open. */
static bool collect(struct sync_command *command, pid_t child, int *fd, struct buffer *output,
                    struct error *error)
{
    int64_t deadline_ms = clock_steady_ms() + SYNC_TIMEOUT_MS;
    int status = 0;
    bool ended = false;
    while (!ended && !output->failed && await(command, *fd, deadline_ms)) {
        ended = waitpid(child, &status, WNOHANG) == child;
        drain(fd, output);
    }
    if (!ended) {
        kill(child, SIGKILL);
        waitpid(child, NULL, 0);
    }
    if (output->failed)
        return error_set(error, "the command's output is too long");
    if (!ended)
        return error_set(error, "the command did not end in time");
    if (WIFSIGNALED(status))
        return error_set(error, "the command was killed by signal %d", WTERMSIG(status));
    return !WEXITSTATUS(status) ||
           error_set(error, "the command exited with status %d", WEXITSTATUS(status));
}

/* Appends its stdout, up to the buffer's cap. Its stdin is empty, and its stderr is ours. */
static enum sync_command_result command_run(struct sync_command *command, struct buffer *output,
                                            struct error *error)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC)) {
        error_set_errno(error, "cannot make a pipe");
        return COMMAND_NOT_STARTED;
    }
    SCOPED(file_close) int reading = ends[0];
    pid_t child = 0;
    int code = fcntl(reading, F_SETFL, O_NONBLOCK) ? errno : spawn(command, ends[1], &child);
    close(ends[1]);
    if (code || !child) {
        errno = code;
        error_set_errno(error, "cannot run the command");
        return COMMAND_NOT_STARTED;
    }
    return collect(command, child, &reading, output, error) ? COMMAND_SUCCEEDED : COMMAND_FAILED;
}

static const struct cli_option every_option = {"every", "DURATION",
                                               .help = "The pause between two runs of the command"};

struct secret_sync {
    struct call *call;
    struct home *home;          /* NULL on a client */
    struct secret_record first; /* as it was at the start, or on a server at this round's */
    struct buffer uid;          /* of the secret that there was at the start */
    int64_t pause_ms;
    struct sync_command command;
};

static void sync_release(struct secret_sync *sync)
{
    home_close(&sync->home);
    secret_record_release(&sync->first);
    buffer_release(&sync->uid);
}

/* A secret that took over the name may have other destinations, which this value is not for. */
static struct secret *read_stored(struct secret_sync *sync)
{
    SCOPED(secret_record_release) struct secret_record secret = {0};
    if (!secret_load(sync->call, sync->home, &secret))
        return NULL;
    if (text_equal(secret.record.uid, buffer_string(&sync->uid)))
        return secret_retain(secret.value);
    error_set(&sync->call->error, "the secret %s was removed and added again", secret.record.name);
    return NULL;
}

static bool sync_value(struct secret_sync *sync, const struct secret *value)
{
    const struct record *first = &sync->first.record;
    const struct admin_op op = {ADMIN_ROTATE,         &secret_record_type, first->name,
                                .if_uid = first->uid, .value = value,      .summary = "by=sync"};
    if (!call_apply(sync->call, sync->home, &op, 1, NULL))
        return false;
    secret_warn_of_value(&sync->first, value);
    text_notice("rotated %s", first->name);
    return true;
}

static void note_round(struct secret_sync *sync, enum sync_problem problem)
{
    const struct record *secret = &sync->first.record;
    const struct actor actor = call_actor(sync->call);
    if (problem)
        text_notice("warning: %s keeps its value: %s", secret->name, sync->call->error.text);
    struct error error;
    if (!staleness_note_round(sync->home, &actor, secret, problem, sync->pause_ms + SYNC_TIMEOUT_MS,
                              &error))
        text_notice("warning: whether %s is stale is not recorded: %s", secret->name, error.text);
}

/* False only for what no later round could mend. */
static bool take_round(struct secret_sync *sync, bool is_first, enum sync_command_result result,
                       struct buffer *output)
{
    struct call *call = sync->call;
    SCOPED(secret_free) struct secret *stored = read_stored(sync);
    if (!stored || (is_first && result == COMMAND_NOT_STARTED))
        return false;

    SCOPED(secret_free) struct secret *given = NULL;
    if (result == COMMAND_SUCCEEDED && !buffer_length(output))
        error_set(&call->error, "the command printed nothing");
    else if (result == COMMAND_SUCCEEDED)
        given = value_from_input(output, &call->error);
    SCOPED(secret_free) struct secret *value = NULL;
    if (given && value_check(call, &given, sync->first.record.name, &sync->first, 0))
        value = kind_accept(&sync->first, given, clock_wall_ms(), &call->error);
    /* A command that is wrong from the start would leave the secret to go stale. */
    if (given && !value && is_first)
        return false;
    if (!value)
        note_round(sync, result == COMMAND_SUCCEEDED ? SYNC_VALUE_UNUSABLE : SYNC_COMMAND_FAILED);
    else if (secret_equal(value, stored) || sync_value(sync, value))
        note_round(sync, SYNC_FINE);
    else
        note_round(sync, SYNC_VALUE_NOT_STORED);
    return true;
}

/*
 * With a server, the command runs on the client, which sends each round. Its lines are the uid,
 * "first" or "later", the result as a digit, and then the output or else the error. Without a
 * round, the server checks the secret and prints its uid.
 */
static const struct input round_input = {"round", .limit = 2 * (size_t)VALUE_INPUT_MAX};

static bool send_round(struct secret_sync *sync, bool is_first, enum sync_command_result result,
                       const struct buffer *output)
{
    struct call *call = sync->call;
    SCOPED(buffer_release) struct buffer round = BUFFER_UP_TO(round_input.limit);
    buffer_printf(&round, "%s\n%s\n%d\n", buffer_string(&sync->uid), is_first ? "first" : "later",
                  (int)result);
    buffer_append(&round,
                  result == COMMAND_SUCCEEDED ? buffer_view(output) : slice_of(call->error.text));
    if (round.failed)
        return error_no_memory(&call->error);
    buffer_clear(&call->inputs);
    input_give(call, &round_input, buffer_view(&round));
    SCOPED(buffer_release) struct buffer nothing = BUFFER_UP_TO(0);
    struct remote_run run = {.output = &nothing};
    if (remote_run(call, &run))
        return true;
    if (run.may_pass)
        text_notice("warning: %s may keep its value: %s", call->operands[0], call->error.text);
    return run.may_pass;
}

static bool serve_round(struct secret_sync *sync)
{
    struct call *call = sync->call;
    if (!input_is_given(call, &round_input)) {
        buffer_append(&call->text, buffer_view(&sync->uid));
        return output_text(&call->text, &call->error);
    }
    SCOPED(buffer_release) struct buffer round = {0};
    if (!input_get(call, &round_input, &round))
        return false;
    struct slice rest = buffer_view(&round);
    buffer_clear(&sync->uid);
    buffer_append(&sync->uid, slice_cut(&rest, '\n'));
    bool is_first = slice_equal(slice_cut(&rest, '\n'), SLICE("first"));
    uint64_t result = 0;
    if (!slice_to_number(slice_cut(&rest, '\n'), COMMAND_NOT_STARTED, &result))
        return error_set(&call->error, "the input \"round\" has no result");
    if (result != COMMAND_SUCCEEDED)
        error_set(&call->error, "%.*s", SLICE_ARGS(rest));
    buffer_drain(&round, buffer_length(&round) - rest.length);
    return take_round(sync, is_first, (enum sync_command_result)result, &round);
}

static bool run_round(struct secret_sync *sync, bool is_first)
{
    SCOPED(buffer_release) struct buffer output = BUFFER_UP_TO(VALUE_INPUT_MAX);
    enum sync_command_result result = command_run(&sync->command, &output, &sync->call->error);
    if (sync->command.told_to_stop)
        return true;
    return sync->home ? take_round(sync, is_first, result, &output)
                      : send_round(sync, is_first, result, &output);
}

static bool find_secret(struct secret_sync *sync)
{
    struct call *call = sync->call;
    if (call->is_client)
        return remote_run(call, &(struct remote_run){.output = &sync->uid});
    sync->home = call_open_home(call);
    if (!secret_load(call, sync->home, &sync->first))
        return false;
    buffer_append_text(&sync->uid, sync->first.record.uid);
    return !sync->first.captured.agent ||
           error_set(&call->error, "a captured secret cannot be synced");
}

static bool run_sync(struct call *call)
{
    int64_t pause_ms = 0;
    if (!setting_check_name(call, &secret_record_type))
        return false;
    if (!call_has(call, &every_option))
        return call_misuse(call, "missing --every DURATION");
    if (!call_duration(call, &every_option, NULL, &pause_ms))
        return false;

    SCOPED(sync_release)
    struct secret_sync sync = {
        .call = call,
        .uid = BUFFER_UP_TO(RECORD_UID_SIZE),
        .pause_ms = pause_ms,
        .command = {.words = (char *const *)call->operands + 1},
    };
    if (!find_secret(&sync))
        return false;
    if (call->served)
        return serve_round(&sync);
    bool going = command_prepare(&sync.command, &call->error);
    for (bool is_first = true; going && !sync.command.told_to_stop; is_first = false) {
        going = run_round(&sync, is_first);
        int64_t deadline_ms = clock_steady_ms() + pause_ms;
        while (going && !sync.command.told_to_stop && await(&sync.command, -1, deadline_ms))
            continue;
    }
    return going;
}

const struct command secret_sync_command = {
    .name = "secret sync",
    .operands = "NAME COMMAND...",
    .summary = "Rotate a secret whenever a command's output changes",
    .details = "Runs COMMAND, with no shell, now and after every pause, until it is stopped or\n"
               "the secret is removed. Its output is read as for 'secret add'. If it fails, or\n"
               "takes over a minute, the secret keeps its value and is shown as stale. So it is\n"
               "once this command has stopped, until 'secret unsync'.",
    .example = "coatcheck secret sync API_KEY --every 5m -- op read op://work/api/key",
    .options = OPTIONS(&every_option, &as_is_option),
    .run = run_sync,
    .remote = {PLACE_BOTH, .needs = PERMIT_ADMIN},
};

static bool run_unsync(struct call *call)
{
    if (!setting_check_name(call, &secret_record_type))
        return false;
    SCOPED(home_close) struct home *home = call_open_home(call);
    SCOPED(secret_record_release) struct secret_record secret = {0};
    if (!secret_load(call, home, &secret))
        return false;
    const struct actor actor = call_actor(call);
    return staleness_end_sync(home, &actor, &secret.record, &call->error);
}

const struct command secret_unsync_command = {
    .name = "secret unsync",
    .operands = "NAME",
    .summary = "Say that a secret is no longer synced, so it is not stale",
    .details =
        "The secret keeps its value. Stop its 'secret sync' first, since each round of that\n"
        "marks it as synced again.",
    .example = "coatcheck secret unsync API_KEY",
    .run = run_unsync,
    .remote = {PLACE_SERVER, .needs = PERMIT_ADMIN},
};
