#include "proxy/audit/files/retention.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "proxy/audit/files/index.h"
#include "proxy/base/file.h"

#define DRAFT ".compressing"

/* Well over what the record of a pruning takes, with new files and commits to the store. */
enum {
    ROOM_BYTES = 256 * 1024,
    ROOM_INODES = 16,
};

int audit_retention_steady(const char *folder)
{
    int fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd >= 0 && TEMP_FAILURE_RETRY(flock(fd, LOCK_SH)) != 0)
        file_close(&fd);
    return fd;
}

bool audit_retention_measure(const struct home *home, const struct audit_name *name,
                             struct audit_span *span, struct error *error)
{
    SCOPED(audit_source_release) struct audit_source source = {.folder = home_audit_path(home)};
    struct audit_gauge gauge = {.name = *name};
    enum audit_read read = audit_gauge_read(&gauge, &source, UINT64_MAX, error);
    *span = read == AUDIT_READ_END ? audit_gauge_span(&gauge) : (struct audit_span){0};
    return read != AUDIT_READ_ERROR;
}

/* It tries, since a quota shows in no other way. That also clears a draft that a kill has left. */
enum audit_room audit_retention_room(const struct home *home)
{
    char draft[PATH_MAX];
    struct error ignored;
    if (!path_join(draft, home_audit_path(home), DRAFT, &ignored))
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
static bool replace(const char *folder, int plain, const struct audit_name *name, uint64_t *size,
                    struct error *error)
{
    char path[PATH_MAX];
    char draft[PATH_MAX];
    if (!audit_path(folder, name, AUDIT_FORM_ZSTD, path, error) ||
        !path_join(draft, folder, DRAFT, error))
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
           (audit_retention_measure(home, &known->name, &span, error) &&
            audit_catalog_save_span(home, &known->name, span, error));
}

void audit_retention_release(struct audit_retention *shelf)
{
    file_close(&shelf->lock);
    audit_catalog_release(&shelf->present);
    audit_catalog_release(&shelf->known);
}

bool audit_retention_list(struct audit_retention *shelf, const struct home *home,
                          struct error *error)
{
    return audit_catalog_from_folder(&shelf->present, home_audit_path(home), error) &&
           audit_catalog_from_store(&shelf->known, home, error);
}

bool audit_retention_take(struct audit_retention *shelf, const struct home *home,
                          struct error *error)
{
    shelf->lock = folder_lock(home_audit_path(home), error);
    return shelf->lock >= 0 && audit_retention_list(shelf, home, error);
}

static bool advise(struct error *error)
{
    if (!strstr(error->text, strerror(ENOSPC)) && !strstr(error->text, strerror(EDQUOT)))
        return false;
    return error_prefix(error, "compressing needs room for a copy, so first make some, as with "
                               "'coatcheck log prune'; no record was lost");
}

bool audit_compress(const struct home *home, struct audit_progress progress,
                    struct audit_haul *haul, struct error *error)
{
    SCOPED(audit_retention_release) struct audit_retention shelf = {.lock = -1};
    if (!audit_retention_take(&shelf, home, error))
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
            return advise(error);
    }
    return true;
}
