#include "proxy/sandbox/file_search.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proxy/base/text.h"
#include "proxy/sandbox/folder_walk.h"
#include "proxy/sandbox/git_layout.h"
#include "proxy/sandbox/paths.h"
#include "proxy/sandbox/redact.h"
#include "proxy/store/file.h"
#include "proxy/store/text_file.h"
#include "tokenizer/scan/scan.h"
#include "tokenizer/shape.h"

enum {
    /* Small enough to stay in the processor's cache from the read to the scan. */
    PIECE_SIZE = 128 * 1024,
    /* Longer than any spelling of the block by which a secret is known. */
    PIECE_OVERLAP = 4096,
    /* Placeholders may be longer than their secrets. */
    COPY_MAX = 2 * FILE_SEARCH_TEXT_MAX,
};

struct walking {
    struct file_search *search;
    struct scan_rules rules;
    bool reads_files;
    pthread_mutex_t lock;
    bool has_failed;
};

void file_search_release(struct file_search *search)
{
    text_list_clear(&search->secrets);
    text_list_clear(&search->dotenvs);
    text_list_clear(&search->links);
    text_list_clear(&search->unreadable);
    text_list_clear(&search->closed);
    text_list_clear(&search->git_marks);
    text_list_clear(&search->masked);
}

static void note(struct walking *walking, struct text_list *list, const char *path)
{
    pthread_mutex_lock(&walking->lock);
    walking->has_failed |= !text_list_append(list, path);
    pthread_mutex_unlock(&walking->lock);
}

/* Its owner could open it up with chmod. Of another's, only a folder's entries may be in reach. */
static bool note_unreadable(void *context, const char *path)
{
    struct walking *walking = context;
    SCOPED(file_close) int fd = path_open(walking->search->root, path, O_PATH);
    struct stat status;
    if (fd < 0 || fstat(fd, &status))
        return false;
    if (status.st_uid == geteuid())
        note(walking, &walking->search->unreadable, path);
    else if (S_ISDIR(status.st_mode) && faccessat(fd, ".", X_OK, 0) == 0)
        note(walking, &walking->search->closed, path);
    return false;
}

static bool is_text(struct slice start)
{
    return slice_find_byte(start, '\0') == start.length;
}

