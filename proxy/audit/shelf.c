#include "proxy/audit/shelf.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proxy/audit/chain.h"
#include "proxy/audit/index.h"
#include "proxy/audit/json.h"
#include "proxy/audit/writer.h"
#include "proxy/store/file.h"

#define PRUNING_ACTION "prune"
#define PRUNING_OBJECT "log"

enum {
    DETAIL_SIZE = 128
};

int audit_shelf_steady(const char *folder)
{
    int fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd >= 0 && TEMP_FAILURE_RETRY(flock(fd, LOCK_SH)) != 0)
        file_close(&fd);
    return fd;
}

/* The span is zeros for a file that is missing, or cannot be unpacked. */
static bool measure(const struct home *home, const struct audit_name *name, struct audit_span *span,
                    struct error *error)
{
    SCOPED(audit_source_release) struct audit_source source = {.folder = home_audit_path(home)};
    struct audit_gauge gauge = {.name = *name};
    enum audit_read read = audit_gauge_read(&gauge, &source, UINT64_MAX, error);
    *span = read == AUDIT_READ_END ? audit_gauge_span(&gauge) : (struct audit_span){0};
    return read != AUDIT_READ_ERROR;
}

/* Compressing. */

/* The plain file goes only once the other is durable, so a crash leaves one or both. */
static bool replace(const char *folder, int plain, const struct audit_name *name, uint64_t *size,
                    struct error *error)
{
    char path[PATH_MAX];
    char draft[PATH_MAX];
    if (!audit_path(folder, name, AUDIT_FORM_ZSTD, path, error) ||
        !path_join(draft, folder, ".compressing", error))
        return false;
    SCOPED(file_close)
    int fd = open(draft, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC | O_NOFOLLOW, S_IRUSR | S_IWUSR);
    if (fd < 0)
        return error_set_errno(error, "cannot create %s", draft);
    bool written =
        audit_archive_write(plain, fd, error) &&
        ((fsync(fd) == 0 && rename(draft, path) == 0) || error_set_errno(error, "cannot write"));
    if (!written) {
        (void)unlink(draft);
        return error_prefix(error, "%s was not made", path);
    }
    *size = (uint64_t)lseek(fd, 0, SEEK_END);
    return folder_sync(folder, error);
}

static bool compress_one(const struct home *home, const struct audit_entry *file,
                         struct audit_haul *haul, struct error *error)
{
    const char *folder = home_audit_path(home);
    char path[PATH_MAX];
    if (!audit_path(folder, &file->name, AUDIT_FORM_PLAIN, path, error))
        return false;
    ACT_AS_OWNER(home_owner(home));
    SCOPED(file_close) int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return error_set_errno(error, "cannot read %s", path);
    uint64_t size = 0;
    if (!replace(folder, fd, &file->name, &size, error))
        return false;
    if (unlink(path) != 0)
        return error_set_errno(error, "cannot remove %s", path);
    haul->files++;
    haul->bytes_before += file->size;
    haul->bytes_after += size;
    return true;
}

static bool index_one(const struct home *home, const struct audit_entry *known, struct error *error)
{
    struct audit_span span;
    return !known || known->span.latest_ms ||
           (measure(home, &known->name, &span, error) &&
            audit_catalog_save_span(home, &known->name, span, error));
}

struct shelf {
    int lock;
    struct audit_catalog present, known;
};

static void shelf_release(struct shelf *shelf)
{
    file_close(&shelf->lock);
    audit_catalog_release(&shelf->present);
    audit_catalog_release(&shelf->known);
}

static bool shelf_list(struct shelf *shelf, const struct home *home, struct error *error)
{
    return audit_catalog_from_folder(&shelf->present, home_audit_path(home), error) &&
           audit_catalog_from_store(&shelf->known, home, error);
}

static bool shelf_take(struct shelf *shelf, const struct home *home, struct error *error)
{
    shelf->lock = folder_lock(home_audit_path(home), error);
    return shelf->lock >= 0 && shelf_list(shelf, home, error);
}

