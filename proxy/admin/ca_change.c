/* Importing or rotating the CA, at once or after an overlap. */
#include "proxy/admin/describe.h"
#include "proxy/admin/internal.h"
#include "tokenizer/base/duration.h"

static bool begin_overlap(struct batch *batch, const struct admin_op *op, struct ca_root *present)
{
    struct error *error = &batch->error->text;
    /* Agents may already trust the one that waits, and nothing else to come. */
    if (ca_root_successor(present)) {
        error_set(error, "an overlap is under way; see 'coatcheck ca show', and end it with "
                         "'coatcheck ca rotate --finish'");
        return batch_fail(batch, ADMIN_CONFLICT);
    }
    time_t handover = (batch->now_ms + op->duration_ms) / 1000;
    if (handover > ca_root_expiry(present))
        handover = ca_root_expiry(present);
    if (handover >= ca_root_expiry(op->ca))
        return error_set(error, "the new CA would expire before the overlap ends");
    batch->result->handover_ms = 1000 * handover;
    return ca_root_set_successor(present, op->ca, handover) || batch_lacks_memory(batch);
}

bool stage_ca(struct batch *batch, const struct admin_op *op)
{
    struct error *error = &batch->error->text;
    /* This does not read the present CA, so it also replaces a damaged one. */
    bool is_at_once = op->ca && !op->duration_ms;
    bool has_overlap = op->ca && op->duration_ms;
    /* A key that was made here and replaces the old one at once is the remedy for a theft. */
    batch->widens |= !is_at_once || op->verb != ADMIN_ROTATE_CA;
    SCOPED(ca_root_free)
    struct ca_root *present = is_at_once ? NULL : home_get_ca(batch->txn, error);
    if (!is_at_once && !present)
        return batch_fail(batch, ADMIN_UNAVAILABLE);
    const struct ca_root *next = op->ca ? op->ca : ca_root_successor(present);
    if (!next)
        return error_set(error, "no overlap is under way");
    SCOPED(buffer_release) struct buffer summary = BUFFER_UP_TO(STORE_SIZE_MAX);
    buffer_append_text(&summary, "sha256=");
    describe_ca_fingerprint(&summary, next);
    if (has_overlap) {
        if (!begin_overlap(batch, op, present))
            return false;
        char handover[MOMENT_TEXT_SIZE];
        moment_format(batch->result->handover_ms, handover);
        buffer_printf(&summary, " signs_from=%s", handover);
    }
    if (batch->is_final && !home_put_ca(batch->txn, has_overlap ? present : next, error))
        return batch_fail(batch, ADMIN_UNAVAILABLE);
    return batch_log(batch, "root", &summary);
}
