#include "proxy/audit/writer.h"

#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "proxy/audit/appender.h"
#include "proxy/audit/flood.h"
#include "proxy/base/clock.h"
#include "proxy/base/text.h"

enum {
    BUSY_TICK_MS = 20,
    IDLE_TICK_MS = 1000,
    RETRY_MS = 250,
    SYNC_MS = 500,
    ANCHOR_MS = 2000,
};

struct audit_writer {
    struct audit_backend backend;
    pthread_t thread;
    bool has_thread;
    struct audit_observer observer;
    char run[AUDIT_ID_SIZE]; /* empty unless it records the requests of a `run` */

    /* Held for all that waits for the disk, and taken first. Event loops never take it. */
    pthread_mutex_t upkeep;
    struct audit_mark synced; /* what the disk is known to have */
    uint64_t anchored_size;   /* what the catalog knows of that */
    int64_t retry_due_ms, sync_due_ms, anchor_due_ms;
    struct error reported; /* the failure that stderr was last told of; empty once it is over */

    /* Held only briefly. Changing the appender's file takes both locks. */
    pthread_mutex_t lock;
    pthread_cond_t wake;
    bool idle, stopping;
    struct audit_appender appender;
    struct audit_flood flood;
};

static pthread_mutex_t *hold(pthread_mutex_t *mutex)
{
    pthread_mutex_lock(mutex);
    return mutex;
}

static void unlock(pthread_mutex_t *const *mutex)
{
    pthread_mutex_unlock(*mutex);
}

/* Holds the mutex until the end of the scope. */
#define HOLD(writer, mutex) \
    SCOPED(unlock)          \
    __attribute__((unused)) pthread_mutex_t *const held_##mutex = hold(&(writer)->mutex)

/* Upkeep: each function here runs under `upkeep`, and takes `lock` where it needs that. */

static bool needs_file(struct audit_writer *writer)
{
    HOLD(writer, lock);
    if (audit_appender_drop_removed(&writer->appender))
        writer->appender.file.size = writer->synced.size; /* nothing is left to sync */
    return audit_appender_needs_file(&writer->appender);
}

/* A file that is being continued may be full already, or of a past day, so it is judged too. */
static void provide_file(struct audit_writer *writer)
{
    while (needs_file(writer)) {
        struct error error;
        struct audit_file file;
        if (!writer->backend.open_file(writer->backend.context, &file, &error)) {
            HOLD(writer, lock);
            if (writer->appender.unusable) {
                writer->appender.failing = true;
                writer->appender.failure = error;
            }
            return;
        }
        pthread_mutex_lock(&writer->lock);
        int previous = writer->appender.file.fd;
        audit_appender_use(&writer->appender, &file);
        pthread_mutex_unlock(&writer->lock);
        if (previous >= 0) {
            /* If this fails and records are lost, the new file's header will show that. */
            (void)fdatasync(previous);
            (void)close(previous);
        }
        writer->synced = (struct audit_mark){.size = file.size};
        writer->anchored_size = file.size;
        writer->anchor_due_ms = 0;
        if (!file.size)
            return;
    }
}

/*
 * Writes a signed line of this kind, if there is anything to sign, and says where the file ends. A
 * writer that is failing tries one anyway, since no request may come to show that it can go on.
 */
static struct audit_mark sign(struct audit_writer *writer, enum audit_kind kind)
{
    SCOPED(buffer_release) struct buffer body = AUDIT_BODY_BUFFER;
    audit_body_start(&body, kind);
    HOLD(writer, lock);
    struct audit_appender *appender = &writer->appender;
    bool due = appender->unsigned_lines || appender->failing || kind == AUDIT_KIND_CLOSE;
    bool written = due && !body.failed && audit_appender_write(appender, buffer_view(&body));
    return (struct audit_mark){
        .size = appender->file.size,
        .head = appender->head,
        .closed = written && kind == AUDIT_KIND_CLOSE,
    };
}

/*
 * A file whose sync has failed is given up. The kernel may have dropped the pages that it could not
 * write, and a later sync would then succeed without them.
 */
static bool sign_and_sync(struct audit_writer *writer, enum audit_kind kind, struct error *error)
{
    const struct audit_mark reached = sign(writer, kind);
    if (reached.size == writer->synced.size)
        return true;
    if (fdatasync(writer->appender.file.fd) != 0) {
        error_set_errno(error, "cannot sync %s", writer->appender.file.path);
        HOLD(writer, lock);
        writer->appender.unusable = writer->appender.failing = true;
        writer->appender.failure = *error;
        return false;
    }
    writer->synced = reached;
    return true;
}

/* The file is whole without this, so a failure is only tried again in the next round. */
static void anchor(struct audit_writer *writer)
{
    if (writer->synced.size != writer->anchored_size &&
        writer->backend.anchor(writer->backend.context, writer->appender.file.name.number,
                               &writer->synced))
        writer->anchored_size = writer->synced.size;
}

static void defer_folded(void *appender, struct slice body)
{
    audit_appender_defer(appender, body, false);
}

