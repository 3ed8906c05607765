#include "proxy/audit/files/open.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "proxy/audit/appender.h"
#include "proxy/audit/files/chain.h"
#include "proxy/audit/files/source.h"
#include "proxy/base/file.h"

enum {
    INDEX_STEP_SIZE = 8 << 20
};

static const int APPEND_FLAGS = O_WRONLY | O_APPEND | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK;

struct home_backend {
    const struct home *home;
    struct audit_signer signer;
    /* It does not change once `has_chain` is set, so any thread may then read it. */
    struct audit_claim claim;
    atomic_bool has_chain;
    struct audit_name current; /* the file that the writer was last given */

    /* What the catalog vouches for. A writer can add to that, but have none of it replaced. */
    _Atomic uint64_t anchored_seq;
    uint64_t anchored_size; /* of the current file */

    struct audit_source source;
    struct audit_indexer indexer;
    bool is_indexing, is_indexed;
};

/* On failure errno is EEXIST if something other than what was asked for is there. */
static bool open_file(struct audit_file *file, int flags, uint64_t size)
{
    file->fd = open(file->path, APPEND_FLAGS | flags, S_IRUSR | S_IWUSR);
    if (file->fd < 0)
        return false;
    struct stat status;
    if (!audit_file_lock(file) || fstat(file->fd, &status) != 0 || !status.st_nlink ||
        !S_ISREG(status.st_mode) || (uint64_t)status.st_size != size) {
        file_close(&file->fd);
        errno = EEXIST;
        return false;
    }
    file->inode = status.st_ino;
    file->size = size;
    file->modified_ms = status.st_mtim.tv_sec * 1000 + status.st_mtim.tv_nsec / 1000000;
    return true;
}

/* Makes an empty file to come after the one that `file` names, and enters it in the catalog. */
static bool extend(const struct home *home, struct audit_file *file, struct error *error)
{
    const char *folder = home_audit_path(home);
    ACT_AS_OWNER(home_owner(home));
    bool is_new = mkdir(folder, S_IRWXU) == 0;
    if (!is_new && errno != EEXIST)
        return error_set_errno(error, "cannot create %s", folder);
    if (is_new && !folder_sync(home_path(home), error))
        return false;
    /* A file that holds something is passed over, as after the store was restored from a backup. */
    do {
        file->name.number++;
        if (!audit_path(folder, &file->name, AUDIT_FORM_PLAIN, file->path, error))
            return false;
        if (!open_file(file, O_CREAT, 0) && errno != EEXIST)
            return error_set_errno(error, "cannot create %s", file->path);
    } while (file->fd < 0);
    /* The file is durable before the store names it, or a power cut would look like a removal. */
    const struct audit_entry entry = {.name = file->name, .head = audit_head_origin()};
    if ((fdatasync(file->fd) == 0 || error_set_errno(error, "cannot sync %s", file->path)) &&
        folder_sync(folder, error) && audit_catalog_save(home, &entry, error))
        return true;
    (void)close(file->fd);
    (void)unlink(file->path);
    return false;
}

/* False unless the file still has exactly `size` bytes. */
static bool reopen(const struct home *home, struct audit_file *file, uint64_t size)
{
    ACT_AS_OWNER(home_owner(home));
    return audit_path(home_audit_path(home), &file->name, AUDIT_FORM_PLAIN, file->path,
                      ERROR_IGNORED) &&
           open_file(file, 0, size);
}

/*
 * A writer's first file is the chain's last if that was never begun. So it is if that was closed in
 * good order, which spares each command a new file, unless the chain was claimed for rotating. A
 * later file is given again if it is empty and unlocked, as when its descriptor never arrived.
 */
