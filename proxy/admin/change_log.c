#include "proxy/admin/change_log.h"

#include <string.h>

#include "proxy/admin/admin.h"
#include "proxy/admin/describe.h"
#include "proxy/audit/files/open.h"
#include "proxy/base/text.h"
#include "tokenizer/base/ascii.h"
#include "tokenizer/base/encode.h"
#include "tokenizer/crypto/hmac.h"

/* It ends a detail that the next record goes on with, and begins that one's. */
#define CONTINUATION "..."

enum {
    PIECE_MAX = AUDIT_DETAIL_MAX - 2 * (sizeof CONTINUATION - 1)
};

void change_log_release(struct change_log *log)
{
    text_list_clear(&log->names);
    text_list_clear(&log->summaries);
    audit_close(&log->writer);
}

/* A piece ends between two items if it can, so that a search finds each name whole. */
static struct slice take_piece(struct slice detail)
{
    if (detail.length <= PIECE_MAX)
        return detail;
    size_t end = PIECE_MAX;
    while (end && !ascii_is_one_of(detail.data[end - 1], " ,"))
        end--;
    return end ? slice_take(detail, end) : audit_take_characters(detail, PIECE_MAX);
}

static bool write_pieces(struct change_log *log, const char *name, struct slice detail,
                         struct error *error)
{
    const char *before = "";
    do {
        struct slice piece = take_piece(detail);
        detail = slice_drop(detail, piece.length);
        SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(AUDIT_DETAIL_MAX + 1);
        buffer_printf(&text, "%s%.*s%s", before, SLICE_ARGS(piece),
                      detail.length ? CONTINUATION : "");
        struct audit_change change = log->change;
        change.name = name;
        change.detail = buffer_string(&text);
        if (text.failed)
            return error_no_memory(error);
        if (!audit_change(log->writer, &change, error))
            return false;
        before = CONTINUATION;
    } while (detail.length);
    return true;
}

static bool fits(const struct buffer *text, const char *separator, const char *more, size_t limit)
{
    return buffer_length(text) + strlen(separator) + strlen(more) <= limit;
}

bool change_log_write(struct change_log *log, const struct home *home, const char *failure,
                      struct error *error)
{
    if (!log->writer)
        log->writer = audit_open(home, error);
    for (size_t i = 0; log->writer && i < log->names.count;) {
        SCOPED(buffer_release) struct buffer names = BUFFER_UP_TO(STORE_SIZE_MAX);
        SCOPED(buffer_release) struct buffer detail = BUFFER_UP_TO(STORE_SIZE_MAX);
        buffer_append_text(&names, log->names.items[i]);
        buffer_append_text(&detail, log->summaries.items[i]);
        while (++i < log->names.count && fits(&names, ",", log->names.items[i], AUDIT_NAME_MAX) &&
               fits(&detail, "; ", log->summaries.items[i], PIECE_MAX)) {
            const char *summary = log->summaries.items[i];
            if (!text_equal(log->names.items[i - 1], log->names.items[i]))
                buffer_printf(&names, ",%s", log->names.items[i]);
            buffer_printf(&detail, "%s%s", buffer_length(&detail) && *summary ? "; " : "", summary);
        }
        if (names.failed || detail.failed)
            return error_no_memory(error);
        if (!write_pieces(log, buffer_string(&names),
                          failure ? slice_of(failure) : buffer_view(&detail), error))
            return false;
    }
    return log->writer != NULL;
}

/* What is recorded without being an operation */

static bool record_digest(const struct home *home, struct audit_change change,
                          struct buffer *detail, struct error *error)
{
    change.detail = buffer_string(detail);
    return (!detail->failed || error_set(error, "cannot take its fingerprint")) &&
           audit_record_changes(home, &change, 1, error);
}

bool admin_record_new_home(const struct admin *admin, const struct actor *actor,
                           struct error *error)
{
    SCOPED(ca_root_free) struct ca_root *root = home_load_ca(admin->home, error);
    if (!root)
        return false;
    SCOPED(buffer_release) struct buffer detail = BUFFER_UP_TO(AUDIT_DETAIL_MAX);
    buffer_append_text(&detail, "sha256=");
    describe_ca_fingerprint(&detail, root);
    const struct audit_change change = {"add", "ca", "root", .actor = actor->name};
    return record_digest(admin->home, change, &detail, error);
}

/* By its digest, a copy that turns up later can be traced to whoever made it. */
bool admin_record_backup(const struct admin *admin, const struct actor *actor, struct slice backup,
                         struct error *error)
{
    SCOPED(buffer_release) struct buffer digest = BUFFER_UP_TO(HASH_SIZE_MAX);
    SCOPED(buffer_release) struct buffer detail = BUFFER_UP_TO(AUDIT_DETAIL_MAX);
    hash_append(&digest, HASH_SHA256, backup);
    buffer_append_text(&detail, "sha256=");
    hex_encode(&detail, buffer_view(&digest));
    detail.failed |= digest.failed;
    const struct audit_change change = {"backup", "store", "backup", .actor = actor->name};
    return record_digest(admin->home, change, &detail, error);
}
