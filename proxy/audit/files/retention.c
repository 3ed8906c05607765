#include "proxy/audit/files/retention.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <time.h>
#include <unistd.h>

#include "proxy/audit/files/chain.h"
#include "proxy/audit/files/open.h"
#include "proxy/audit/files/prune_note.h"
#include "proxy/audit/files/source.h"
#include "proxy/audit/json.h"
#include "proxy/base/file.h"
#include "proxy/base/text.h"

#define DRAFT ".compressing"
#define PRUNING_ACTION "prune"
#define PRUNING_OBJECT "log"

enum {
    /* Well over what the record of a pruning takes, with new files and commits to the store. */
    ROOM_BYTES = 256 * 1024,
    ROOM_INODES = 16,
    DETAIL_SIZE = 128,
    PAUSE_MS = 5,
    /* A writer that has no room takes its file back for each new try. */
    HOLD_TIMEOUT_MS = 250,
    WRITER_TIMEOUT_MS = 5000,
};

enum audit_room {
    AUDIT_ROOM_ENOUGH,
    AUDIT_ROOM_SHORT,
    AUDIT_ROOM_NO_INODE,
};

/* The span is zeros for a file that is missing, or cannot be unpacked. */
static bool measure_span(const struct home *home, const struct audit_name *name,
                         struct audit_span *span, struct error *error)
{
    SCOPED(audit_source_release) struct audit_source source = {.folder = home_audit_path(home)};
    struct audit_indexer indexer = {.name = *name};
    enum audit_read read = audit_indexer_read(&indexer, &source, UINT64_MAX, error);
    *span = indexer.span;
    return read != AUDIT_READ_ERROR;
}

/*
 * How much room the log's disk has. It finds out by allocating some, since a quota shows in no
 * other way. That also removes a draft that a killed compression has left.
 */
static enum audit_room measure_room(const struct home *home)
{
    char draft[PATH_MAX];
    if (!path_join(draft, home_audit_path(home), DRAFT, ERROR_IGNORED))
        return AUDIT_ROOM_ENOUGH;
    ACT_AS_OWNER(home_owner(home));
    SCOPED(file_close)
    int fd = open(draft, O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC | O_NOFOLLOW, S_IRUSR | S_IWUSR);
    if (fd < 0 && errno != ENOSPC && errno != EDQUOT)
        return AUDIT_ROOM_ENOUGH; /* whatever it is, more room would not help */
    (void)unlink(draft);
    struct statvfs disk;
    bool lacks_inodes =
        statvfs(home_audit_path(home), &disk) == 0 && disk.f_files && disk.f_favail < ROOM_INODES;
    if (fd < 0)
        return lacks_inodes ? AUDIT_ROOM_NO_INODE : AUDIT_ROOM_SHORT;
    return lacks_inodes || posix_fallocate(fd, 0, ROOM_BYTES) ? AUDIT_ROOM_SHORT
                                                              : AUDIT_ROOM_ENOUGH;
}

/* Compressing. */

/* The plain file goes only once the other is durable, so a crash leaves one or both. */
static bool compress_one(const struct home *home, const struct audit_entry *file,
                         struct audit_retention_result *result, struct error *error)
{
    const char *folder = home_audit_path(home);
    char path[PATH_MAX];
    char packed[PATH_MAX];
    char draft[PATH_MAX];
    if (!audit_path(folder, &file->name, AUDIT_FORM_PLAIN, path, error) ||
        !audit_path(folder, &file->name, AUDIT_FORM_ZSTD, packed, error) ||
        !path_join(draft, folder, DRAFT, error))
        return false;
    ACT_AS_OWNER(home_owner(home));
    SCOPED(file_close) int from = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (from < 0)
        return error_set_errno(error, "cannot read %s", path);
    SCOPED(file_close)
    int to = open(draft, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC | O_NOFOLLOW, S_IRUSR | S_IWUSR);
    if (to < 0)
        return error_set_errno(error, "cannot create %s", draft);
    bool written =
        audit_archive_write(from, to, error) &&
        ((fsync(to) == 0 && rename(draft, packed) == 0) || error_set_errno(error, "cannot write"));
    if (!written) {
        (void)unlink(draft);
        return error_prefix(error, "%s was not made", packed);
    }
    if (!folder_sync(folder, error))
        return false;
    if (unlink(path) != 0)
        return error_set_errno(error, "cannot remove %s", path);
    result->files++;
    result->bytes_before += file->size;
    result->bytes_after += (uint64_t)lseek(to, 0, SEEK_END);
    return true;
}

