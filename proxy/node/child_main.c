#include "proxy/node/child_main.h"

#include <openssl/ssl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proxy/admin/admin.h"
#include "proxy/audit/files/open.h"
#include "proxy/base/file.h"
#include "proxy/base/text.h"
#include "proxy/console/console.h"
#include "proxy/ipc/confine.h"
#include "proxy/ipc/lookup.h"
#include "proxy/keyd/channels.h"
#include "proxy/node/internal.h"
#include "proxy/node/subprocess_set.h"
#include "proxy/node/supervisor.h"

/* keyd. */

static void reject(enum keyd_client client, const char *reason)
{
    struct error text;
    error_set(&text, "%s %s", role_name(client == KEYD_WORKER ? ROLE_WORKER : ROLE_CONSOLE),
              reason);
    control_send(CONTROL_FD, CONTROL_REJECTED, text.text, NULL);
}

static void record_death(const struct home *home, char *text)
{
    const char *role = strsep(&text, " ");
    const struct audit_change death = {"died", "process", role, text, .actor = "system:supervisor"};
    struct error error;
    if (!audit_record_changes(home, &death, 1, &error))
        text_notice("warning: that death is not in the audit log: %s", error.text);
    control_send(CONTROL_FD, CONTROL_RECORDED, NULL, NULL);
}

static void obey_as_keyd(struct keyd *keyd, struct control_message *message)
{
    enum keyd_client client = message->kind == CONTROL_WORKER ? KEYD_WORKER : KEYD_CONSOLE;
    struct error error;
    if (message->kind == CONTROL_DEATH)
        record_death(keyd->setup.home, message->text);
    else if (message->kind == CONTROL_RETIRE)
        link_withdraw(&keyd->link);
    else if (message->fds.count != IPC_CHANNELS)
        ipc_fds_close(&message->fds);
    else if (!channels_attach(keyd, client, message->fds.items, &error))
        reject(client, error.text);
}

static struct home *open_home(const char *path, struct error *error)
{
    struct home *home = home_open(path, error);
    const struct actor actor = home && home_is_new(home) ? actor_of_process() : (struct actor){0};
    if (actor.name[0] && !admin_record_new_home(&(struct admin){.home = home}, &actor, error))
        text_notice("warning: the new CA is not in the audit log: %s", error->text);
    return home;
}

static size_t list_tls_addresses(const struct server_options *server,
                                 struct ip addresses[static SERVER_PLANS_MAX])
{
    size_t count = 0;
    for (size_t i = 0; i < server->listener_count; i++) {
        if (server->listeners[i].kind == LISTENER_TLS)
            addresses[count++] = server->listeners[i].address.ip;
    }
    return count;
}

static bool run_keyd(command_lookup *look_up_command, struct error *error)
{
    SCOPED(overlay_release) struct overlay overlay = {0};
    SCOPED(settings_release) struct node_settings settings = {0};
    struct metrics *metrics = NULL;
    /* A channel's thread may still be in OpenSSL's own destructor when this process exits. */
    if (!(OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, NULL) || error_no_memory(error)) ||
        !child_read_settings(&settings, &overlay, &metrics, error))
        return false;
    SCOPED(home_close) struct home *home = open_home(settings.home_path, error);
    bool is_run = settings.run.id[0] != '\0';
    if (!home || (!is_run && !subprocess_prepare(&settings, error)) ||
        !confine_process(CONFINE_KEYD, error))
        return false;
    struct ip tls_addresses[SERVER_PLANS_MAX];
    const struct keyd_setup setup = {
        .home = home,
        .overlay = &overlay,
        .metrics = metrics,
        .health = is_run ? NULL : &metrics->health,
        .console = settings.has_console ? &settings.console_place : NULL,
        .tls_addresses = tls_addresses,
        .tls_address_count = list_tls_addresses(&settings.server, tls_addresses),
        .tls_hosts = settings.tls_hosts,
        .announces_approvals = is_run,
        .sweeps = !is_run,
        .reject = reject,
        .start_subprocess = is_run ? NULL : subprocess_ask,
        .look_up_command = look_up_command,
    };
    SCOPED(keyd_release) struct keyd keyd = {.link = CONSOLE_LINK_NONE};
    if (!keyd_start(&keyd, &setup, error))
        return false;
    const struct ipc_fds place_lock = {settings.has_console, {keyd.link.place_lock_fd}};
    control_send(CONTROL_FD, CONTROL_READY, NULL, &place_lock);
    for (struct control_message message; control_receive(CONTROL_FD, &message);)
        obey_as_keyd(&keyd, &message);
    channels_await_all();
    return true;
}

/* The resolver. */

static bool run_resolver(const char *argument, struct error *error)
{
    (void)argument;
    (void)signal(SIGCHLD, SIG_IGN); /* Each look-up's child then needs no waiting for. */
    if (!confine_process(CONFINE_RESOLVER, error))
        return false;
    control_send(CONTROL_FD, CONTROL_READY, NULL, NULL);
    struct pollfd sources[] = {{CONTROL_FD, POLLRDHUP, 0},
                               {RESOLVER_REQUESTS_FD, POLLIN | POLLRDHUP, 0}};
    while (!sources[0].revents) {
        if (poll(sources, COUNT_OF(sources), -1) <= 0 || !sources[1].revents)
            continue;
        if (sources[1].revents & (POLLHUP | POLLRDHUP))
            sources[1].fd = -1;
        else
            lookup_serve(RESOLVER_REQUESTS_FD);
    }
    return true;
}

