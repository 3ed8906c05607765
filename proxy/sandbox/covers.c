#include "proxy/sandbox/covers.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proxy/base/file.h"
#include "proxy/sandbox/netns_helper.h"
#include "proxy/sandbox/paths.h"

enum {
    EVENTS_SIZE = 16 * 1024,
    ALL_PERMISSIONS = S_IRWXU | S_IRWXG | S_IRWXO,
    SOURCE_NAME_SIZE = sizeof "cover-18446744073709551615",
};

struct cover {
    char *path;                    /* where it was at first */
    char source[SOURCE_NAME_SIZE]; /* in the covers' folder; empty: the file itself, read-only */
    int folder, watch;             /* the folder that holds it, and the watch on that */
};

struct covers {
    int root, helper;
    char folder[PATH_MAX];
    int writable; /* the folder, as only this process has it */
    int events;
    struct cover *items;
    size_t count;
};

struct covers *covers_new(int root, int helper, const char *folder, struct error *error)
{
    struct covers *covers = malloc(sizeof *covers);
    if (!covers) {
        error_set(error, "out of memory");
        return NULL;
    }
    SCOPED(file_close) int inside = path_open(root, folder, O_PATH);
    *covers = (struct covers){.root = root, .helper = helper};
    covers->events = inotify_init1(IN_CLOEXEC | IN_NONBLOCK);
    covers->writable = inside < 0 ? -1 : ns_helper_open_for_writing(helper, inside);
    if (covers->writable < 0 || !slice_to_string(slice_of(folder), covers->folder, PATH_MAX)) {
        error_set_errno(error, "cannot make files for the sandbox, which needs Linux 5.12");
        covers_free(&covers);
    }
    return covers;
}

void covers_free(struct covers **covers)
{
    struct covers *self = *covers;
    if (!self)
        return;
    for (size_t i = 0; i < self->count; i++) {
        free(self->items[i].path);
        file_close(&self->items[i].folder);
    }
    free(self->items);
    file_close(&self->writable);
    file_close(&self->events);
    free(self);
    *covers = NULL;
}

/* In place, so that a mount of the file shows the new content. */
static bool write_source(const struct covers *covers, const char *name, struct slice content,
                         mode_t mode)
{
    (void)!fchmodat(covers->writable, name, S_IRUSR | S_IWUSR, 0);
    SCOPED(file_close)
    int fd = openat(covers->writable, name, O_WRONLY | O_CREAT | O_CLOEXEC, S_IRUSR);
    return fd >= 0 && file_write(fd, content) && ftruncate(fd, (off_t)content.length) == 0 &&
           fchmod(fd, mode & ALL_PERMISSIONS) == 0;
}

bool covers_publish(struct covers *covers, const char *name, struct slice content,
                    char path[static PATH_MAX], struct error *error)
{
    return path_join(path, covers->folder, name, error) &&
           (write_source(covers, name, content, S_IRUSR) ||
            error_set_errno(error, "cannot make %s", path));
}

static bool is_mount(int fd)
{
    struct statx status;
    return statx(fd, "", AT_EMPTY_PATH, 0, &status) == 0 &&
           status.stx_attributes & STATX_ATTR_MOUNT_ROOT;
}

