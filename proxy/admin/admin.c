#include "proxy/admin/admin.h"

#include <stdlib.h>
#include <string.h>

#include "proxy/admin/change_log.h"
#include "proxy/admin/internal.h"
#include "proxy/base/clock.h"
#include "proxy/base/file.h"
#include "proxy/policy/snapshot/edit.h"
#include "proxy/state/meter.h"
#include "proxy/store/load.h"
#include "proxy/store/rewrite.h"
#include "tokenizer/shape/shape.h"
#include "tokenizer/swap/placeholder.h"

static bool stage_key(struct batch *batch, const struct admin_op *op)
{
    (void)op;
    return batch_log(batch, "master", NULL);
}

static const struct verb_row {
    const char *action;
    const char *object; /* NULL: the type's noun */
    admin_stage *stage;
    /* It changes more than records, which it does itself when it is staged for the last time. */
    bool writes_itself;
} verbs[] = {
    [ADMIN_ADD] = {"add", NULL, stage_add, false},
    [ADMIN_IMPORT] = {"import", NULL, stage_add, false},
    [ADMIN_ADD_SAFEGUARD] = {"add", NULL, stage_add, false},
    [ADMIN_EDIT] = {"edit", NULL, stage_edit, false},
    [ADMIN_ROTATE] = {"rotate", NULL, stage_edit, false},
    [ADMIN_PAUSE] = {"pause", NULL, stage_pause, false},
    [ADMIN_RESUME] = {"resume", NULL, stage_pause, false},
    [ADMIN_REMOVE] = {"remove", NULL, stage_remove, false},
    [ADMIN_EXPIRE] = {"expire", NULL, stage_expire, false},
    [ADMIN_DISCLOSE_KEY] = {"disclose", NULL, stage_disclose, false},
    [ADMIN_APPLY_POLICY] = {"apply", "policy", stage_policy, false},
    [ADMIN_ENROL] = {"enrol", "agent", stage_enrol, false},
    [ADMIN_ALLOW] = {"allow", "approval", stage_answer, true},
    [ADMIN_DENY] = {"deny", "approval", stage_answer, true},
    [ADMIN_REVOKE] = {"revoke", "approval", stage_revoke, false},
    [ADMIN_IMPORT_CA] = {"import", "ca", stage_ca, true},
    [ADMIN_ROTATE_CA] = {"rotate", "ca", stage_ca, true},
    [ADMIN_ROTATE_KEY] = {"rotate", "key", stage_key, true},
    [ADMIN_RESTORE] = {"restore", "store", stage_restore, true},
};

void admin_result_release(struct admin_result *result)
{
    text_list_clear(&result->warnings);
    text_list_clear(&result->names);
    text_list_clear(&result->differences);
    text_list_clear(&result->unlisted_secrets);
    snapshot_release(&result->before);
    snapshot_release(&result->after);
    if (result->record)
        record_release(result->type, result->record);
    free(result->record);
    *result = (struct admin_result){0};
}

/* One call of admin_apply. */
struct admin_request {
    const struct admin_op *ops;
    size_t count;
    struct batch batch;
    uint64_t generation; /* of the store that the batch was staged on */
    bool only_narrows;
};

static struct snapshot *edit_snapshot(struct batch *batch, const struct snapshot *before)
{
    struct error *error = &batch->error->text;
    SCOPED(snapshot_edit_free)
    struct snapshot_edit *edit = snapshot_edit_begin(before, NULL, error);
    for (const struct batch_entry *entry = batch->first; edit && entry; entry = entry->next) {
        if (entry->type->id < RECORD_SNAPSHOT_TYPES && batch_entry_is_changed(entry) &&
            !(entry->after ? snapshot_edit_add(edit, entry->type,
                                               (struct record_array){entry->after, 1}, error)
                           : snapshot_edit_set(edit, entry->type, slice_of(entry->name),
                                               (struct slice){0}, error)))
            return NULL;
    }
    return edit ? snapshot_edit_finish(edit, store_generation(batch->txn), SNAPSHOT_WHOLE, error)
                : NULL;
}

