#include "proxy/audit/appender.h"

#include <errno.h>
#include <fcntl.h>
#include <openssl/evp.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proxy/base/clock.h"
#include "proxy/base/file.h"

enum {
    BATCH_SIZE = 64 * 1024,
    /* Enough for the end of every request that can be under way when the disk fills. */
    WAITING_MAX = 8 << 20,
    WAITING_LEAKS_MAX = WAITING_MAX + (2 << 20),
    DAY_MS = 24 * 60 * 60 * 1000,
};

bool audit_file_lock(const struct audit_file *file)
{
    return flock(file->fd, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK;
}

bool audit_appender_init(struct audit_appender *appender, const struct audit_backend *backend,
                         struct error *error)
{
    *appender = (struct audit_appender){
        .backend = backend,
        .hasher = audit_hasher_new(error),
        .file.fd = -1,
        .unusable = true,
        .full_size = AUDIT_FILE_SIZE_DEFAULT,
        .waiting = BUFFER_UP_TO(WAITING_LEAKS_MAX + AUDIT_LINE_MAX),
        .lines = BUFFER_UP_TO(BATCH_SIZE + AUDIT_LINE_MAX),
    };
    return appender->hasher != NULL;
}

void audit_appender_release(struct audit_appender *appender)
{
    file_close(&appender->file.fd);
    EVP_MD_CTX_free(appender->hasher);
    buffer_release(&appender->waiting);
    buffer_release(&appender->lines);
}

void audit_appender_use(struct audit_appender *appender, const struct audit_file *file)
{
    if (!appender->file.name.number) {
        appender->head = file->head;
        appender->after_crash = file->after_crash;
    }
    appender->file = *file;
    appender->has_records = appender->resuming = file->size > 0;
    appender->unusable = appender->too_large = appender->lacks_room = false;
    appender->written_ms = file->size ? file->modified_ms : 0;
    appender->day = (file->size ? file->modified_ms : clock_wall_ms()) / DAY_MS;
}

/* A write to a file that has been removed or replaced succeeds, and records nothing. */
static bool file_is_usable(struct audit_appender *appender)
{
    const struct audit_file *file = &appender->file;
    struct statx status;
    if (appender->unusable)
        return false;
    if (statx(AT_FDCWD, file->path, 0, STATX_INO | STATX_SIZE, &status) != 0)
        error_set_errno(&appender->failure, "cannot find %s", file->path);
    else if (status.stx_ino != file->inode || status.stx_size != file->size)
        error_set(&appender->failure, "%s was changed by another program", file->path);
    else
        return true;
    appender->unusable = appender->failing = true;
    return false;
}

bool audit_appender_drop_removed(struct audit_appender *appender)
{
    struct statx status;
    if (!appender->unusable ||
        statx(appender->file.fd, "", AT_EMPTY_PATH, STATX_NLINK, &status) != 0 || status.stx_nlink)
        return false;
    file_close(&appender->file.fd);
    return true;
}

bool audit_appender_needs_file(struct audit_appender *appender)
{
    int64_t now = clock_wall_ms();
    if (!appender->has_records)
        appender->day = now / DAY_MS;
    bool has_had_its_turn = appender->too_large || appender->file.size >= appender->full_size ||
                            now / DAY_MS > appender->day;
    return !file_is_usable(appender) || (has_had_its_turn && appender->has_records) ||
           now < appender->written_ms - AUDIT_CLOCK_STEP_MAX_MS;
}

/* Moves the head over the whole lines in `written`, and takes a torn one back out of the file. */
static void accept_lines(struct audit_appender *appender, struct slice written,
                         struct slice *bodies)
{
    struct slice last = {0};
    while (slice_find_byte(written, '\n') < written.length) {
        last = slice_cut(&written, '\n');
        (void)slice_cut(bodies, '\n');
        appender->file.size += last.length + 1;
        bool is_signed = audit_kind_is_signed(audit_kind_of(last));
        appender->unsigned_lines = is_signed ? 0 : appender->unsigned_lines + 1;
        appender->has_records |= !is_signed;
    }
    struct audit_line line;
    if (audit_line_parse(last, &line))
        appender->head = line.head;
    const struct audit_backend *backend = appender->backend;
    if (written.length &&
        !backend->trim(backend->context, appender->file.name.number, appender->file.size))
        appender->unusable = true;
}

/* Writes some of `bodies`, which moves past those. */
static bool write_batch(struct audit_appender *appender, struct slice *bodies)
{
    /* Within a file this time never falls, so that a file can be searched by halves. */
    int64_t now = clock_wall_ms();
    if (now > appender->written_ms)
        appender->written_ms = now;
    char written[AUDIT_TIME_SIZE];
    audit_stamp_time(appender->written_ms, written);

    const struct audit_backend *backend = appender->backend;
    struct buffer *lines = &appender->lines;
    struct audit_head head = appender->head;
    buffer_clear(lines);
    for (struct slice rest = *bodies; rest.length && buffer_length(lines) < BATCH_SIZE;) {
        struct slice body = slice_cut(&rest, '\n');
        char signature[AUDIT_SIGNATURE_DIGITS + 1] = "";
        bool is_made = audit_line_chain(lines, appender->hasher, body, written, &head) &&
                       (!audit_kind_is_signed(audit_kind_of(body)) ||
                        backend->sign(backend->context, &head, signature));
        audit_line_end(lines, signature);
        if (!is_made || lines->failed)
            return error_set(&appender->failure, "cannot hash or sign a record");
    }
    struct slice unwritten = buffer_view(lines);
    while (unwritten.length) {
        ssize_t wrote =
            TEMP_FAILURE_RETRY(write(appender->file.fd, unwritten.data, unwritten.length));
        if (wrote <= 0) {
            appender->too_large = errno == EFBIG;
            appender->lacks_room = errno == ENOSPC || errno == EDQUOT;
            error_set_errno(&appender->failure, "cannot write %s", appender->file.path);
            break;
        }
        unwritten = slice_drop(unwritten, (size_t)wrote);
    }
    size_t done = buffer_length(lines) - unwritten.length;
    accept_lines(appender, slice_take(buffer_view(lines), done), bodies);
    return !unwritten.length;
}

/* It empties `body`. */
static bool write_alone(struct audit_appender *appender, struct buffer *body)
{
    struct slice bodies = buffer_view(body);
    bool is_written =
        body->failed ? error_no_memory(&appender->failure) : write_batch(appender, &bodies);
    buffer_clear(body);
    return is_written;
}

/* Writes whichever of the appender's own lines must come before the next record. */
static bool write_due_lines(struct audit_appender *appender)
{
    SCOPED(buffer_release) struct buffer body = AUDIT_BODY_BUFFER;
    if (!appender->file.size) {
        const struct audit_header header = {
            .number = appender->file.name.number,
            .after_crash = appender->after_crash,
            .previous = appender->head,
        };
        audit_body_header(&body, appender->file.name.chain, appender->backend->public_key, &header);
        if (!write_alone(appender, &body))
            return false;
        appender->after_crash = false;
    }
    /*
     * The line after a `close` is always a signed one. So the verifier can reject an unsigned line
     * there, and nobody without the key can add records to a log that has been closed.
     */
    if (appender->resuming) {
        audit_body_start(&body, AUDIT_KIND_CHECKPOINT);
        if (!write_alone(appender, &body))
            return false;
        appender->resuming = false;
    }
    if (appender->dropped) {
        audit_record_gap(&body, appender->dropped, clock_wall_ms());
        if (!write_alone(appender, &body))
            return false;
        appender->dropped = 0;
    }
    return true;
}

bool audit_appender_flush(struct audit_appender *appender)
{
    struct slice bodies = buffer_view(&appender->waiting);
    if (!bodies.length && !appender->dropped && appender->file.size)
        return !appender->unusable;
    /* The file is looked at only under its lock, since a pruning that held the lock may have
     * removed it. */
    appender->lacks_room =
        appender->lacks_room && !appender->unusable && !audit_file_lock(&appender->file);
    bool done = !appender->lacks_room && file_is_usable(appender) && write_due_lines(appender);
    while (done && bodies.length)
        done = write_batch(appender, &bodies);
    buffer_drain(&appender->waiting, buffer_length(&appender->waiting) - bodies.length);
    appender->failing = !done;
    if (appender->lacks_room)
        (void)flock(appender->file.fd, LOCK_UN);
    if (done)
        appender->too_large = false;
    return done;
}

static bool enqueue(struct audit_appender *appender, struct slice body)
{
    struct buffer *waiting = &appender->waiting;
    size_t before = buffer_length(waiting);
    buffer_append(waiting, body);
    buffer_append_byte(waiting, '\n');
    if (!waiting->failed)
        return true;
    buffer_truncate(waiting, before);
    waiting->failed = false;
    return error_no_memory(&appender->failure);
}

void audit_appender_defer(struct audit_appender *appender, struct slice body, bool is_leak)
{
    size_t limit = is_leak ? WAITING_LEAKS_MAX : WAITING_MAX;
    if (buffer_length(&appender->waiting) >= BATCH_SIZE && !appender->failing)
        audit_appender_flush(appender);
    if (buffer_length(&appender->waiting) + body.length >= limit || !enqueue(appender, body))
        appender->dropped++;
}

bool audit_appender_write(struct audit_appender *appender, struct slice body)
{
    if (!enqueue(appender, body))
        return false;
    if (audit_appender_flush(appender))
        return true;
    buffer_truncate(&appender->waiting, buffer_length(&appender->waiting) - body.length - 1);
    return false;
}