/* SCAN_FAILED also for a file that cannot be read. */
static enum scan_result scan_file(const struct walking *walking, const struct walk_entry *entry,
                                  off_t size)
{
    if (!buffer_length(entry->scratch) && buffer_reserve(entry->scratch, PIECE_SIZE))
        buffer_commit(entry->scratch, PIECE_SIZE);
    char *piece = buffer_bytes(entry->scratch);
    SCOPED(file_close)
    int fd = openat(entry->folder, entry->name,
                    O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    enum scan_result result = fd < 0 || entry->scratch->failed ? SCAN_FAILED : SCAN_CLEAN;
    for (off_t offset = 0; result == SCAN_CLEAN && offset < size;
         offset += PIECE_SIZE - PIECE_OVERLAP) {
        ssize_t length = pread(fd, piece, PIECE_SIZE, offset);
        if (length < 0)
            return SCAN_FAILED;
        const struct slice bytes = {piece, (size_t)length};
        if (!offset && size > FILE_SEARCH_ANY_MAX && !is_text(bytes))
            break;
        result = scan_text(&walking->rules, bytes);
    }
    return result;
}

static void visit_file(struct walking *walking, const struct walk_entry *entry)
{
    struct file_search *search = walking->search;
    if (redact_is_dotenv(path_name(entry->path)))
        note(walking, &search->dotenvs, entry->path);
    struct stat status;
    if (!walking->reads_files ||
        fstatat(entry->folder, entry->name, &status, AT_SYMLINK_NOFOLLOW) ||
        status.st_size < SHAPE_PRIVATE_MIN || status.st_size > FILE_SEARCH_TEXT_MAX)
        return;
    enum scan_result result = clean_files_have(search->clean, &status)
                                  ? SCAN_CLEAN
                                  : scan_file(walking, entry, status.st_size);
    if (result == SCAN_CLEAN)
        clean_files_add(search->clean, &status);
    else if (result == SCAN_SECRET)
        note(walking, &search->secrets, entry->path);
    else
        note_unreadable(walking, entry->path);
}

/* For root, whose command would otherwise read /etc/shadow and the machine's private keys. */
static bool is_roots_own(const struct walk_entry *entry)
{
    struct stat status;
    return path_is_within(entry->path, "/etc") && geteuid() == 0 &&
           fstatat(entry->folder, entry->name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
           !(status.st_mode & S_IROTH);
}

static bool visit(void *context, const struct walk_entry *entry)
{
    struct walking *walking = context;
    struct file_search *search = walking->search;
    const char *name = entry->name;
    if (git_is_mark(name))
        note(walking, &search->git_marks, entry->path);
    if (mounts_at(search->mounts, entry->path))
        return false; /* It is searched by its own kind, or not at all. */
    if (entry->type == DT_SOCK || entry->type == DT_FIFO ||
        (is_roots_own(entry) && mounts_is(search->mounts, entry->path, MOUNT_READ))) {
        note(walking, &search->closed, entry->path);
        return false;
    }
    if (entry->type == DT_REG)
        visit_file(walking, entry);
    if (entry->type == DT_LNK && redact_is_dotenv(name))
        note(walking, &search->links, entry->path);
    return true;
}

static bool visit_program(void *context, const struct walk_entry *entry)
{
    return visit(context, entry) && entry->type != DT_DIR;
}

static bool walk_kind(struct walking *walking, bool programs, struct error *error)
{
    const struct file_search *search = walking->search;
    SCOPED(text_list_clear) struct text_list folders = {0};
    SCOPED(buffer_release) struct buffer scratch = BUFFER_UP_TO(PIECE_SIZE);
    for (size_t i = 0; i < search->mounts->count; i++) {
        const struct mount *mount = &search->mounts->items[i];
        if (programs ? mount->kind != MOUNT_PROGRAMS
                     : mount->kind != MOUNT_WRITE && mount->kind != MOUNT_READ)
            continue;
        if (mount_is_folder(mount))
            walking->has_failed |= !text_list_append(&folders, mount->path);
        else
            visit_file(walking, &(struct walk_entry){search->root, mount->path, mount->path + 1,
                                                     DT_REG, &scratch});
    }
    const struct walk_visitor visitor = {programs ? visit_program : visit, note_unreadable, walking,
                                         PIECE_SIZE};
    return folder_walk(search->root, &folders, &visitor, error);
}

static bool is_searched(const struct mounts *mounts, const char *path)
{
    return mounts_shows(mounts, path) && !mounts_is(mounts, path, MOUNT_SHOW);
}

bool file_search_run(struct file_search *search, struct error *error)
{
    struct walking walking = {
        .search = search,
        .rules = {.shared = snapshot_matcher(search->snapshot)},
        .reads_files = snapshot_secrets(search->snapshot)->count > 0,
        .lock = PTHREAD_MUTEX_INITIALIZER,
    };
    if (!walk_kind(&walking, false, error) || !walk_kind(&walking, true, error))
        return false;
    for (size_t i = search->links.count; i--;) {
        char real[PATH_MAX];
        if (realpath(search->links.items[i], real) && is_searched(search->mounts, real))
            walking.has_failed |= !text_list_add(&search->dotenvs, real);
        else
            text_list_remove(&search->links, search->links.items[i]);
    }
    text_list_sort(&search->secrets);
    text_list_sort(&search->dotenvs);
    text_list_sort(&search->git_marks);
    return !walking.has_failed || error_set(error, "out of memory");
}

/* Where it has no unregistered secret, `text` stays as the file has it. */
static enum redaction mask_dotenv(const struct file_search *search, int fd, const char *path,
                                  struct buffer *text, struct error *error)
{
    SCOPED(buffer_release) struct buffer lines = BUFFER_UP_TO(COPY_MAX);
    struct error no_text;
    if (lseek(fd, 0, SEEK_SET) || !text_file_read(fd, path, &lines, &no_text))
        return REDACTION_NONE;
    enum redaction redaction =
        redact_dotenv(search->snapshot, search->shelf, path_name(path), &lines);
    if (redaction == REDACTION_MADE) {
        buffer_clear(text);
        buffer_append(text, buffer_view(&lines));
    }
    if (redaction == REDACTION_FAILED)
        error_set(error, "out of memory");
    return redaction;
}

static enum redaction make_copy(const struct file_search *search, int root, const char *path,
                                struct buffer *text, struct error *error)
{
    SCOPED(file_close) int fd = path_open(root, path, O_RDONLY);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) || !S_ISREG(status.st_mode))
        return REDACTION_NONE;
    enum redaction unregistered = REDACTION_NONE;
    if (!file_read(fd, path, text, error))
        return REDACTION_FAILED;
    if (text_list_has(&search->dotenvs, path))
        unregistered = mask_dotenv(search, fd, path, text, error);
    enum redaction registered = redact_registered(search->snapshot, text);
    if (registered == REDACTION_FAILED)
        error_set(error, "it is too long, or there is no memory");
    return registered > unregistered ? registered : unregistered;
}