/*
 * A policy's outcome is compiled as the proxy would compile it, so that no file can leave a home
 * unusable. A home that is unusable already may still be mended by one.
 */
static bool preview(struct batch *batch)
{
    struct admin_result *result = batch->result;
    result->before = snapshot_preview(batch->txn, &batch->error->text);
    if (!result->before)
        return !batch->is_dry || batch_fail(batch, ADMIN_UNAVAILABLE);
    result->after = edit_snapshot(batch, result->before);
    return result->after != NULL;
}

static bool check_expected(struct batch *batch, const struct admin_op *op)
{
    if (!op->is_expected)
        return true;
    const struct batch_entry *entry = batch_get(batch, op->type, op->name);
    if (!entry || op->is_expected(op->context, entry->after))
        return entry != NULL;
    error_set(&batch->error->text, "the %s %s is not at the version that was expected",
              op->type->noun, op->name);
    return batch_fail(batch, ADMIN_UNEXPECTED);
}

/* A front end that read the record again afterwards might find another operator's change in it. */
static bool copy_outcome(struct batch *batch, const struct admin_op *op)
{
    struct admin_result *result = batch->result;
    if (op->verb >= ADMIN_REMOVE)
        return true;
    const struct batch_entry *entry =
        batch_find(batch, op->type, op->record ? result->names.items[0] : op->name);
    if (!entry || !entry->after)
        return entry != NULL;
    result->type = op->type;
    result->record = calloc(1, op->type->size);
    return (result->record && record_copy(op->type, result->record, entry->after)) ||
           batch_lacks_memory(batch);
}

static bool stage(struct admin_request *request)
{
    struct batch *batch = &request->batch;
    batch_clear(batch);
    admin_result_release(batch->result);
    request->generation = store_generation(batch->txn);
    batch->error->code = ADMIN_INVALID;
    for (batch->op = 0; batch->op < request->count; batch->op++) {
        const struct admin_op *op = &request->ops[batch->op];
        batch->error->op = batch->op;
        if (request->count > 1 && op->verb >= ADMIN_APPLY_POLICY)
            return error_set(&batch->error->text, "that operation must be alone in its batch");
        if (!authorize(batch, op) || !check_expected(batch, op))
            return false;
        bool is_issued = batch->issuer && op->verb == ADMIN_ADD;
        if (!(is_issued ? stage_issue : verbs[op->verb].stage)(batch, op) ||
            !batch_log_side_effects(batch, op->name ? op->name : POLICY_LOGGED_NAME))
            return false;
    }
    if (!batch_follow_owners(batch) || !batch_check(batch) ||
        !copy_outcome(batch, &request->ops[0]))
        return false;
    batch->error->op = request->count;
    return request->ops[0].verb != ADMIN_APPLY_POLICY ||
           (lint_policy(batch, &request->ops[0]) && preview(batch) && report_policy(batch));
}

static bool holds_secret(const struct admin_request *request, const struct snapshot *snapshot,
                         struct slice text)
{
    for (size_t i = 0; i < request->count; i++) {
        const struct secret *value = request->ops[i].value;
        if (value && shape_is_guardable(value) && placeholder_reveals(text, value))
            return true;
    }
    const struct scan_rules rules = {.shared = snapshot ? snapshot_matcher(snapshot) : NULL};
    return snapshot && scan_text(&rules, text) != SCAN_CLEAN;
}

/* A policy's differences are printed too, so they cannot simply be left out of the log. */
static bool may_go_without_summary(const struct admin_request *request)
{
    for (const struct batch_entry *entry = request->batch.first; entry; entry = entry->next) {
        if (entry->after && !entry->before)
            return false;
    }
    return !request->batch.result->differences.count && !batch_widens(&request->batch);
}

/*
 * Names and settings are stored, logged and shown in the clear, and a URL with a token in it is a
 * likely mistake. A revocation must not fail for that, so it goes ahead with a barer record. A
 * value that is too short to guard may be ordinary text in a setting, so it is only masked in the
 * log.
 */