bool audit_compress(const struct home *home, struct audit_progress progress,
                    struct audit_retention_result *result, struct error *error)
{
    SCOPED(file_close) int lock = folder_lock(home_audit_path(home), error);
    SCOPED(audit_catalog_release) struct audit_catalog present = {0};
    SCOPED(audit_catalog_release) struct audit_catalog known = {0};
    if (lock < 0 || !audit_catalog_from_folder(&present, home_audit_path(home), error) ||
        !audit_catalog_from_store(&known, home, error))
        return false;
    uint64_t done = 0;
    uint64_t due = audit_catalog_bytes(&present);
    for (size_t i = 0; i < present.count; i++) {
        const struct audit_entry *file = &present.entries[i];
        audit_progress_report(progress, done, due);
        done += file->size;
        if (!file->size || !audit_catalog_is_finished(&present, &file->name))
            continue;
        const struct audit_entry *stored = audit_catalog_find(&known, &file->name);
        struct audit_span span;
        bool is_indexed = !stored || stored->span.latest_ms ||
                          (measure_span(home, &file->name, &span, error) &&
                           audit_catalog_save_span(home, &file->name, span, error));
        if (is_indexed &&
            (file->form != AUDIT_FORM_PLAIN || compress_one(home, file, result, error)))
            continue;
        if (strstr(error->text, strerror(ENOSPC)) || strstr(error->text, strerror(EDQUOT)))
            error_prefix(error, "compressing needs room for a copy, so first make some, as with "
                                "'coatcheck log prune'; no record was lost");
        return false;
    }
    return true;
}

/* Pruning. */

/* A chain's last file, locked against writers, and how far it reaches. */
struct prune_held_file {
    int fd;
    struct audit_entry end;
};

struct prune_ctx {
    struct home *home;
    const struct audit_pruning *pruning;
    struct audit_retention_result *result;
    int lock; /* on the folder */
    struct audit_catalog present, known;
    enum audit_room room;
    struct audit_signer signer;
    struct audit_notes notes;
    struct audit_catalog to_remove;
    struct prune_held_file *held; /* at most one for each chain */
    size_t held_count;
    uint64_t bytes_read;
};

static void unlock_files(struct prune_ctx *ctx)
{
    for (size_t i = 0; i < ctx->held_count; i++)
        file_close(&ctx->held[i].fd);
}

static bool list_files(struct prune_ctx *ctx, struct error *error)
{
    return audit_catalog_from_folder(&ctx->present, home_audit_path(ctx->home), error) &&
           audit_catalog_from_store(&ctx->known, ctx->home, error);
}

static void pause_briefly(void)
{
    nanosleep(&(struct timespec){.tv_nsec = PAUSE_MS * 1000000L}, NULL);
}

/* Choosing what to prune. */

/*
 * A writer locks its file, and lets go only while the disk has no room: see appender.h. Since that
 * one file may be what fills the disk, it can be taken then. -1 if the file is in use.
 */