static bool mask_file(struct file_search *search, struct covers *covers, const char *path,
                      struct error *error)
{
    SCOPED(file_close) int fd = path_open(search->root, path, O_RDONLY);
    if (fd < 0 && errno == EACCES) /* as for any file that cannot be searched */
        return text_list_add(&search->unreadable, path) || error_set(error, "out of memory");
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(COPY_MAX);
    enum redaction redaction = make_copy(search, search->root, path, &text, error);
    if (redaction == REDACTION_NONE)
        return true;
    if (redaction == REDACTION_MADE && covers_replace(covers, path, buffer_view(&text), error))
        return text_list_append(&search->masked, path) || error_set(error, "out of memory");
    return error_prefix(error, "%s may hold a secret, and cannot be masked; move it, or --hide it",
                        path);
}

/* Paths in the working folder are named as a person there would. */
static void announce(const char *what, const struct text_list *paths)
{
    char folder[PATH_MAX];
    size_t length = getcwd(folder, sizeof folder) ? strlen(folder) : 0;
    SCOPED(text_list_clear) struct text_list names = {0};
    for (size_t i = 0; i < paths->count; i++) {
        const char *path = paths->items[i];
        if (!text_list_append(&names, length && path_is_within(path, folder) && path[length]
                                          ? path + length + 1
                                          : path))
            break;
    }
    text_list_announce(&names, "%s", what);
}

bool file_search_cover(struct file_search *search, struct covers *covers, struct error *error)
{
    bool covered = true;
    for (size_t i = 0; covered && i < search->dotenvs.count; i++)
        covered = mask_file(search, covers, search->dotenvs.items[i], error);
    for (size_t i = 0; covered && i < search->secrets.count; i++) {
        const char *path = search->secrets.items[i];
        covered = text_list_has(&search->dotenvs, path) || mask_file(search, covers, path, error);
    }
    /* Without its link, the next run would not know such a file for a dotenv file. */
    for (size_t i = 0; covered && i < search->links.count; i++) {
        char real[PATH_MAX];
        if (realpath(search->links.items[i], real) && text_list_has(&search->masked, real))
            covered = covers_freeze(covers, search->links.items[i], error);
    }
    for (size_t i = 0; covered && i < search->unreadable.count; i++)
        covered = covers_hide(covers, search->unreadable.items[i], error);
    for (size_t i = 0; covered && i < search->closed.count; i++)
        covered = covers_hide(covers, search->closed.items[i], error);
    if (covered) {
        announce("read-only, with their secrets masked", &search->masked);
        announce("hidden, since they cannot be searched for secrets", &search->unreadable);
    }
    return covered;
}

/* The earlier copy is in place already, and stays if a new one cannot be made. */
void file_search_renew(const struct file_search *search, struct covers *covers, const char *path)
{
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(COPY_MAX);
    struct error ignored;
    if (text_list_has(&search->masked, path) && mounts_shows(search->mounts, path) &&
        make_copy(search, AT_FDCWD, path, &text, &ignored) != REDACTION_FAILED)
        (void)!covers_replace(covers, path, buffer_view(&text), &ignored);
}