static bool keep_secrets_out(struct admin_request *request)
{
    struct batch *batch = &request->batch;
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(STORE_SIZE_MAX);
    for (size_t i = 0; i < batch->names.count; i++)
        buffer_printf(&text, "%s\n%s\n", batch->names.items[i], batch->summaries.items[i]);
    if (text.failed)
        return batch_lacks_memory(batch);
    /* A damaged record fails the snapshot, and must not stop the change that removes it. */
    struct error damage;
    SCOPED(snapshot_release)
    struct snapshot *snapshot = snapshot_load_for_text(batch->txn, buffer_view(&text), &damage);
    bool is_bare = holds_secret(request, snapshot, buffer_view(&text));
    if (is_bare && !may_go_without_summary(request))
        return error_set(&batch->error->text, "a name or a setting holds a real secret; in a path, "
                                              "write * where the secret would be");
    const struct scan_rules rules =
        snapshot ? guarded_in_records(snapshot) : (struct scan_rules){0};
    for (size_t i = 0; i < batch->summaries.count; i++) {
        char *summary = batch->summaries.items[i];
        if (is_bare)
            explicit_bzero(summary, strlen(summary));
        if (snapshot && *summary && scan_mask(&rules, summary, strlen(summary)) == SCAN_FAILED)
            return batch_lacks_memory(batch);
    }
    return true;
}

/* A disclosure has put its summary in place already, with its agent's subject. */
static bool replace_summaries(struct batch *batch, const struct admin_op *first)
{
    const char *summary = first->verb == ADMIN_DISCLOSE_KEY ? NULL : first->summary;
    if (!summary || !batch->names.count)
        return true;
    SCOPED(text_list_clear) struct text_list names = batch->names;
    batch->names = (struct text_list){0};
    text_list_clear(&batch->summaries);
    return (text_list_append(&batch->names, names.items[0]) &&
            text_list_append(&batch->summaries, summary)) ||
           batch_lacks_memory(batch);
}

/*
 * Changing a record that was put back leaves its table's sum wrong, which is noticed. But a pause
 * that found an old, paused version in place would change nothing, and be lost without a trace.
 */
static bool confirm_if_idle(struct batch *batch, const struct admin_op *op)
{
    return batch->names.count || !op->type ||
           store_check_table(batch->txn, record_table(op->type), &batch->error->text) ||
           batch_fail(batch, ADMIN_UNAVAILABLE);
}

/* Stages and checks the batch, and changes nothing. Only a restore has to write to find out. */
static bool prepare(struct admin_request *request)
{
    struct batch *batch = &request->batch;
    const struct admin_op *first = &request->ops[0];
    enum store_access access = first->verb == ADMIN_RESTORE ? STORE_WRITE : STORE_READ;
    SCOPED(store_abort)
    struct store_txn *txn = store_begin(home_store(batch->home), access, &batch->error->text);
    batch->txn = txn;
    if (txn && stage(request) && confirm_if_idle(batch, first) && replace_summaries(batch, first) &&
        keep_secrets_out(request))
        return true;
    /* The result may quote settings that have not been found free of secrets. */
    admin_result_release(batch->result);
    return false;
}

static void remove_meters(const struct batch *batch)
{
    for (const struct batch_entry *entry = batch->first; entry; entry = entry->next) {
        bool is_metered = entry->type == &agent_record_type || entry->type == &secret_record_type;
        if (is_metered && entry->before && entry->is_removed)
            meter_remove(batch->home, entry->before);
    }
}

/*
 * The home's lock keeps other operators out, but not a server, which may have stored a token in
 * one of these records since they were read. The batch is then staged again, so that none is lost.
 */
