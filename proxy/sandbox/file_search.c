#include "proxy/sandbox/file_search.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "proxy/base/file.h"
#include "proxy/sandbox/folder_walk.h"
#include "proxy/sandbox/git_layout.h"
#include "proxy/sandbox/history.h"
#include "proxy/sandbox/paths.h"
#include "proxy/sandbox/redact.h"
#include "tokenizer/shape/shape.h"

enum {
    SOCKET_TABLE_MAX = 64 * 1024 * 1024,
};

struct walking {
    struct file_search *search;
    const struct matcher *matcher; /* NULL if no secret is registered */
    pthread_mutex_t lock;
    bool has_failed;
};

void file_search_release(struct file_search *search)
{
    text_list_clear(&search->secrets);
    text_list_clear(&search->credentials);
    text_list_clear(&search->partly_read);
    text_list_clear(&search->covered);
    text_list_clear(&search->dotenvs);
    text_list_clear(&search->links);
    text_list_clear(&search->known);
    text_list_clear(&search->unreadable);
    text_list_clear(&search->closed);
    text_list_clear(&search->git_marks);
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

static enum file_verdict scan_file(const struct walking *walking, const struct walk_entry *entry,
                                   off_t size)
{
    if (!buffer_length(entry->scratch) && buffer_reserve(entry->scratch, FILE_SCAN_PIECE_SIZE))
        buffer_commit(entry->scratch, FILE_SCAN_PIECE_SIZE);
    SCOPED(file_close)
    int fd = openat(entry->folder, entry->name,
                    O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (fd < 0 || entry->scratch->failed)
        return FILE_FAILED;
    return file_scan(walking->matcher, fd, size, buffer_bytes(entry->scratch));
}

static int compare_inodes(const void *number, const void *identity)
{
    return strncmp(number, *(char *const *)identity, strlen(number));
}

static bool is_among(const struct text_list *known, const struct walk_entry *entry, ino_t inode)
{
    struct file_identity start;
    (void)snprintf(start.text, sizeof start.text, "%020ju", (uintmax_t)inode);
    return known->count &&
           bsearch(start.text, (const void *)known->items, known->count, sizeof *known->items,
                   compare_inodes) &&
           text_list_has(known, path_identity(entry->folder, entry->name).text);
}

/* The part of a path that lies within its mount. */
static const char *inner_path(const struct file_search *search, const char *path)
{
    return path + strlen(mounts_find(search->mounts, path)->path);
}

/* What published packages bring is public. A mount would keep npm from removing them. */
static bool is_in_package(const char *inner)
{
    return strstr(inner, "/node_modules/") || strstr(inner, "/site-packages/");
}

static bool is_named_dotenv(const struct file_search *search, const char *path)
{
    return redact_is_dotenv(path_name(path)) && !is_in_package(inner_path(search, path));
}

/*
 * Whether a file is the user's own work, and no part of a toolchain or a dependency. The same goes
 * for git's notes, such as a message or a patch that quotes a fixture, which git must rewrite.
 */
static bool is_users_own(const struct file_search *search, const char *path)
{
    const char *inner = inner_path(search, path);
    return !mounts_is(search->mounts, path, MOUNT_PROGRAMS) && !path_is_within(path, "/etc") &&
           !is_in_package(inner) && !strstr(inner, "/vendor/") &&
           (!strstr(path, "/.git/") || strstr(inner, "/hooks/"));
}

static bool is_searched(const struct mounts *mounts, const char *path)
{
    return mounts_shows(mounts, path) && !mounts_is(mounts, path, MOUNT_SHOW);
}

/* A password manager may serve a dotenv file through a pipe, which cannot be searched beforehand.
 */
static void visit_link_or_pipe(struct walking *walking, const struct walk_entry *entry)
{
    struct file_search *search = walking->search;
    char real[PATH_MAX];
    struct stat status;
    if (!is_named_dotenv(search, entry->path) || !realpath(entry->path, real) ||
        !is_searched(search->mounts, real) || stat(real, &status))
        return;
    note(walking, S_ISFIFO(status.st_mode) ? &search->unreadable : &search->dotenvs, real);
    if (entry->type == DT_LNK)
        note(walking, &search->links, entry->path);
}

static void visit_file(struct walking *walking, const struct walk_entry *entry)
{
    struct file_search *search = walking->search;
    struct stat status = {0};
    (void)fstatat(entry->folder, entry->name, &status, AT_SYMLINK_NOFOLLOW);
    if (is_named_dotenv(search, entry->path) || is_among(&search->known, entry, status.st_ino))
        note(walking, &search->dotenvs, entry->path);
    bool was_covered = is_among(&search->covered, entry, status.st_ino);
    if (status.st_size < SHAPE_PRIVATE_MIN || (!was_covered && git_is_object(entry->path)))
        return;
    enum file_verdict verdict = FILE_FAILED;
    if (!clean_files_have(search->clean, &status, &verdict))
        verdict = scan_file(walking, entry, status.st_size);
    if (verdict == FILE_FAILED) {
        note_unreadable(walking, entry->path);
        return;
    }
    if (verdict == FILE_SECRET)
        note(walking, &search->secrets, entry->path);
    else
        clean_files_add(search->clean, &status, verdict);
    /* The search stops at a registered secret, so such a file may hold a credential as well. */
    if (git_is_config(entry->path) ||
        (verdict >= FILE_CREDENTIAL && (was_covered || is_users_own(search, entry->path))))
        note(walking, &search->credentials, entry->path);
    else if (verdict == FILE_PARTLY_READ && is_users_own(search, entry->path))
        note(walking, &search->partly_read, entry->path);
}

/*
 * A socket with a path can be reached from any network namespace. One that nothing is bound to is
 * left, so that a server inside can remove it. A datagram socket's connect sends nothing.
 */
static void visit_socket(struct walking *walking, const char *path)
{
    SCOPED(file_close) int file = path_open(walking->search->root, path, O_PATH);
    SCOPED(file_close) int probe = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    struct stat status;
    if (fstat(file, &status) == 0 && S_ISSOCK(status.st_mode) &&
        !(slice_to_string(slice_of(path_of_descriptor(file, "").text), address.sun_path,
                          sizeof address.sun_path) &&
          connect(probe, (const struct sockaddr *)&address, sizeof address) &&
          errno == ECONNREFUSED))
        note(walking, &walking->search->closed, path);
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
    if (git_is_mark(entry->name))
        note(walking, &search->git_marks, entry->path);
    if (mounts_at(search->mounts, entry->path))
        return false; /* It is searched by its own kind, or not at all. */
    if (is_roots_own(entry) && mounts_is(search->mounts, entry->path, MOUNT_READ)) {
        note(walking, &search->closed, entry->path);
        return false;
    }
    if (entry->type == DT_REG)
        visit_file(walking, entry);
    if (entry->type == DT_SOCK)
        visit_socket(walking, entry->path);
    if (entry->type == DT_LNK || entry->type == DT_FIFO)
        visit_link_or_pipe(walking, entry);
    return true;
}

static bool walk_mounts(struct walking *walking, struct error *error)
{
    const struct file_search *search = walking->search;
    SCOPED(text_list_clear) struct text_list folders = {0};
    SCOPED(buffer_release) struct buffer scratch = BUFFER_UP_TO(FILE_SCAN_PIECE_SIZE);
    for (size_t i = 0; i < search->mounts->count; i++) {
        const struct mount *mount = &search->mounts->items[i];
        if (mount->kind < MOUNT_PROGRAMS || mount->kind > MOUNT_READ)
            continue;
        if (mount_is_folder(mount))
            walking->has_failed |= !text_list_append(&folders, mount->path);
        else
            visit_file(walking, &(struct walk_entry){search->root, mount->path, mount->path + 1,
                                                     DT_REG, &scratch});
    }
    const struct walk_visitor visitor = {visit, note_unreadable, walking, FILE_SCAN_PIECE_SIZE};
    return folder_walk(search->root, &folders, &visitor, error);
}

/* For the folders that are not walked, such as /opt, the kernel's table says where sockets are. */
static bool visit_bound_sockets(struct walking *walking, struct error *error)
{
    static const char name[] = "/proc/net/unix";
    SCOPED(file_close) int fd = open(name, O_RDONLY | O_CLOEXEC);
    SCOPED(buffer_release) struct buffer table = BUFFER_UP_TO(SOCKET_TABLE_MAX);
    if (fd < 0)
        return error_set_errno(error, "cannot open %s", name);
    if (!file_read(fd, name, &table, error))
        return false;
    walking->has_failed |= table.failed;
    for (struct slice rest = buffer_view(&table); rest.length;) {
        struct slice line = slice_cut(&rest, '\n');
        char path[PATH_MAX];
        char real[PATH_MAX];
        if (slice_to_string(slice_drop(line, slice_find(line, SLICE(" /")) + 1), path,
                            sizeof path) &&
            realpath(path, real) && is_searched(walking->search->mounts, real) &&
            !text_list_has(&walking->search->closed, real))
            visit_socket(walking, real);
    }
    return true;
}

bool file_search_run(struct file_search *search, struct error *error)
{
    struct walking walking = {
        .search = search,
        .matcher =
            snapshot_secrets(search->snapshot)->count ? snapshot_matcher(search->snapshot) : NULL,
        .lock = PTHREAD_MUTEX_INITIALIZER,
    };
    if (!history_read(HISTORY_DOTENVS, &search->known, error) ||
        !history_read(HISTORY_COVERED, &search->covered, error))
        return false;
    text_list_sort(&search->known);
    text_list_sort(&search->covered);
    if (!walk_mounts(&walking, error) || !visit_bound_sockets(&walking, error))
        return false;
    text_list_sort(&search->secrets);
    text_list_sort(&search->credentials);
    text_list_sort(&search->partly_read);
    text_list_sort(&search->dotenvs);
    text_list_sort(&search->git_marks);
    return !walking.has_failed || error_set(error, "out of memory");
}