static bool is_same_file(int a, int b)
{
    struct stat first;
    struct stat second;
    return fstat(a, &first) == 0 && fstat(b, &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

static bool put_on(const struct covers *covers, const struct cover *cover, int target)
{
    if (!cover->source[0])
        return ns_helper_bind(covers->helper, target, target, true);
    char path[PATH_MAX];
    SCOPED(file_close)
    int source = path_from(path, covers->folder, slice_of(cover->source))
                     ? path_open(covers->root, path, O_PATH)
                     : -1;
    return source >= 0 &&
           (is_same_file(source, target) || ns_helper_bind(covers->helper, source, target, true));
}

/* Takes the folder that is at the cover's first place now, if there is one. */
static bool open_folder(struct covers *covers, struct cover *cover)
{
    char parent[PATH_MAX];
    path_parent(parent, cover->path);
    int folder = path_open(covers->root, parent, O_PATH | O_DIRECTORY);
    if (folder < 0)
        return false;
    file_close(&cover->folder);
    cover->folder = folder;
    cover->watch = inotify_add_watch(covers->events, path_of_descriptor(folder, "").text,
                                     IN_CREATE | IN_MOVED_TO | IN_CLOSE_WRITE);
    return true;
}

static struct cover *find_cover(const struct covers *covers, const char *path)
{
    for (size_t i = 0; i < covers->count; i++) {
        if (strcmp(covers->items[i].path, path) == 0)
            return &covers->items[i];
    }
    return NULL;
}

/* NULL without memory. */
static struct cover *add_cover(struct covers *covers, const char *path)
{
    struct cover *items = reallocarray(covers->items, covers->count + 1, sizeof *items);
    covers->items = items ? items : covers->items;
    char *copy = items ? strdup(path) : NULL;
    if (!copy)
        return NULL;
    items[covers->count] = (struct cover){copy, .folder = -1, .watch = -1};
    open_folder(covers, &items[covers->count]);
    return &items[covers->count++];
}

bool covers_locate(const struct covers *covers, const char *path, char place[static PATH_MAX])
{
    const struct cover *cover = find_cover(covers, path);
    ssize_t length =
        cover ? readlink(path_of_descriptor(cover->folder, "").text, place, PATH_MAX - 1) : 0;
    place[length < 0 ? 0 : length] = '\0';
    return length > 0 && path_from(place, place, slice_of(path_name(path)));
}

static int open_target(const struct cover *cover)
{
    return openat(cover->folder, path_name(cover->path), O_PATH | O_NOFOLLOW | O_CLOEXEC);
}

/* With no content, it is as empty as the file or folder that it covers can be. */
static bool cover_with(struct covers *covers, const char *path, struct slice content)
{
    struct cover *cover = find_cover(covers, path);
    cover = cover ? cover : add_cover(covers, path);
    SCOPED(file_close) int target = cover ? open_target(cover) : -1;
    struct stat status;
    if (target < 0 || fstat(target, &status))
        return false;
    (void)snprintf(cover->source, sizeof cover->source, "cover-%zu",
                   (size_t)(cover - covers->items));
    bool made =
        S_ISDIR(status.st_mode)
            ? mkdirat(covers->writable, cover->source, S_IRUSR | S_IXUSR) == 0 || errno == EEXIST
            : write_source(covers, cover->source, content, status.st_mode | S_IRUSR);
    return made && put_on(covers, cover, target);
}

bool covers_replace(struct covers *covers, const char *path, struct slice content,
                    struct error *error)
{
    return cover_with(covers, path, content) || error_set_errno(error, "cannot cover %s", path);
}

bool covers_hide(struct covers *covers, const char *path, struct error *error)
{
    return cover_with(covers, path, SLICE("")) || error_set_errno(error, "cannot hide %s", path);
}

bool covers_freeze(struct covers *covers, const char *path, struct error *error)
{
    if (find_cover(covers, path))
        return true;
    const struct cover *cover = add_cover(covers, path);
    SCOPED(file_close) int target = cover ? open_target(cover) : -1;
    return (target >= 0 && put_on(covers, cover, target)) ||
           error_set_errno(error, "cannot make %s read-only", path);
}

/* The new mount lies over the folders that the covers within it have open. */
static bool pin(struct covers *covers, const char *path, int folder)
{
    bool pinned = ns_helper_bind(covers->helper, folder, folder, false);
    for (size_t i = 0; pinned && i < covers->count; i++)
        pinned =
            !path_is_within(covers->items[i].path, path) || open_folder(covers, &covers->items[i]);
    return pinned;
}

bool covers_pin_way(struct covers *covers, const char *top, const char *path, struct error *error)
{
    char way[PATH_MAX];
    if (strlen(path) <= strlen(top) || !slice_to_string(slice_of(path), way, sizeof way))
        return true;
    for (char *slash = way + strlen(top); (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        SCOPED(file_close) int folder = path_open(covers->root, way, O_PATH);
        if (folder < 0 || (!is_mount(folder) && !pin(covers, way, folder)))
            return error_set_errno(error, "cannot keep %s in its place", way);
    }
    return true;
}

int covers_events(const struct covers *covers)
{
    return covers->events;
}

/* A file that is gone again needs nothing, and its successor brings an event of its own. */
static bool renew(const struct covers *covers, const struct cover *cover, bool was_written,
                  struct text_list *changed, struct error *error)
{
    SCOPED(file_close) int target = open_target(cover);
    bool is_bare = target >= 0 && !is_mount(target);
    if (is_bare && !put_on(covers, cover, target) && errno != ENOENT)
        return error_set_errno(error, "%s was replaced, and cannot be covered again", cover->path);
    return !(is_bare || was_written) || text_list_add(changed, cover->path) ||
           error_set(error, "out of memory");
}

static bool is_meant(const struct cover *cover, const char *events, ssize_t size)
{
    const struct inotify_event *event = NULL;
    for (size_t at = 0; size > 0 && at < (size_t)size; at += sizeof *event + event->len) {
        event = (const void *)(events + at);
        if (event->mask & IN_Q_OVERFLOW || (event->wd == cover->watch && event->len &&
                                            strcmp(event->name, path_name(cover->path)) == 0))
            return true;
    }
    return false;
}

bool covers_renew(struct covers *covers, struct text_list *changed, struct error *error)
{
    _Alignas(struct inotify_event) char events[EVENTS_SIZE];
    ssize_t size = read(covers->events, events, sizeof events);
    for (size_t i = 0; i < covers->count; i++) {
        struct cover *cover = &covers->items[i];
        struct stat status;
        bool is_anew =
            fstat(cover->folder, &status) == 0 && !status.st_nlink && open_folder(covers, cover);
        bool was_written = is_meant(cover, events, size);
        /* Without an event, since the watches may have run out, or a folder was closed for a while.
         */
        if ((is_anew || was_written || size <= 0) &&
            !renew(covers, cover, was_written, changed, error))
            return false;
    }
    return true;
}