static bool commit(struct admin_request *request, bool is_logged)
{
    struct batch *batch = &request->batch;
    struct store *store = home_store(batch->home);
    struct error *error = &batch->error->text;
    if (request->ops[0].verb == ADMIN_ROTATE_KEY) {
        bool is_finished = store_rotate_key(store, &batch->result->has_changed, error);
        if (!batch->result->has_changed)
            error_prefix(error, "the master key was not rotated");
        return (is_finished && batch->result->has_changed) || batch_fail(batch, ADMIN_UNAVAILABLE);
    }
    SCOPED(store_abort) struct store_txn *txn = store_begin(store, STORE_WRITE, error);
    if (!txn)
        return batch_fail(batch, ADMIN_UNAVAILABLE);
    batch->txn = txn;
    batch->is_final = true;
    store_give_notice(txn);
    bool is_current =
        store_generation(txn) == request->generation && !verbs[request->ops[0].verb].writes_itself;
    if (!is_current && !stage(request))
        return false;
    if (!is_current && !is_logged && batch_widens(batch)) {
        error_set(error, "nothing was changed, since a server changed the same record; try again");
        return batch_fail(batch, ADMIN_CONFLICT);
    }
    batch->result->has_changed =
        batch_write(batch) && (store_commit(&txn, error) || batch_fail(batch, ADMIN_UNAVAILABLE));
    if (batch->result->has_changed)
        remove_meters(batch);
    return batch->result->has_changed;
}

/* The log's writer needs the store, so no transaction is open while it records. */
static bool commit_and_log(struct admin_request *request)
{
    struct batch *batch = &request->batch;
    const struct admin_op *first = &request->ops[0];
    const struct verb_row *verb = &verbs[first->verb];
    SCOPED(change_log_release)
    struct change_log log = {{verb->action, verb->object ? verb->object : first->type->noun,
                              .actor = batch->actor->name},
                             .names = batch->names,
                             .summaries = batch->summaries};
    batch->names = batch->summaries = (struct text_list){0};
    struct error later;
    if (!batch_widens(batch)) {
        bool is_made = commit(request, false);
        return (!batch->result->has_changed || change_log_write(&log, batch->home, NULL, &later) ||
                batch_warn(batch, "the %s holds, but is not in the audit log: %s",
                           first->verb == ADMIN_DENY ? "denial" : "change", later.text)) &&
               is_made;
    }
    if (request->only_narrows) {
        error_set(&batch->error->text, "only what takes access away can be done");
        return batch_fail(batch, ADMIN_UNAVAILABLE);
    }
    bool is_approval = first->verb == ADMIN_ALLOW;
    if (!change_log_write(&log, batch->home, NULL, &batch->error->text)) {
        error_prefix(&batch->error->text, "nothing was %s, since the audit log cannot record it",
                     is_approval                         ? "approved"
                     : first->verb == ADMIN_DISCLOSE_KEY ? "handed out"
                                                         : "changed");
        return batch_fail(batch, ADMIN_UNAVAILABLE);
    }
    if (commit(request, true))
        return true;
    log.change.action = "abandon";
    if (!change_log_write(&log, batch->home, batch->error->text.text, &later) &&
        !batch_warn(batch, "the audit log shows this %s, though it failed: %s",
                    is_approval ? "approval" : "change", later.text))
        return batch_lacks_memory(batch);
    return false;
}

/* The lock makes what was checked and logged what is committed, and in the order of the log. */
static bool make(struct admin_request *request)
{
    struct batch *batch = &request->batch;
    BLOCK_STOP_SIGNALS();
    SCOPED(file_close) int lock = folder_lock(home_path(batch->home), &batch->error->text);
    batch->now_ms = clock_wall_ms();
    return lock >= 0 && prepare(request) && (!batch->names.count || commit_and_log(request));
}

bool admin_apply(const struct admin *admin, const struct actor *actor, const struct admin_op *ops,
                 size_t count, bool dry_run, struct admin_result *result, struct admin_error *error)
{
    *error = (struct admin_error){ADMIN_UNAVAILABLE, .op = count};
    struct admin_request request = {ops, count, .only_narrows = admin->only_narrows,
                                    .batch = {admin->home, actor, .now_ms = clock_wall_ms(),
                                              .is_dry = dry_run, .result = result, .error = error}};
    bool is_applied = !count || (dry_run ? prepare(&request) : make(&request));
    result->has_changed |= dry_run && is_applied && request.batch.names.count;
    batch_clear(&request.batch);
    return is_applied;
}