static bool backend_open_file(void *context, struct audit_file *file, struct error *error)
{
    struct home_backend *self = context;
    const struct audit_claim *claim = &self->claim;
    bool claims_now = claim->lock < 0;
    if (claims_now && !audit_chain_claim(self->home, &self->signer, NULL, &self->claim, error))
        return false;
    if (!self->has_chain) {
        self->anchored_seq = claim->last.head.seq;
        self->has_chain = true;
    }
    bool is_first = !self->current.number;
    *file = (struct audit_file){.chain_lock = claim->lock,
                                .name = is_first ? claim->last.name : self->current,
                                .head = claim->last.head,
                                .after_crash = claim->crashed};
    uint64_t size = is_first ? claim->last.size : 0;
    bool continues = file->name.number && (!size || (claims_now && !claim->crashed));
    if (!(continues && reopen(self->home, file, size)) && !extend(self->home, file, error))
        return false;
    self->current = file->name;
    self->anchored_size = file->size;
    self->is_indexed = false;
    return true;
}

static bool backend_sign(void *context, const struct audit_head *head,
                         char signature[static AUDIT_SIGNATURE_DIGITS + 1])
{
    const struct home_backend *self = context;
    return self->has_chain && head->seq > self->anchored_seq &&
           audit_signer_sign_head(&self->signer, self->claim.last.name.chain, head, signature);
}

/* Whether the file ends, from `size` on, in a part of one line. */
static bool is_torn_at(int fd, uint64_t size)
{
    char before = '\n';
    if ((size && pread(fd, &before, 1, (off_t)size - 1) != 1) ||
        lseek(fd, (off_t)size, SEEK_SET) < 0)
        return false;
    SCOPED(buffer_release) struct buffer rest = BUFFER_UP_TO(AUDIT_LINE_MAX);
    return before == '\n' && file_read(fd, "the log", &rest, ERROR_IGNORED) && !rest.failed &&
           !slice_contains(buffer_view(&rest), SLICE("\n"));
}

