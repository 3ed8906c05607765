#include "proxy/admin/change.h"

#include <string.h>

#include "proxy/audit/writer.h"
#include "proxy/base/clock.h"
#include "proxy/base/file.h"
#include "proxy/base/text.h"
#include "proxy/policy/snapshot/guarded.h"
#include "tokenizer/scan/scan.h"
#include "tokenizer/shape/shape.h"
#include "tokenizer/swap/placeholder.h"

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

static bool shows_secret(const struct snapshot *snapshot, const struct change *change,
                         struct slice text)
{
    if (change->value && shape_is_guardable(change->value) &&
        placeholder_reveals(text, change->value))
        return true;
    const struct scan_rules rules = {.shared = snapshot ? snapshot_matcher(snapshot) : NULL};
    return snapshot && scan_text(&rules, text) != SCAN_CLEAN;
}

/* Names and settings are stored, logged and shown in the clear. A URL with a token is a likely
 * slip. */
static bool keep_secrets_out(struct call *call, const struct snapshot *snapshot,
                             struct change *change)
{
    if (!shows_secret(snapshot, change, slice_of(change->name)) &&
        !shows_secret(snapshot, change, buffer_view(&change->detail)))
        return true;
    if (!change->only_narrows || strcmp(change->action, "add") == 0)
        return error_set(&call->error, "a name or a setting holds a real secret; in a path, write "
                                       "* where the secret would be");
    buffer_clear(&change->detail); /* A revocation goes ahead, with a barer record. */
    return true;
}

/* What is too short to guard may be ordinary text in a setting, so it is only kept out of the log.
 */
static bool mask_detail(struct call *call, const struct snapshot *snapshot, struct change *change)
{
    size_t length = buffer_length(&change->detail);
    if (!snapshot || !length)
        return true;
    const struct scan_rules rules = guarded_in_records(snapshot);
    return scan_mask(&rules, buffer_bytes(&change->detail), length) != SCAN_FAILED ||
           error_set(&call->error, "out of memory");
}

static bool make_while_locked(struct call *call, struct home *home, struct change *change)
{
    /* A damaged record fails the snapshot, and must not stop the change that removes it. */
    struct error ignored;
    SCOPED(snapshot_release) struct snapshot *snapshot = snapshot_load(home, NULL, &ignored);
    SCOPED(store_abort) struct store_txn *txn = begin_and_apply(call, home, change);
    if (!txn || change->needless)
        return txn != NULL;
    if (!keep_secrets_out(call, snapshot, change) || !mask_detail(call, snapshot, change))
        return false;
    if (change->only_narrows)
        return commit_then_record(call, home, change, &txn);
    store_abort(&txn);
    return record_then_commit(call, home, change);
}

bool change_make(struct call *call, struct home *home, struct change *change)
{
    PUT_OFF_STOPS();
    /* So that what was rehearsed and recorded is what is made, and in the order of the log. */
    SCOPED(file_close) int lock = folder_lock(home_path(home), &call->error);
    if (lock < 0)
        return false;
    change->now_ms = clock_wall_ms();
    change->detail = BUFFER_UP_TO(DETAIL_MAX);
    bool made = make_while_locked(call, home, change);
    buffer_release(&change->detail);
    return made;
}