static int hold(const struct prune_ctx *ctx, const struct audit_entry *file)
{
    char path[PATH_MAX];
    if ((ctx->room == AUDIT_ROOM_ENOUGH && audit_chain_is_live(ctx->home, file->name.chain)) ||
        !audit_path(home_audit_path(ctx->home), &file->name, file->form, path, ERROR_IGNORED))
        return -1;
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    for (int waited_ms = 0; fd >= 0 && waited_ms < HOLD_TIMEOUT_MS; waited_ms += PAUSE_MS) {
        if (flock(fd, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK)
            return fd;
        pause_briefly();
    }
    file_close(&fd);
    return -1;
}

/* Takes over `*fd`. */
static bool keep_holding(struct prune_ctx *ctx, const struct audit_entry *known, int *fd,
                         struct error *error)
{
    struct audit_claim found = {.last = *known};
    struct stat status;
    if (!audit_chain_find_head(ctx->home, &ctx->signer, &ctx->known, &found, error))
        return false;
    if (fstat(*fd, &status) != 0 || fdatasync(*fd) != 0)
        return error_set_errno(error, "cannot sync the log");
    struct prune_held_file *held = &ctx->held[ctx->held_count++];
    *held = (struct prune_held_file){*fd, *known};
    *fd = -1;
    if (!audit_head_equal(&found.last.head, &known->head))
        held->end = (struct audit_entry){
            .name = known->name, .size = (uint64_t)status.st_size, .head = found.last.head};
    return true;
}

/*
 * Moves `*start` over a chain's old files. Their age is read from the files and not from the index,
 * since a removal cannot be undone. A file that fails its hashes counts as old only if a later,
 * intact one is old. Otherwise whoever edited a recent file to look old would get it removed, with
 * a signed record to explain its absence.
 */
static bool pass_old_files(struct prune_ctx *ctx, size_t *start, size_t end, struct error *error)
{
    uint64_t damaged = 0;
    bool is_first = true;
    for (size_t i = *start; i < end; i++) {
        const struct audit_name *name = &ctx->known.entries[i].name;
        const struct audit_entry *file = audit_catalog_find(&ctx->present, name);
        if (!file || !file->size)
            continue;
        bool is_last = !audit_catalog_is_finished(&ctx->present, name);
        SCOPED(file_close) int fd = is_last ? hold(ctx, file) : -1;
        if (is_last && fd < 0)
            break;
        struct audit_span span;
        if (!measure_span(ctx->home, name, &span, error))
            return false;
        if (span.latest_ms >= ctx->pruning->before_ms)
            break;
        /* Its inode would go to the note, and the chain could get no new file to write to. */
        if (is_last && is_first && ctx->room == AUDIT_ROOM_NO_INODE) {
            ctx->result->without_inode++;
            break;
        }
        is_first = false;
        bool is_whole = false;
        if (span.latest_ms &&
            !audit_chain_check_file(ctx->home, &ctx->signer, &ctx->known, i, &is_whole, error))
            return false;
        if (is_whole && is_last && !keep_holding(ctx, &ctx->known.entries[i], &fd, error))
            return false;
        *start = is_whole ? i + 1 : *start;
        damaged = is_whole ? 0 : damaged + 1;
        ctx->bytes_read += file->size;
        audit_progress_report(ctx->pruning->progress, ctx->bytes_read,
                              audit_catalog_bytes(&ctx->present));
    }
    ctx->result->damaged += damaged;
    return true;
}

/* Files whose removal an interrupted pruning has already signed are removed too. */
static bool choose_files(struct prune_ctx *ctx, struct error *error)
{
    const struct audit_catalog *known = &ctx->known;
    ctx->held = calloc(known->count + 1, sizeof *ctx->held);
    if (!ctx->held)
        return error_no_memory(error);
    for (size_t start = 0, end = 0; start < known->count; start = end) {
        end = audit_catalog_chain_end(known, start);
        uint32_t noted = audit_notes_start(&ctx->notes, &known->entries[start].name);
        size_t kept = start;
        while (kept < end && known->entries[kept].name.number < noted)
            kept++;
        if (!pass_old_files(ctx, &kept, end, error))
            return false;
        for (size_t i = start; i < kept; i++) {
            if (!audit_catalog_add(&ctx->to_remove, &known->entries[i], error))
                return false;
        }
    }
    return true;
}

/* Of the chain whose entries begin at `start`. The file may not exist yet. */
static struct audit_name first_kept(const struct prune_ctx *ctx, size_t start, size_t *removed)
{
    const struct audit_catalog *known = &ctx->known;
    size_t end = audit_catalog_chain_end(known, start);
    size_t kept = start;
    while (kept < end && audit_catalog_find(&ctx->to_remove, &known->entries[kept].name))
        kept++;
    *removed = kept - start;
    if (kept < end)
        return known->entries[audit_skip_empty(known, &ctx->present, kept)].name;
    struct audit_name next = known->entries[end - 1].name;
    next.number++;
    return next;
}

/* Recording. */

/* A chain needs a file to go on from. One that has a writer gets it from that. */
static bool continue_chain(struct prune_ctx *ctx, const struct audit_name *last,
                           struct error *error)
{
    bool has_rotated = false;
    for (int waited_ms = 0; waited_ms < WRITER_TIMEOUT_MS; waited_ms += PAUSE_MS) {
        if (!list_files(ctx, error))
            return false;
        if (audit_catalog_is_finished(&ctx->present, last))
            return true;
        if (has_rotated)
            break;
        has_rotated = !audit_chain_is_live(ctx->home, last->chain);
        if (!has_rotated)
            pause_briefly();
        else if (!audit_rotate_idle(ctx->home, last->chain, error))
            return false;
    }
    return error_set(error, "the chain %s cannot go on in a new file", last->chain);
}

/*
 * Records where every shortened chain now starts, and not only those that this pruning shortens:
 * the record of an earlier pruning may be in a file that is about to go.
 */
static bool record(struct prune_ctx *ctx, struct error *error)
{
    const struct audit_catalog *to_remove = &ctx->to_remove;
    for (size_t end = 0; end < to_remove->count;) {
        end = audit_catalog_chain_end(to_remove, end);
        if (!continue_chain(ctx, &to_remove->entries[end - 1].name, error))
            return false;
    }
    SCOPED(audit_close) struct audit_writer *writer = audit_open(ctx->home, error);
    const struct audit_catalog *known = &ctx->known;
    char before[AUDIT_TIME_SIZE];
    audit_stamp_time(ctx->pruning->before_ms, before);
    for (size_t i = 0; writer && i < known->count; i = audit_catalog_chain_end(known, i)) {
        size_t removed = 0;
        const struct audit_name kept = first_kept(ctx, i, &removed);
        if (kept.number == 1)
            continue;
        char name[AUDIT_FILE_NAME_SIZE];
        char detail[DETAIL_SIZE];
        audit_name_format(&kept, name);
        (void)snprintf(detail, sizeof detail, "before=%s removed=%zu", before, removed);
        const struct audit_change change = {.action = PRUNING_ACTION,
                                            .object = PRUNING_OBJECT,
                                            .name = name,
                                            .detail = detail,
                                            .actor = ctx->pruning->actor};
        if (!audit_change(writer, &change, error))
            return false;
    }
    return writer != NULL;
}

bool audit_pruning_parse(struct slice text, struct audit_name *first_kept)
{
    if (audit_kind_of(text) != AUDIT_KIND_CHANGE)
        return false;
    SCOPED(json_free) cJSON *json = cJSON_ParseWithLength(text.data, text.length);
    return slice_equal(audit_json_text(json, "action"), SLICE(PRUNING_ACTION)) &&
           slice_equal(audit_json_text(json, "object"), SLICE(PRUNING_OBJECT)) &&
           audit_name_parse(audit_json_text(json, "name"), first_kept);
}

/* Removing. */

/* A file that a writer or a reader has open keeps its space, unless it is emptied too. */
static bool remove_one(const struct prune_ctx *ctx, const struct audit_name *name,
                       struct error *error)
{
    for (enum audit_form form = 0; form < AUDIT_FORM_COUNT; form++) {
        char path[PATH_MAX];
        if (!audit_path(home_audit_path(ctx->home), name, form, path, error))
            return false;
        SCOPED(file_close)
        int fd = ctx->room == AUDIT_ROOM_ENOUGH
                     ? -1
                     : open(path, O_WRONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
        if (unlink(path) != 0 && errno != ENOENT)
            return error_set_errno(error, "cannot remove %s", path);
        struct stat status;
        if (fd >= 0 && fstat(fd, &status) == 0 && !status.st_nlink && ftruncate(fd, 0) != 0)
            return error_set_errno(error, "cannot empty %s", path);
    }
    return true;
}

/* The note's name is longer than the file's, for which the folder may need one more block. */
static bool make_note(struct prune_ctx *ctx, const struct audit_entry *file,
                      const struct audit_name *kept, struct error *error)
{
    char path[PATH_MAX];
    if (!audit_path(home_audit_path(ctx->home), &file->name, file->form, path, error))
        return false;
    if (audit_notes_add(&ctx->notes, path, kept, error))
        return true;
    return ctx->room != AUDIT_ROOM_ENOUGH && store_free_reserve(home_store(ctx->home)) &&
           audit_notes_add(&ctx->notes, path, kept, error);
}

/* Oldest first, so that what is left of a chain has no hole at any moment. */
static bool remove_files(struct prune_ctx *ctx, struct error *error)
{
    ACT_AS_OWNER(home_owner(ctx->home));
    const struct audit_catalog *known = &ctx->known;
    if (!ctx->notes.are_valid && !audit_notes_remove(&ctx->notes, error))
        return false;
    for (size_t start = 0; start < known->count; start = audit_catalog_chain_end(known, start)) {
        size_t count = 0;
        const struct audit_name kept = first_kept(ctx, start, &count);
        bool is_noted = false;
        for (size_t i = start; i < start + count; i++) {
            const struct audit_name *name = &known->entries[i].name;
            const struct audit_entry *file = audit_catalog_find(&ctx->present, name);
            if (!file)
                continue;
            if ((!is_noted && !make_note(ctx, file, &kept, error)) || !remove_one(ctx, name, error))
                return false;
            is_noted = true;
        }
    }
    return (ctx->room == AUDIT_ROOM_ENOUGH || audit_notes_empty(&ctx->notes, error)) &&
           folder_sync(home_audit_path(ctx->home), error);
}

/* Once a chain's last file is gone, only the store can tell the next writer where it ended. */
static void save_ends(const struct prune_ctx *ctx)
{
    struct error no_room; /* the chain then goes on from an earlier record, which is pruned too */
    for (size_t i = 0; i < ctx->held_count; i++) {
        if (!audit_catalog_save(ctx->home, &ctx->held[i].end, &no_room))
            return;
    }
}

/* The notes go last, when the log has the record and the store no longer looks for the files. */
static bool finish(struct prune_ctx *ctx, struct error *error)
{
    ACT_AS_OWNER(home_owner(ctx->home));
    return audit_catalog_forget(ctx->home, &ctx->to_remove, error) &&
           audit_notes_remove(&ctx->notes, error);
}

/*
 * The record needs room, so here it comes after the removal. If the disk fills again at once, the
 * notes stand for the record until the next pruning.
 */
static bool prune_without_room(struct prune_ctx *ctx, struct error *error)
{
    save_ends(ctx);
    if (!remove_files(ctx, error))
        return false;
    unlock_files(ctx);
    save_ends(ctx);
    if (!record(ctx, error) || !finish(ctx, error))
        text_notice("warning: the pruning is signed, but not yet in the log; prune again when the "
                    "disk has room: %s",
                    error->text);
    return true;
}

static bool prune(struct prune_ctx *ctx, struct error *error)
{
    if (!audit_signer_load(&ctx->signer, ctx->home, error))
        return false;
    ctx->lock = folder_lock(home_audit_path(ctx->home), error);
    if (ctx->lock < 0 || !list_files(ctx, error))
        return false;
    ctx->room = measure_room(ctx->home);
    if (!audit_notes_read(&ctx->notes, &ctx->known, &ctx->present, error) ||
        !choose_files(ctx, error))
        return error_prefix(error, "nothing was removed");
    for (size_t i = 0; i < ctx->to_remove.count; i++) {
        const struct audit_entry *file =
            audit_catalog_find(&ctx->present, &ctx->to_remove.entries[i].name);
        ctx->result->files += file != NULL;
        ctx->result->bytes_before += file ? file->size : 0;
    }
    if (ctx->pruning->is_dry_run || (!ctx->to_remove.count && !ctx->notes.are_valid))
        return true;
    if (ctx->room != AUDIT_ROOM_ENOUGH)
        return prune_without_room(ctx, error);
    if (!record(ctx, error))
        return error_prefix(error, "nothing was removed");
    return remove_files(ctx, error) && finish(ctx, error);
}

bool audit_prune(struct home *home, const struct audit_pruning *pruning,
                 struct audit_retention_result *result, struct error *error)
{
    struct prune_ctx ctx = {home, pruning, result, .lock = -1};
    ctx.notes = (struct audit_notes){.folder = home_audit_path(home), .signer = &ctx.signer};
    bool done = prune(&ctx, error);
    unlock_files(&ctx);
    free(ctx.held);
    file_close(&ctx.lock);
    audit_catalog_release(&ctx.present);
    audit_catalog_release(&ctx.known);
    audit_signer_release(&ctx.signer);
    audit_catalog_release(&ctx.notes.starts);
    audit_catalog_release(&ctx.to_remove);
    return done;
}
