#include "proxy/audit/files/prune.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "proxy/audit/files/chain.h"
#include "proxy/audit/files/open.h"
#include "proxy/audit/files/prune_note.h"
#include "proxy/audit/json.h"
#include "proxy/base/file.h"
#include "proxy/base/text.h"

#define PRUNING_ACTION "prune"
#define PRUNING_OBJECT "log"

enum {
    DETAIL_SIZE = 128,
    PAUSE_MS = 5,
    /* A writer that has no room takes its file back for each new try. */
    HOLD_PATIENCE_MS = 250,
    WRITER_PATIENCE_MS = 5000,
};

/* A chain's last file, locked against writers, and how far it reaches. */
struct held_file {
    int fd;
    struct audit_entry end;
};

struct cull {
    struct home *home;
    const struct audit_pruning *pruning;
    struct audit_haul *haul;
    struct audit_retention shelf;
    enum audit_room room;
    struct audit_signer signer;
    struct audit_notes notes;
    struct audit_catalog doomed;
    struct held_file *held; /* at most one for each chain */
    size_t held_count;
    uint64_t bytes_read;
};

static void let_files_go(struct cull *cull)
{
    for (size_t i = 0; i < cull->held_count; i++)
        file_close(&cull->held[i].fd);
}

static void cull_release(struct cull *cull)
{
    let_files_go(cull);
    free(cull->held);
    audit_retention_release(&cull->shelf);
    audit_signer_release(&cull->signer);
    audit_notes_release(&cull->notes);
    audit_catalog_release(&cull->doomed);
}

static void pause_briefly(void)
{
    nanosleep(&(struct timespec){.tv_nsec = PAUSE_MS * 1000000L}, NULL);
}

/* Judging. */

/*
 * A writer locks its file, and lets go only while the disk has no room: see appender.h. Since that
 * one file may be what fills the disk, it can be taken then. -1 if the file is in use.
 */