static void flush(struct audit_writer *writer, int64_t now_ms)
{
    HOLD(writer, lock);
    audit_flood_settle(&writer->flood, now_ms, defer_folded, &writer->appender);
    audit_appender_flush(&writer->appender);
}

static void report_health(struct audit_writer *writer)
{
    pthread_mutex_lock(&writer->lock);
    const bool failing = writer->appender.failing;
    const struct error failure = writer->appender.failure;
    pthread_mutex_unlock(&writer->lock);
    if (failing && !text_equal(failure.text, writer->reported.text))
        text_notice("the audit log cannot be written, so requests are refused: %s", failure.text);
    else if (!failing && writer->reported.text[0])
        text_notice("the audit log is being written again");
    writer->reported = failing ? failure : (struct error){0};
}

static bool is_due(int64_t *due_ms, int64_t now_ms, int64_t interval_ms)
{
    if (now_ms < *due_ms)
        return false;
    *due_ms = now_ms + interval_ms;
    return true;
}

/* Returns the size at which the file needs no more upkeep. */
static uint64_t tick(struct audit_writer *writer)
{
    HOLD(writer, upkeep);
    int64_t now = clock_steady_ms();
    if (needs_file(writer) && is_due(&writer->retry_due_ms, now, RETRY_MS)) {
        report_health(writer);
        provide_file(writer);
    }
    flush(writer, now);
    if (is_due(&writer->sync_due_ms, now, SYNC_MS))
        (void)sign_and_sync(writer, AUDIT_KIND_CHECKPOINT, ERROR_IGNORED); /* reported below */
    if (writer->synced.size != writer->anchored_size &&
        is_due(&writer->anchor_due_ms, now, ANCHOR_MS))
        anchor(writer);
    report_health(writer);
    bool is_indexing = writer->synced.size && writer->backend.index(writer->backend.context);
    return is_indexing ? UINT64_MAX : writer->synced.size;
}

/* False once the writer is closing. */
static bool await_tick(struct audit_writer *writer, uint64_t synced_size)
{
    HOLD(writer, lock);
    const struct audit_appender *appender = &writer->appender;
    writer->idle = appender->file.size == synced_size && !buffer_length(&appender->waiting) &&
                   !appender->unusable && !writer->flood.is_folding;
    int64_t until_ms = clock_steady_ms() + (writer->idle ? IDLE_TICK_MS : BUSY_TICK_MS);
    const struct timespec until = {until_ms / 1000, until_ms % 1000 * 1000000};
    if (!writer->stopping)
        (void)pthread_cond_clockwait(&writer->wake, &writer->lock, CLOCK_MONOTONIC, &until);
    writer->idle = false;
    return !writer->stopping;
}

static void *run_upkeep(void *writer)
{
    uint64_t synced_size = UINT64_MAX;
    while (await_tick(writer, synced_size))
        synced_size = tick(writer);
    return NULL;
}

/* Opening and closing. */

struct audit_writer *audit_writer_new(const struct audit_backend *backend, struct error *error)
{
    struct audit_writer *writer = malloc(sizeof *writer);
    if (!writer) {
        backend->close(backend->context);
        error_no_memory(error);
        return NULL;
    }
    *writer = (struct audit_writer){
        .backend = *backend,
        .upkeep = PTHREAD_MUTEX_INITIALIZER,
        .lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP,
        .wake = PTHREAD_COND_INITIALIZER,
    };
    if (!audit_appender_init(&writer->appender, &writer->backend, error)) {
        audit_close(&writer);
        return NULL;
    }
    provide_file(writer);
    /* The thread blocks all signals, and so leaves them to those that wait for them. */
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    writer->has_thread = pthread_create(&writer->thread, NULL, run_upkeep, writer) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (!writer->has_thread) {
        error_set(error, "cannot start the audit log's thread");
        audit_close(&writer);
    }
    return writer;
}

bool audit_has_file(struct audit_writer *writer, struct error *error)
{
    HOLD(writer, lock);
    return !writer->appender.unusable || error_set(error, "%s", writer->appender.failure.text);
}

bool audit_is_failing(struct audit_writer *writer)
{
    HOLD(writer, lock);
    return writer->appender.failing;
}

void audit_rotate_at(struct audit_writer *writer, uint64_t size)
{
    HOLD(writer, lock);
    writer->appender.full_size = size;
}

void audit_close(struct audit_writer **writer)
{
    struct audit_writer *closing = *writer;
    if (!closing)
        return;
    if (closing->has_thread) {
        pthread_mutex_lock(&closing->lock);
        closing->stopping = true;
        pthread_cond_signal(&closing->wake);
        pthread_mutex_unlock(&closing->lock);
        pthread_join(closing->thread, NULL);

        provide_file(closing);
        flush(closing, INT64_MAX);
        struct error error;
        if (!sign_and_sync(closing, AUDIT_KIND_CLOSE, &error))
            text_notice("the audit log may lack its last records: %s", error.text);
        else if (buffer_length(&closing->appender.waiting))
            text_notice("the audit log lacks its last records: %s", closing->appender.failure.text);
        anchor(closing);
    }
    audit_appender_release(&closing->appender);
    audit_flood_release(&closing->flood);
    closing->backend.close(closing->backend.context);
    free(closing);
    *writer = NULL;
}

