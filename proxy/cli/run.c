/* `run`: a command in a sandbox, with a proxy of its own as the only way out. */
#include <signal.h>
#include <sys/wait.h>

#include "proxy/base/file.h"
#include "proxy/cli/approval.h"
#include "proxy/cli/commands.h"
#include "proxy/cli/origin_options.h"
#include "proxy/cli/run_proxy.h"
#include "proxy/ipc/confine.h"

enum {
    STATUS_SIGNAL_BASE = 128 /* as a shell reports a death by signal */
};

/* Both processes return from here. In the proxy's, `*status` stays as it is. */
static bool run_to_end(struct call *call, int *status)
{
    struct error *error = &call->error;
    (void)stops_put_off(); /* The plan may lock the home for a moment. */
    SCOPED(run_plan_release) struct run_plan plan = {0};
    SCOPED(sandbox_close)
    struct sandbox *sandbox =
        run_plan_make(call, &plan) ? sandbox_open(&plan.sandbox, error) : NULL;
    struct sandbox_access access;
    pid_t proxy = sandbox ? sandbox_fork(&sandbox, &access, error) : -1;
    if (!proxy)
        return run_proxy(call, &plan, &access);
    return proxy > 0 && confine_process(error) && sandbox_run(sandbox, status, error);
}

/* We end as the command did: a shell leaves a loop only for a child that died of its Ctrl-C. */
static bool run_run(struct call *call)
{
    int status = 0;
    if (!run_to_end(call, &status))
        return false;
    if (WIFSIGNALED(status))
        sandbox_raise_default(WTERMSIG(status));
    call->error.text[0] = '\0';
    call->failure_status =
        WIFSIGNALED(status) ? STATUS_SIGNAL_BASE + WTERMSIG(status) : WEXITSTATUS(status);
    return call->failure_status == EXIT_STATUS_OK;
}

const struct command run_command = {
    .name = "run",
    .operands = "COMMAND...",
    .summary = "Run a command that can find no real secret, behind its own proxy",
    .details = "It needs no server and no root. The command gets placeholders, a home of its own\n"
               "and the current folder with its secrets masked. It sees the system read-only,\n"
               "and no other file. For claude, codex, gemini and opencode, a preset allows their\n"
               "hosts and grants their model's key. The exit status is the command's.",
    .example = "coatcheck run claude",
    .options =
        OPTIONS(&run_preset_option, &run_agent_option, &run_secret_option, &run_allow_option,
                &run_watch_option, &run_ask_unlisted_option, &run_strict_option, &run_quiet_option,
                &read_option, &show_option, &hide_option, &keep_env_option, &publish_option,
                &no_isolate_option, ORIGIN_OPTIONS, APPROVAL_OPTIONS),
    .run = run_run,
};