static bool backend_trim(void *context, uint32_t number, uint64_t size)
{
    const struct home_backend *self = context;
    if (!self->has_chain)
        return false;
    struct audit_name name = self->claim.last.name;
    name.number = number;
    char path[PATH_MAX];
    if (!audit_path(home_audit_path(self->home), &name, AUDIT_FORM_PLAIN, path, ERROR_IGNORED))
        return false;
    ACT_AS_OWNER(home_owner(self->home));
    SCOPED(file_close) int fd = open(path, O_RDWR | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    return fd >= 0 && is_torn_at(fd, size) && ftruncate(fd, (off_t)size) == 0;
}

static bool backend_anchor(void *context, uint32_t number, const struct audit_mark *synced)
{
    struct home_backend *self = context;
    const struct audit_entry entry = {.name = self->current,
                                      .size = synced->size,
                                      .head = synced->head,
                                      .closed = synced->closed};
    if (!number || number != self->current.number || synced->size <= self->anchored_size ||
        synced->head.seq <= self->anchored_seq ||
        !audit_catalog_save(self->home, &entry, ERROR_IGNORED))
        return false;
    self->anchored_size = synced->size;
    self->anchored_seq = synced->head.seq;
    return true;
}

/* It looks only upward, so that a file which yields no span is not tried again and again. */
static bool choose_file_to_index(struct home_backend *self)
{
    SCOPED(audit_catalog_release) struct audit_catalog known = {0};
    if (!audit_catalog_from_store(&known, self->home, ERROR_IGNORED))
        return false;
    for (size_t i = 0; i < known.count; i++) {
        const struct audit_name *name = &known.entries[i].name;
        if (audit_same_chain(name, &self->current) && name->number < self->current.number &&
            name->number > self->indexer.name.number && !known.entries[i].span.latest_ms) {
            self->indexer = (struct audit_indexer){.name = *name};
            return true;
        }
    }
    return false;
}

static bool backend_index(void *context)
{
    struct home_backend *self = context;
    if (!self->is_indexed && !self->is_indexing)
        self->is_indexed = !choose_file_to_index(self);
    if (self->is_indexed)
        return false;
    /* Without its span, a file is only slower to search. */
    enum audit_read read =
        audit_indexer_read(&self->indexer, &self->source, INDEX_STEP_SIZE, ERROR_IGNORED);
    self->is_indexing = read == AUDIT_READ_LINE;
    if (!self->is_indexing)
        audit_source_release(&self->source);
    return read != AUDIT_READ_END || audit_catalog_save_span(self->home, &self->indexer.name,
                                                             self->indexer.span, ERROR_IGNORED);
}

static void backend_close(void *context)
{
    struct home_backend *self = context;
    audit_signer_release(&self->signer);
    audit_source_release(&self->source);
    file_close(&self->claim.lock);
    free(self);
}

/* Without a `chain`, one is claimed when the writer first asks for a file, which it can retry. */
static bool open_backend(struct audit_backend *backend, const struct home *home, const char *chain,
                         struct error *error)
{
    struct home_backend *self = allocate_zeroed(1, sizeof *self, error);
    if (!self)
        return false;
    *self = (struct home_backend){
        .home = home, .claim.lock = -1, .source.folder = home_audit_path(home)};
    if (!audit_signer_load(&self->signer, home, error) ||
        (chain && !audit_chain_claim(home, &self->signer, chain, &self->claim, error))) {
        backend_close(self);
        return false;
    }
    *backend = (struct audit_backend){
        .context = self,
        .open_file = backend_open_file,
        .sign = backend_sign,
        .trim = backend_trim,
        .anchor = backend_anchor,
        .index = backend_index,
        .close = backend_close,
    };
    memcpy(backend->public_key, self->signer.public_key, sizeof backend->public_key);
    return true;
}

static struct audit_writer *open_writer(const struct home *home, const char *chain,
                                        struct error *error)
{
    struct audit_backend backend;
    return open_backend(&backend, home, chain, error) ? audit_writer_new(&backend, error) : NULL;
}

bool audit_open_backend(struct audit_backend *backend, const struct home *home, struct error *error)
{
    return open_backend(backend, home, NULL, error);
}

struct audit_writer *audit_open(const struct home *home, struct error *error)
{
    return open_writer(home, NULL, error);
}

bool audit_record_changes(const struct home *home, const struct audit_change *changes, size_t count,
                          struct error *error)
{
    SCOPED(audit_close) struct audit_writer *writer = audit_open(home, error);
    bool is_recorded = writer != NULL;
    for (size_t i = 0; is_recorded && i < count; i++)
        is_recorded = audit_change(writer, &changes[i], error);
    return is_recorded;
}

bool audit_rotate_idle(const struct home *home, const char *chain, struct error *error)
{
    SCOPED(audit_close) struct audit_writer *writer = open_writer(home, chain, error);
    return writer && audit_has_file(writer, error);
}

/* A file system with no limit reports no blocks at all. Root may use those that are kept back. */
bool audit_disk_is_full(const struct home *home)
{
    struct statvfs disk;
    return statvfs(home_audit_path(home), &disk) == 0 && disk.f_blocks &&
           !(geteuid() ? disk.f_bavail : disk.f_bfree);
}

/* A writer makes the log's folder if nothing is in its place, so the trial is then in the home. */
bool audit_try_writing(const struct home *home, struct error *error)
{
    if (!audit_chain_try_locks(home, error))
        return false;
    ACT_AS_OWNER(home_owner(home));
    struct stat status;
    bool is_missing = lstat(home_audit_path(home), &status) != 0 && errno == ENOENT;
    const char *folder = is_missing ? home_path(home) : home_audit_path(home);
    char path[PATH_MAX];
    if (!path_join(path, folder, ".trial-XXXXXX", error))
        return false;
    SCOPED(file_close) int fd = mkostemp(path, O_CLOEXEC);
    return ((fd >= 0 && unlink(path) == 0 && file_write(fd, SLICE("\n"))) ||
            error_set_errno(error, "cannot write in %s", folder)) &&
           folder_sync(folder, error);
}