/* The console. */

static bool read_certificate(struct pem *pem, struct error *error)
{
    SCOPED(file_close) int file = CONSOLE_CERTIFICATE_FD;
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO((size_t)4 * CONSOLE_PEM_MIB_MAX << 20);
    return (lseek(file, 0, SEEK_SET) == 0 ||
            error_set_errno(error, "cannot read its certificate")) &&
           file_read(file, "its certificate", &text, error) &&
           pem_read(pem, buffer_view(&text), error);
}

static bool run_console(const char *has_certificate, struct error *error)
{
    SCOPED(pem_release) struct pem certificate = {0};
    size_t descriptors = child_claim_descriptors();
    int channels[IPC_CHANNELS];
    for (int i = 0; i < IPC_CHANNELS; i++)
        channels[i] = CONSOLE_CHANNELS_FD + i;
    struct listener_plan listener = {.is_bound = true, .stream_fd = CONSOLE_LISTENER_FD};
    const struct metrics *metrics = child_map_metrics(CONSOLE_METRICS_FD, PROT_READ, error);
    /* OpenSSL reads its configuration when it starts, which it cannot do later. */
    if (!metrics || !(OPENSSL_init_ssl(OPENSSL_INIT_LOAD_CONFIG, NULL) || error_no_memory(error)) ||
        (has_certificate && !read_certificate(&certificate, error)) ||
        !confine_process(CONFINE_CONSOLE, error))
        return false;
    SCOPED(loop_free) struct loop *loop = loop_new();
    if (!loop)
        return error_set_errno(error, "cannot make an event loop");
    const struct console_setup setup = {loop,        &listener,
                                        channels,    has_certificate ? &certificate : NULL,
                                        descriptors, &metrics->health};
    SCOPED(console_free) struct console *console = console_new(&setup, error);
    return console && child_serve(loop, NULL, NULL, error);
}

/* Subprocesses. */

static int run_subprocess(enum role role, child_command *run_command)
{
    (void)signal(SUBPROCESS_STOP_SIGNAL, SIG_DFL);
    SCOPED(overlay_release) struct overlay overlay = {0};
    SCOPED(settings_release) struct node_settings settings = {0};
    struct error error = {0};
    bool is_read = settings_read(SETTINGS_FD, &settings, &overlay, &error);
    close(SETTINGS_FD);
    close(CONTROL_FD);
    if (is_read && (role == ROLE_FETCH ? run_fetch(&settings, &error)
                                       : run_command(settings.home_path, &error)))
        return EXIT_SUCCESS;
    text_notice("warning: the process %s failed: %s", role_name(role), error.text);
    return EXIT_FAILURE;
}

/* Any of them. */

/*
 * A terminal and systemd signal a whole group, but only the supervisor may end a child in good
 * order. If the supervisor dies, the kernel ends the child. A worker cannot undo that.
 */
static bool attach_to_parent(enum role role)
{
    sigset_t blocked;
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGTERM);
    sigaddset(&blocked, SIGINT);
    sigaddset(&blocked, SIGHUP);
    sigprocmask(SIG_SETMASK, &blocked, NULL);
    (void)signal(SIGPIPE, SIG_IGN);
    (void)prctl(PR_SET_NAME, role_name(role), 0, 0, 0);
    struct pollfd parent = {CONTROL_FD, 0, 0};
    return prctl(PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0) == 0 && poll(&parent, 1, 0) == 0;
}

int child_main(char *const *words, command_lookup *look_up_command, child_command *run_command)
{
    static bool (*const mains[])(const char *argument, struct error *error) = {
        [ROLE_WORKER] = run_worker,
        [ROLE_RESOLVER] = run_resolver,
        [ROLE_CONSOLE] = run_console,
        [ROLE_SUPERVISOR] = supervise_for_parent,
    };
    enum role role = 0;
    while (role <= ROLE_FETCH && !text_equal(words[0], role_name(role)))
        role++;
    struct stat control;
    if (role > ROLE_FETCH || fstat(CONTROL_FD, &control) || !S_ISSOCK(control.st_mode)) {
        text_notice(PROCESS_WORD " is only for the processes that 'serve' and 'run' start");
        return EXIT_FAILURE;
    }
    if (!attach_to_parent(role))
        return EXIT_FAILURE;
    if (role >= COUNT_OF(mains))
        return run_subprocess(role, run_command);
    struct error error = {0};
    if (role == ROLE_KEYD ? run_keyd(look_up_command, &error) : mains[role](words[1], &error))
        return EXIT_SUCCESS;
    control_send(CONTROL_FD, CONTROL_FAILED, error.text, NULL);
    return EXIT_FAILURE;
}
