#include "proxy/cli/served.h"

#include <stdlib.h>
#include <unistd.h>

#include "proxy/base/clock.h"
#include "proxy/base/text.h"
#include "proxy/cli/commands.h"
#include "proxy/cli/frames.h"
#include "proxy/ipc/confine.h"
#include "proxy/ipc/subprocess.h"

enum {
    /* So that a load balancer keeps a quiet stream, and a client that is gone is noticed. */
    IDLE_INTERVAL_MS = 5000
};

bool served_go_on(struct call *call)
{
    struct served_call *served = call->served;
    if (!served)
        return true;
    if (clock_steady_ms() - served->idle_sent_ms >= IDLE_INTERVAL_MS) {
        served->idle_sent_ms = clock_steady_ms();
        frames_send_idle();
    }
    return actor_check_current(served->home, &served->actor, &call->error);
}

/* The call whose operator must last for as long as its output does; or NULL. */
static const struct served_call *watched;

/* Else an operator that was removed could go on reading, or keep this process by not reading. */
static void end_if_dismissed(void)
{
    if (watched && !actor_check_current(watched->home, &watched->actor, ERROR_IGNORED))
        (void)raise(SUBPROCESS_STOP_SIGNAL);
}

/* A preset may be a link to a file elsewhere, so each is named. */
static bool list_presets(const struct home *home, struct text_list *paths, struct error *error)
{
    char presets[PATH_MAX];
    if (!path_join(presets, home_path(home), "presets", error))
        return false;
    SCOPED(folder_close) DIR *folder = opendir(presets);
    bool is_listed = text_list_append(paths, presets);
    for (const struct dirent *entry = NULL; folder && (entry = folder_next(folder));) {
        char path[PATH_MAX];
        if (slice_ends_with(slice_of(entry->d_name), SLICE(".json")))
            is_listed &=
                path_join(path, presets, entry->d_name, error) && text_list_append(paths, path);
    }
    return is_listed || error_no_memory(error);
}

/*
 * No command reads a file or a variable but through input_get, so this is a second wall. The home
 * is open, and the master key's file is not needed again.
 */
static bool confine(const struct home *home, struct error *error)
{
    static const char *const parts[] = {"store", "audit", "audit.lock", "meters"};
    SCOPED(text_list_clear) struct text_list readable = {0};
    SCOPED(text_list_clear) struct text_list writable = {0};
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        char path[PATH_MAX];
        if (!path_join(path, home_path(home), parts[i], error) ||
            !(text_list_append(&writable, path) || error_no_memory(error)))
            return false;
    }
    return list_presets(home, &readable, error) && (clearenv() == 0 || error_no_memory(error)) &&
           confine_process(CONFINE_KEYD, error) &&
           confine_to_paths(&(struct landlock_paths){home_path(home), &readable, &writable}, error);
}

/* Some changes are recorded after they are made. Hanging up must not get between the two. */
static void finish_once_begun(void)
{
    sigset_t stop;
    sigemptyset(&stop);
    sigaddset(&stop, SUBPROCESS_STOP_SIGNAL);
    sigprocmask(SIG_BLOCK, &stop, NULL);
}

static const struct command *find_served(const char *name, struct error *error)
{
    const struct command *command = command_find(slice_of(name));
    if (!command)
        error_set(error, "the server has no such command; it may be older");
    else if (command->remote.place != PLACE_SERVER && command->remote.place != PLACE_BOTH)
        error_set(error, "a server does not run '%s'", command->name);
    else
        return command;
    return NULL;
}

bool served_look_up(const char *name, enum permission *needs, struct error *error)
{
    const struct command *command = find_served(name, error);
    if (command)
        *needs = command->remote.needs;
    return command != NULL;
}

static bool parse(struct call *call, const struct command *command, struct served_call *served,
                  const struct command_order *order)
{
    char **words =
        (char **)allocate_zeroed(order->arguments.count + 1, sizeof *words, &call->error);
    for (size_t i = 0; words && i < order->arguments.count; i++)
        words[i] = order->arguments.items[i];
    bool is_parsed = words && call_parse(call, command, words);
    free((void *)words);
    if (!is_parsed)
        return false;
    call->served = served;
    call->columns = order->columns;
    buffer_append(&call->inputs, order->inputs);
    const struct cli_option *option = call_find_local_option(call);
    if (option)
        return call_misuse(call, "a server takes no --%s", option->name);
    return (!call->inputs.failed || error_no_memory(&call->error)) &&
           call_add_value(call, &home_option, slice_of(home_path(served->home)));
}

static void run(const struct command_order *order, const char *home_path)
{
    SCOPED(call_release) struct call call = {.failure_status = EXIT_STATUS_FAILED};
    struct served_call served = {order->actor, .unread = order->unread,
                                 .idle_sent_ms = clock_steady_ms()};
    const struct command *command = find_served(order->name, &call.error);
    SCOPED(home_close)
    struct home *home = served.home = command ? home_open_existing(home_path, &call.error) : NULL;
    if (home && command->remote.needs != PERMIT_READ)
        finish_once_begun();
    else if (home)
        watched = &served;
    bool has_succeeded = home && confine(home, &call.error) &&
                         parse(&call, command, &served, order) && call_run(&call, command->run);
    if (!has_succeeded && served.wanted)
        frames_send_wants(served.wanted);
    else
        frames_send_exit(call_conclude(&call, has_succeeded));
    watched = NULL;
}

bool served_main(const char *home_path, struct error *error)
{
    SCOPED(buffer_release) struct buffer message = BUFFER_UP_TO(COMMAND_ORDER_MAX);
    SCOPED(command_order_release) struct command_order order = {0};
    if (!file_read(STDIN_FILENO, "stdin", &message, error))
        return false;
    struct wire wire = {.in = buffer_view(&message)};
    command_order_wire(&wire, &order);
    if (!wire_is_sound(&wire))
        return error_set(error, "cannot read what keyd has sent");
    if (!frames_begin(end_if_dismissed, error))
        return false;
    run(&order, home_path);
    return true;
}
