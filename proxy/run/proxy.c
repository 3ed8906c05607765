#include "proxy/run/proxy.h"

#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "proxy/base/file.h"
#include "proxy/base/text.h"

#define KILLED "the proxy's supervisor was killed"

bool run_proxy_start(struct run_proxy *proxy, struct node_settings *settings, struct error *error)
{
    proxy->receipt = BUFFER_UP_TO(4 * (size_t)CONTROL_TEXT_MAX);
    SCOPED(file_close)
    int file = settings_bind(settings, error) ? settings_write(settings, error) : -1;
    if (file < 0)
        return false;
    char kinds[SERVER_PLANS_MAX + 1] = "";
    for (size_t i = 0; i < settings->server.listener_count; i++)
        kinds[i] = (char)('0' + settings->server.listeners[i].kind);
    int fds[1 + 2 * SERVER_PLANS_MAX] = {file};
    size_t count = 1 + settings_list_sockets(settings, fds + 1);
    bool is_started =
        child_start(&proxy->supervisor, ROLE_SUPERVISOR, kinds, STDERR_FILENO, fds, count, error);
    settings_release(settings);
    return is_started;
}

/* Until it says that it is ready, or has said its last. `error` gets what it says of a failure. */
static bool hear_supervisor(struct run_proxy *proxy, struct error *error)
{
    struct control_message message;
    while (control_receive(proxy->supervisor.control, &message)) {
        if (message.kind == CONTROL_READY)
            return true;
        if (message.kind == CONTROL_FAILED)
            error_set(error, "%s", message.text);
        if (message.kind == CONTROL_RECEIPT)
            text_append_printable_lines(&proxy->receipt, slice_of(message.text));
    }
    return false;
}

bool run_proxy_await(struct run_proxy *proxy, struct error *error)
{
    struct error cause = {KILLED};
    return hear_supervisor(proxy, &cause) || error_set(error, "%s", cause.text);
}

bool run_proxy_stop(struct run_proxy *proxy, struct error *error)
{
    struct child *supervisor = &proxy->supervisor;
    if (!supervisor->pid)
        return true;
    shutdown(supervisor->control, SHUT_WR);
    error_set(error, KILLED);
    while (hear_supervisor(proxy, error))
        continue;
    int status = 0;
    waitpid(supervisor->pid, &status, 0);
    supervisor->pid = 0;
    file_close(&supervisor->control);
    return status == 0;
}

void run_proxy_release(struct run_proxy *proxy)
{
    (void)!run_proxy_stop(proxy, ERROR_IGNORED);
    buffer_release(&proxy->receipt);
}