bool audit_compress(const struct home *home, struct audit_progress progress,
                    struct audit_haul *haul, struct error *error)
{
    SCOPED(shelf_release) struct shelf shelf = {.lock = -1};
    if (!shelf_take(&shelf, home, error))
        return false;
    uint64_t done = 0;
    uint64_t due = audit_catalog_bytes(&shelf.present);
    for (size_t i = 0; i < shelf.present.count; i++) {
        const struct audit_entry *file = &shelf.present.entries[i];
        audit_progress_report(progress, done, due);
        done += file->size;
        if (!file->size || !audit_catalog_is_finished(&shelf.present, i))
            continue;
        if (!index_one(home, audit_catalog_find(&shelf.known, &file->name), error) ||
            (file->form == AUDIT_FORM_PLAIN && !compress_one(home, file, haul, error)))
            return false;
    }
    return true;
}

/* Pruning. */

struct cull {
    struct home *home;
    const struct audit_pruning *pruning;
    struct shelf shelf;
    struct audit_notary notary;
    struct audit_catalog doomed;
    uint64_t bytes_read;
    uint64_t doubted; /* files that look old, and stay because they are damaged */
};

static void cull_release(struct cull *cull)
{
    shelf_release(&cull->shelf);
    audit_notary_release(&cull->notary);
    audit_catalog_release(&cull->doomed);
}

/*
 * Moves `*start` over a chain's old files. It asks the files and not the index, since there is no
 * way back. One that is damaged is old only if a later one is: else whoever made a recent file
 * look old would have it removed, with a signed record to explain its absence.
 */
static bool pass_old_files(struct cull *cull, size_t *start, size_t end, struct error *error)
{
    const struct shelf *shelf = &cull->shelf;
    uint64_t doubted = 0;
    for (size_t i = *start; i < end; i++) {
        const struct audit_name *name = &shelf->known.entries[i].name;
        const struct audit_entry *file = audit_catalog_find(&shelf->present, name);
        struct audit_span span;
        if (!file)
            continue;
        if (!audit_catalog_is_finished(&shelf->present, (size_t)(file - shelf->present.entries)) &&
            audit_chain_is_live(cull->home, name->chain))
            break;
        if (!measure(cull->home, name, &span, error))
            return false;
        if (span.latest_ms >= cull->pruning->before_ms)
            break;
        bool is_whole = false;
        if (span.latest_ms &&
            !audit_chain_check_file(cull->home, &cull->notary, &shelf->known, i, &is_whole, error))
            return false;
        *start = is_whole ? i + 1 : *start;
        doubted = is_whole ? 0 : doubted + (file->size != 0);
        cull->bytes_read += file->size;
        audit_progress_report(cull->pruning->progress, cull->bytes_read,
                              audit_catalog_bytes(&shelf->present));
    }
    cull->doubted += doubted;
    return true;
}

static bool is_begun(const struct shelf *shelf, const struct audit_name *name)
{
    const struct audit_entry *file = audit_catalog_find(&shelf->present, name);
    return file && file->size;
}

static bool judge_chain(struct cull *cull, size_t start, size_t end, struct error *error)
{
    const struct shelf *shelf = &cull->shelf;
    size_t kept = start;
    if (!pass_old_files(cull, &kept, end, error))
        return false;
    for (size_t i = start; i < kept; i++) {
        if (!audit_catalog_add(&cull->doomed, &shelf->known.entries[i], error))
            return false;
    }
    const struct audit_name *last = &shelf->known.entries[end - 1].name;
    bool has_rest = false;
    for (size_t i = kept; i < end; i++)
        has_rest |= is_begun(shelf, &shelf->known.entries[i].name);
    /* A chain needs a file to go on from. */
    return kept == start || has_rest || cull->pruning->is_rehearsal ||
           audit_rotate_idle(cull->home, last->chain, error);
}