static int hold(const struct cull *cull, const struct audit_entry *file)
{
    char path[PATH_MAX];
    struct error ignored;
    if ((cull->room == AUDIT_ROOM_ENOUGH && audit_chain_is_live(cull->home, file->name.chain)) ||
        !audit_path(home_audit_path(cull->home), &file->name, file->form, path, &ignored))
        return -1;
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    for (int waited_ms = 0; fd >= 0 && waited_ms < HOLD_PATIENCE_MS; waited_ms += PAUSE_MS) {
        if (flock(fd, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK)
            return fd;
        pause_briefly();
    }
    file_close(&fd);
    return -1;
}

/* Takes over `*fd`. */
static bool keep_holding(struct cull *cull, const struct audit_entry *known, int *fd,
                         struct error *error)
{
    struct audit_claim found = {.last = *known};
    struct stat status;
    if (!audit_chain_find_head(cull->home, &cull->signer, &cull->shelf.known, &found, error))
        return false;
    if (fstat(*fd, &status) != 0 || fdatasync(*fd) != 0)
        return error_set_errno(error, "cannot sync the log");
    struct held_file *held = &cull->held[cull->held_count++];
    *held = (struct held_file){*fd, *known};
    *fd = -1;
    if (!audit_head_equal(&found.last.head, &known->head))
        held->end = (struct audit_entry){
            .name = known->name, .size = (uint64_t)status.st_size, .head = found.last.head};
    return true;
}

/*
 * Moves `*start` over a chain's old files. It asks the files and not the index, since there is no
 * way back. One that is damaged is old only if a later one is: else whoever made a recent file
 * look old would have it removed, with a signed record to explain its absence.
 */
static bool pass_old_files(struct cull *cull, size_t *start, size_t end, struct error *error)
{
    const struct audit_retention *shelf = &cull->shelf;
    uint64_t doubted = 0;
    bool is_first = true;
    for (size_t i = *start; i < end; i++) {
        const struct audit_name *name = &shelf->known.entries[i].name;
        const struct audit_entry *file = audit_catalog_find(&shelf->present, name);
        if (!file || !file->size)
            continue;
        bool is_last =
            !audit_catalog_is_finished(&shelf->present, (size_t)(file - shelf->present.entries));
        SCOPED(file_close) int fd = is_last ? hold(cull, file) : -1;
        if (is_last && fd < 0)
            break;
        struct audit_span span;
        if (!audit_retention_measure(cull->home, name, &span, error))
            return false;
        if (span.latest_ms >= cull->pruning->before_ms)
            break;
        /* It would live on as the note, and the chain would be left with no file to write. */
        if (is_last && is_first && cull->room == AUDIT_ROOM_NO_INODE) {
            cull->haul->spared++;
            break;
        }
        is_first = false;
        bool is_whole = false;
        if (span.latest_ms &&
            !audit_chain_check_file(cull->home, &cull->signer, &shelf->known, i, &is_whole, error))
            return false;
        if (is_whole && is_last && !keep_holding(cull, &shelf->known.entries[i], &fd, error))
            return false;
        *start = is_whole ? i + 1 : *start;
        doubted = is_whole ? 0 : doubted + 1;
        cull->bytes_read += file->size;
        audit_progress_report(cull->pruning->progress, cull->bytes_read,
                              audit_catalog_bytes(&shelf->present));
    }
    cull->haul->doubted += doubted;
    return true;
}

/* What a pruning that was cut short has signed away goes too. */
static bool judge(struct cull *cull, struct error *error)
{
    const struct audit_catalog *known = &cull->shelf.known;
    cull->held = calloc(known->count + 1, sizeof *cull->held);
    if (!cull->held)
        return error_set(error, "out of memory");
    for (size_t start = 0, end = 0; start < known->count; start = end) {
        end = audit_catalog_chain_end(known, start);
        uint32_t noted = audit_notes_start(&cull->notes, &known->entries[start].name);
        size_t kept = start;
        while (kept < end && known->entries[kept].name.number < noted)
            kept++;
        if (!pass_old_files(cull, &kept, end, error))
            return false;
        for (size_t i = start; i < kept; i++) {
            if (!audit_catalog_add(&cull->doomed, &known->entries[i], error))
                return false;
        }
    }
    return true;
}

/* Of the chain whose entries begin at `start`. The file may not exist yet. */
static struct audit_name first_kept(const struct cull *cull, size_t start, size_t *removed)
{
    const struct audit_catalog *known = &cull->shelf.known;
    size_t end = audit_catalog_chain_end(known, start);
    size_t kept = start;
    while (kept < end && audit_catalog_find(&cull->doomed, &known->entries[kept].name))
        kept++;
    *removed = kept - start;
    if (kept < end)
        return known->entries[audit_skip_empty(known, &cull->shelf.present, kept)].name;
    struct audit_name next = known->entries[end - 1].name;
    next.number++;
    return next;
}

/* Recording. */

static bool goes_on_after(const struct audit_catalog *present, const struct audit_name *last)
{
    for (const struct audit_entry *file = present->entries;
         file < present->entries + present->count; file++) {
        if (audit_same_chain(&file->name, last) && file->name.number > last->number && file->size)
            return true;
    }
    return false;
}

/* A chain needs a file to go on from. One that has a writer gets it from that. */
static bool continue_chain(struct cull *cull, const struct audit_name *last, struct error *error)
{
    bool has_rotated = false;
    for (int waited_ms = 0; waited_ms < WRITER_PATIENCE_MS; waited_ms += PAUSE_MS) {
        if (!audit_retention_list(&cull->shelf, cull->home, error))
            return false;
        if (goes_on_after(&cull->shelf.present, last))
            return true;
        if (has_rotated)
            break;
        has_rotated = !audit_chain_is_live(cull->home, last->chain);
        if (!has_rotated)
            pause_briefly();
        else if (!audit_rotate_idle(cull->home, last->chain, error))
            return false;
    }
    return error_set(error, "the chain %s cannot go on in a new file", last->chain);
}

/* States where each shortened chain now starts: the record of an earlier pruning may be going. */
static bool record(struct cull *cull, struct error *error)
{
    const struct audit_catalog *doomed = &cull->doomed;
    for (size_t end = 0; end < doomed->count;) {
        end = audit_catalog_chain_end(doomed, end);
        if (!continue_chain(cull, &doomed->entries[end - 1].name, error))
            return false;
    }
    SCOPED(audit_close) struct audit_writer *writer = audit_open(cull->home, error);
    const struct audit_catalog *known = &cull->shelf.known;
    char before[AUDIT_TIME_SIZE];
    audit_stamp_time(cull->pruning->before_ms, before);
    for (size_t i = 0; writer && i < known->count; i = audit_catalog_chain_end(known, i)) {
        size_t removed = 0;
        const struct audit_name kept = first_kept(cull, i, &removed);
        if (kept.number == 1)
            continue;
        char name[AUDIT_FILE_NAME_SIZE];
        char detail[DETAIL_SIZE];
        audit_name_format(&kept, name);
        (void)snprintf(detail, sizeof detail, "before=%s removed=%zu", before, removed);
        const struct audit_change change = {
            .action = PRUNING_ACTION, .object = PRUNING_OBJECT, .name = name, .detail = detail};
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
static bool remove_one(const struct cull *cull, const struct audit_name *name, struct error *error)
{
    for (enum audit_form form = 0; form < AUDIT_FORM_COUNT; form++) {
        char path[PATH_MAX];
        if (!audit_path(home_audit_path(cull->home), name, form, path, error))
            return false;
        SCOPED(file_close)
        int fd = cull->room == AUDIT_ROOM_ENOUGH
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
static bool make_note(struct cull *cull, const struct audit_entry *file,
                      const struct audit_name *kept, struct error *error)
{
    char path[PATH_MAX];
    if (!audit_path(home_audit_path(cull->home), &file->name, file->form, path, error))
        return false;
    if (audit_notes_add(&cull->notes, path, kept, error))
        return true;
    return cull->room != AUDIT_ROOM_ENOUGH && store_free_reserve(home_store(cull->home)) &&
           audit_notes_add(&cull->notes, path, kept, error);
}

/* Oldest first, so that what is left of a chain has no hole at any moment. */
static bool remove_doomed(struct cull *cull, struct error *error)
{
    ACT_AS_OWNER(home_owner(cull->home));
    const struct audit_catalog *known = &cull->shelf.known;
    if (!cull->notes.are_valid && !audit_notes_remove(&cull->notes, error))
        return false;
    for (size_t start = 0; start < known->count; start = audit_catalog_chain_end(known, start)) {
        size_t count = 0;
        const struct audit_name kept = first_kept(cull, start, &count);
        bool is_noted = false;
        for (size_t i = start; i < start + count; i++) {
            const struct audit_name *name = &known->entries[i].name;
            const struct audit_entry *file = audit_catalog_find(&cull->shelf.present, name);
            if (!file)
                continue;
            if ((!is_noted && !make_note(cull, file, &kept, error)) ||
                !remove_one(cull, name, error))
                return false;
            is_noted = true;
        }
    }
    return (cull->room == AUDIT_ROOM_ENOUGH || audit_notes_empty(&cull->notes, error)) &&
           folder_sync(home_audit_path(cull->home), error);
}

/* Once a chain's last file is gone, only the store can tell the next writer where it ended. */
static void save_ends(const struct cull *cull)
{
    struct error no_room; /* the chain then goes on from an earlier record, which is pruned too */
    for (size_t i = 0; i < cull->held_count; i++) {
        if (!audit_catalog_save(cull->home, &cull->held[i].end, &no_room))
            return;
    }
}

/* The notes go last, when the log has the record and the store no longer looks for the files. */
static bool settle(struct cull *cull, struct error *error)
{
    ACT_AS_OWNER(home_owner(cull->home));
    return audit_catalog_forget(cull->home, &cull->doomed, error) &&
           audit_notes_remove(&cull->notes, error);
}

static bool prune_with_room(struct cull *cull, struct error *error)
{
    if (!record(cull, error))
        return error_prefix(error, "nothing was removed");
    return remove_doomed(cull, error) && settle(cull, error);
}

/* The room may be gone again at once. The notes then stand for the record until the next pruning.
 */
static bool prune_without_room(struct cull *cull, struct error *error)
{
    save_ends(cull);
    if (!remove_doomed(cull, error))
        return false;
    let_files_go(cull);
    save_ends(cull);
    if (!record(cull, error) || !settle(cull, error))
        text_notice("warning: the pruning is signed, but not yet in the log; prune again when the "
                    "disk has room: %s",
                    error->text);
    return true;
}

static bool prune(struct cull *cull, struct error *error)
{
    if (!audit_signer_load(&cull->signer, cull->home, error) ||
        !audit_retention_take(&cull->shelf, cull->home, error))
        return false;
    cull->room = audit_retention_room(cull->home);
    if (!audit_notes_read(&cull->notes, &cull->shelf.known, &cull->shelf.present, error) ||
        !judge(cull, error))
        return error_prefix(error, "nothing was removed");
    for (size_t i = 0; i < cull->doomed.count; i++) {
        const struct audit_entry *file =
            audit_catalog_find(&cull->shelf.present, &cull->doomed.entries[i].name);
        cull->haul->files += file != NULL;
        cull->haul->bytes_before += file ? file->size : 0;
    }
    if (cull->pruning->is_rehearsal || (!cull->doomed.count && !cull->notes.are_valid))
        return true;
    return cull->room == AUDIT_ROOM_ENOUGH ? prune_with_room(cull, error)
                                           : prune_without_room(cull, error);
}

bool audit_prune(struct home *home, const struct audit_pruning *pruning, struct audit_haul *haul,
                 struct error *error)
{
    struct cull cull = {home, pruning, haul, .shelf.lock = -1};
    cull.notes = (struct audit_notes){.folder = home_audit_path(home), .signer = &cull.signer};
    bool done = prune(&cull, error);
    cull_release(&cull);
    return done;
}
