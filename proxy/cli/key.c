#include "proxy/audit/writer.h"
#include "proxy/base/file.h"
#include "proxy/base/text.h"
#include "proxy/cli/commands.h"
#include "proxy/store/rewrite.h"

/* Like a revocation, a rotation holds even if the log cannot be written. */
static void record(struct home *home)
{
    struct error error;
    SCOPED(audit_close) struct audit_writer *writer = audit_open(home, &error);
    const struct audit_change change = {.action = "rotate", .object = "key", .name = "master"};
    if (!writer || !audit_change(writer, &change, &error))
        text_notice("warning: the change holds, but is not in the audit log: %s", error.text);
}

static bool run_rotate(struct call *call)
{
    SCOPED(home_close) struct home *home = call_open_home(call);
    PUT_OFF_STOPS();
    SCOPED(file_close) int lock = home ? folder_lock(home_path(home), &call->error) : -1;
    if (lock < 0)
        return false;
    bool done = false;
    bool finished = store_rotate_key(home_store(home), &done, &call->error);
    if (!done)
        return error_prefix(&call->error, "the master key was not rotated");
    record(home);
    text_notice("the master key is new: copy it to a safe place, and make a new backup; earlier "
                "backups need the earlier key");
    return finished;
}

const struct command key_rotate_command = {
    .name = "key rotate",
    .summary = "Encrypt the store under a new master key, and compact it",
    .details = "A running server follows. The old key is not kept, and nothing that it opens\n"
               "stays in the store. Backups made before still need it. If the command is cut\n"
               "short, the next one finishes or undoes its work.",
    .example = "coatcheck key rotate",
    .run = run_rotate,
};