/* An idle chain's last file may have gained records between its judging and its finishing. */
static bool confirm(struct cull *cull, struct error *error)
{
    for (size_t i = 0; i < cull->doomed.count; i = audit_catalog_chain_end(&cull->doomed, i)) {
        size_t last = audit_catalog_chain_end(&cull->doomed, i) - 1;
        const struct audit_name *name = &cull->doomed.entries[last].name;
        const struct audit_catalog *present = &cull->shelf.present;
        const struct audit_entry *file = audit_catalog_find(present, name);
        struct audit_span span;
        if (!measure(cull->home, name, &span, error))
            return false;
        if (!file || !audit_catalog_is_finished(present, (size_t)(file - present->entries)) ||
            span.latest_ms >= cull->pruning->before_ms)
            return error_set(error, "the log changed meanwhile; try again");
    }
    return true;
}

/* States where each shortened chain now starts: the record of an earlier pruning may be going. */
static bool record(struct cull *cull, struct error *error)
{
    SCOPED(audit_close) struct audit_writer *writer = audit_open(cull->home, error);
    const struct audit_catalog *known = &cull->shelf.known;
    char before[AUDIT_TIME_SIZE];
    audit_stamp_time(cull->pruning->before_ms, before);
    for (size_t start = 0, end = 0; writer && start < known->count; start = end) {
        end = audit_catalog_chain_end(known, start);
        size_t kept = start;
        while (kept < end && audit_catalog_find(&cull->doomed, &known->entries[kept].name))
            kept++;
        size_t removed = kept - start;
        while (kept + 1 < end && !is_begun(&cull->shelf, &known->entries[kept].name) &&
               audit_catalog_find(&cull->shelf.present, &known->entries[kept].name))
            kept++;
        if (kept == end || known->entries[kept].name.number == 1)
            continue;
        char name[AUDIT_FILE_NAME_SIZE];
        char detail[DETAIL_SIZE];
        audit_name_format(&known->entries[kept].name, name);
        (void)snprintf(detail, sizeof detail, "before=%s removed=%zu", before, removed);
        const struct audit_change change = {PRUNING_ACTION, PRUNING_OBJECT, name, detail};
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

static bool remove_one(const struct home *home, const struct audit_name *name, struct error *error)
{
    ACT_AS_OWNER(home_owner(home));
    for (enum audit_form form = 0; form < AUDIT_FORM_COUNT; form++) {
        char path[PATH_MAX];
        if (!audit_path(home_audit_path(home), name, form, path, error))
            return false;
        if (unlink(path) != 0 && errno != ENOENT)
            return error_set_errno(error, "cannot remove %s", path);
    }
    return true;
}

bool audit_prune(struct home *home, const struct audit_pruning *pruning, struct audit_haul *haul,
                 struct error *error)
{
    SCOPED(cull_release) struct cull cull = {.home = home, .pruning = pruning, .shelf.lock = -1};
    EVP_PKEY *key = home_load_audit_key(home, error);
    if (!key || !audit_notary_init(&cull.notary, key, error) ||
        !shelf_take(&cull.shelf, home, error))
        return false;
    for (size_t start = 0, end = 0; start < cull.shelf.known.count; start = end) {
        end = audit_catalog_chain_end(&cull.shelf.known, start);
        if (!judge_chain(&cull, start, end, error))
            return error_prefix(error, "nothing was removed");
    }
    haul->doubted += cull.doubted;
    bool in_earnest = cull.doomed.count && !pruning->is_rehearsal;
    if (in_earnest &&
        !(shelf_list(&cull.shelf, home, error) && confirm(&cull, error) && record(&cull, error)))
        return error_prefix(error, "nothing was removed");
    for (size_t i = 0; i < cull.doomed.count; i++) {
        const struct audit_name *name = &cull.doomed.entries[i].name;
        const struct audit_entry *file = audit_catalog_find(&cull.shelf.present, name);
        if (in_earnest && !remove_one(home, name, error))
            return false;
        haul->files += file != NULL;
        haul->bytes_before += file ? file->size : 0;
    }
    return !in_earnest || (folder_sync(home_audit_path(home), error) &&
                           audit_catalog_forget(home, &cull.doomed, error));
}