/* Recording. Bodies are composed before the lock is taken. */

/* Under `lock`. A busy thread comes round by itself, so under load this costs nothing. */
static void wake_thread(struct audit_writer *writer)
{
    if (writer->idle)
        pthread_cond_signal(&writer->wake);
    writer->idle = false;
}

static bool write_now(struct audit_writer *writer, const struct buffer *body, struct error *error)
{
    if (body->failed)
        return error_no_memory(error);
    HOLD(writer, lock);
    bool written = audit_appender_write(&writer->appender, buffer_view(body));
    if (!written)
        *error = writer->appender.failure;
    wake_thread(writer);
    return written;
}

/* Under `lock`. */
static void write_later(struct audit_writer *writer, const struct audit_request *request,
                        const struct buffer *body)
{
    if (body->failed)
        writer->appender.dropped++;
    else
        audit_appender_defer(&writer->appender, buffer_view(body), audit_request_leak(request));
    wake_thread(writer);
}

void audit_observe(struct audit_writer *writer, struct audit_observer observer)
{
    writer->observer = observer;
}

static struct audit_request fill_in(const struct audit_writer *writer,
                                    const struct audit_request *given)
{
    struct audit_request request = *given;
    request.run = writer->run[0] ? writer->run : NULL;
    return request;
}

bool audit_begin(struct audit_writer *writer, const struct audit_request *request)
{
    const struct audit_request filled = fill_in(writer, request);
    SCOPED(buffer_release) struct buffer body = AUDIT_BODY_BUFFER;
    audit_record_begin(&body, &filled);
    return write_now(writer, &body, ERROR_IGNORED); /* The thread reports a failure. */
}

void audit_end(struct audit_writer *writer, const struct audit_request *request)
{
    const struct audit_request filled = fill_in(writer, request);
    if (writer->observer.note)
        writer->observer.note(writer->observer.context, &filled);
    SCOPED(buffer_release) struct buffer body = AUDIT_BODY_BUFFER;
    audit_record_end(&body, &filled);
    HOLD(writer, lock);
    write_later(writer, request, &body);
}

static bool admit(struct audit_writer *writer, const struct audit_request *request)
{
    int64_t now = clock_steady_ms();
    HOLD(writer, lock);
    audit_flood_settle(&writer->flood, now, defer_folded, &writer->appender);
    if (audit_flood_admit(&writer->flood, request, now))
        return true;
    wake_thread(writer);
    return false;
}

void audit_unsent(struct audit_writer *writer, const struct audit_request *request)
{
    const struct audit_request filled = fill_in(writer, request);
    if (writer->observer.note)
        writer->observer.note(writer->observer.context, &filled);
    if (!admit(writer, &filled))
        return;
    SCOPED(buffer_release) struct buffer body = AUDIT_BODY_BUFFER;
    audit_record_request(&body, &filled);
    HOLD(writer, lock);
    write_later(writer, request, &body);
    /* At once, since the refusal tells its reader to look in the log. */
    if (!writer->appender.failing)
        audit_appender_flush(&writer->appender);
}

static bool write_and_sync(struct audit_writer *writer, const struct buffer *body,
                           struct error *error)
{
    HOLD(writer, upkeep);
    if (!write_now(writer, body, error)) {
        provide_file(writer);
        if (!write_now(writer, body, error))
            return false;
    }
    return sign_and_sync(writer, AUDIT_KIND_CHECKPOINT, error);
}

bool audit_change(struct audit_writer *writer, const struct audit_change *change,
                  struct error *error)
{
    SCOPED(buffer_release) struct buffer body = AUDIT_BODY_BUFFER;
    audit_record_change(&body, change, clock_wall_ms());
    return write_and_sync(writer, &body, error);
}

void audit_join_run(struct audit_writer *writer, const char id[static AUDIT_ID_SIZE])
{
    memcpy(writer->run, id, sizeof writer->run);
}

bool audit_run_start(struct audit_writer *writer, const struct audit_run *run, struct error *error)
{
    int64_t began_ms = 0;
    if (!audit_id_time(slice_of(run->id), &began_ms))
        return error_set(error, "the run has no id");
    SCOPED(buffer_release) struct buffer body = AUDIT_BODY_BUFFER;
    audit_record_run_start(&body, run, began_ms);
    return write_and_sync(writer, &body, error);
}

bool audit_run_end(struct audit_writer *writer, const struct audit_run *run, struct error *error)
{
    SCOPED(buffer_release) struct buffer body = AUDIT_BODY_BUFFER;
    audit_record_run_end(&body, run, clock_wall_ms());
    return write_and_sync(writer, &body, error);
}
