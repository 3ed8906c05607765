#include "proxy/cli/change.h"

#include "proxy/audit/writer.h"
#include "proxy/base/clock.h"
#include "proxy/base/text.h"
#include "proxy/store/file.h"

enum {
    DETAIL_MAX = 16 * 1024 * 1024
};

static struct store_txn *begin_and_apply(struct call *call, struct home *home,
                                         struct change *change)
{
    buffer_clear(&change->detail);
    struct store_txn *txn = store_begin(home_store(home), STORE_WRITE, &call->error);
    if (txn && !change->apply(call, txn, change))
        store_abort(&txn);
    return txn;
}

static bool record(struct home *home, const struct change *change, const char *action,
                   const char *detail, struct error *error)
{
    const struct audit_change entry = {
        .action = action,
        .object = change->object,
        .name = change->name,
        .detail = detail[0] ? detail : NULL,
    };
    SCOPED(audit_close) struct audit_writer *writer = audit_open(home, error);
    return writer && audit_change(writer, &entry, error);
}

static bool commit_then_record(struct call *call, struct home *home, struct change *change,
                               struct store_txn **txn)
{
    if (!store_commit(txn, &call->error))
        return false;
    struct error error;
    if (!record(home, change, change->action, buffer_string(&change->detail), &error))
        text_notice("warning: the change holds, but is not in the audit log: %s", error.text);
    return true;
}

/* The log's writer needs the store, so the transaction cannot stay open while it records. */
static bool record_then_commit(struct call *call, struct home *home, struct change *change)
{
    if (!record(home, change, change->action, buffer_string(&change->detail), &call->error))
        return error_prefix(&call->error,
                            "nothing was changed, since the audit log cannot record it");
    SCOPED(store_abort) struct store_txn *txn = begin_and_apply(call, home, change);
    if (txn && store_commit(&txn, &call->error))
        return true;
    struct error error;
    if (!record(home, change, "abandon", call->error.text, &error))
        text_notice("warning: the audit log shows this change, though it failed: %s", error.text);
    return false;
}

static bool make_while_locked(struct call *call, struct home *home, struct change *change)
{
    SCOPED(store_abort) struct store_txn *txn = begin_and_apply(call, home, change);
    if (!txn || change->needless)
        return txn != NULL;
    if (change->only_narrows)
        return commit_then_record(call, home, change, &txn);
    store_abort(&txn);
    return record_then_commit(call, home, change);
}

bool change_make(struct call *call, struct home *home, struct change *change)
{
    /* So that what was rehearsed and recorded is what is made, and in the order of the log. */
    SCOPED(file_close) int lock = folder_lock(home_path(home), &call->error);
    if (lock < 0)
        return false;
    change->key = home_master_key(home);
    change->now_ms = clock_wall_ms();
    change->detail = BUFFER_UP_TO(DETAIL_MAX);
    bool made = make_while_locked(call, home, change);
    buffer_release(&change->detail);
    return made;
}
