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
#include "proxy/sandbox/overmounts.h"
#include "proxy/sandbox/paths.h"

enum {
    EVENTS_SIZE = 16 * 1024,
    ALL_PERMISSIONS = S_IRWXU | S_IRWXG | S_IRWXO,
    SOURCE_NAME_SIZE = sizeof "cover-18446744073709551615",
};

struct overmount {
    char *path;                    /* where it was at first */
    char source[SOURCE_NAME_SIZE]; /* in the folder of sources; empty: the file itself, read-only */
    int folder, watch;             /* the folder that holds it, and the watch on that */
};

struct overmounts {
    int root, helper;
    char folder[PATH_MAX];
    int writable; /* the folder, as only this process has it */
    int events;
    struct overmount *items;
    size_t count;
};

struct overmounts *overmounts_new(int root, int helper, const char *folder, struct error *error)
{
    struct overmounts *overmounts = allocate_zeroed(1, sizeof *overmounts, error);
    if (!overmounts)
        return NULL;
    SCOPED(file_close) int inside = path_open(root, folder, O_PATH);
    *overmounts = (struct overmounts){.root = root, .helper = helper};
    overmounts->events = inotify_init1(IN_CLOEXEC | IN_NONBLOCK);
    overmounts->writable = inside < 0 ? -1 : netns_helper_open_for_writing(helper, inside);
    if (overmounts->writable < 0 ||
        !slice_to_string(slice_of(folder), overmounts->folder, PATH_MAX)) {
        error_set_errno(error, "cannot make files for the sandbox, which needs Linux 5.12");
        overmounts_free(&overmounts);
    }
    return overmounts;
}

void overmounts_free(struct overmounts **overmounts)
{
    struct overmounts *self = *overmounts;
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
    *overmounts = NULL;
}

/* In place, so that a mount of the file shows the new content. */
static bool write_source(const struct overmounts *overmounts, const char *name,
                         struct slice content, mode_t mode)
{
    (void)!fchmodat(overmounts->writable, name, S_IRUSR | S_IWUSR, 0);
    SCOPED(file_close)
    int fd = openat(overmounts->writable, name, O_WRONLY | O_CREAT | O_CLOEXEC, S_IRUSR);
    return fd >= 0 && file_write(fd, content) && ftruncate(fd, (off_t)content.length) == 0 &&
           fchmod(fd, mode & ALL_PERMISSIONS) == 0;
}

bool overmounts_publish(struct overmounts *overmounts, const char *name, struct slice content,
                        char path[static PATH_MAX], struct error *error)
{
    return path_join(path, overmounts->folder, name, error) &&
           (write_source(overmounts, name, content, S_IRUSR) ||
            error_set_errno(error, "cannot make %s", path));
}

static bool is_mount(int fd)
{
    struct statx status;
    return statx(fd, "", AT_EMPTY_PATH, 0, &status) == 0 &&
           status.stx_attributes & STATX_ATTR_MOUNT_ROOT;
}

static bool mount_entry(const struct overmounts *overmounts, const struct overmount *entry,
                        int target)
{
    if (!entry->source[0])
        return netns_helper_bind(overmounts->helper, target, target, true);
    char path[PATH_MAX];
    SCOPED(file_close)
    int source = path_from(path, overmounts->folder, slice_of(entry->source))
                     ? path_open(overmounts->root, path, O_PATH)
                     : -1;
    struct stat ours;
    struct stat present;
    bool is_mounted = source >= 0 && fstat(source, &ours) == 0 && fstat(target, &present) == 0 &&
                      ours.st_dev == present.st_dev && ours.st_ino == present.st_ino;
    return is_mounted ||
           (source >= 0 && netns_helper_bind(overmounts->helper, source, target, true));
}

/* Takes the folder that is at the entry's first place now, if there is one. */
static bool open_folder(struct overmounts *overmounts, struct overmount *entry)
{
    char parent[PATH_MAX];
    path_parent(parent, entry->path);
    int folder = path_open(overmounts->root, parent, O_PATH | O_DIRECTORY);
    if (folder < 0)
        return false;
    file_close(&entry->folder);
    entry->folder = folder;
    entry->watch = inotify_add_watch(overmounts->events, path_of_descriptor(folder, "").text,
                                     IN_CREATE | IN_MOVED_TO | IN_CLOSE_WRITE);
    return true;
}

static struct overmount *find_entry(const struct overmounts *overmounts, const char *path)
{
    for (size_t i = 0; i < overmounts->count; i++) {
        if (strcmp(overmounts->items[i].path, path) == 0)
            return &overmounts->items[i];
    }
    return NULL;
}

/* NULL without memory. */
static struct overmount *add_entry(struct overmounts *overmounts, const char *path)
{
    struct overmount *items = reallocarray(overmounts->items, overmounts->count + 1, sizeof *items);
    overmounts->items = items ? items : overmounts->items;
    char *copy = items ? strdup(path) : NULL;
    if (!copy)
        return NULL;
    items[overmounts->count] = (struct overmount){copy, .folder = -1, .watch = -1};
    open_folder(overmounts, &items[overmounts->count]);
    return &items[overmounts->count++];
}

bool overmounts_locate(const struct overmounts *overmounts, const char *path,
                       char place[static PATH_MAX])
{
    const struct overmount *entry = find_entry(overmounts, path);
    ssize_t length =
        entry ? readlink(path_of_descriptor(entry->folder, "").text, place, PATH_MAX - 1) : 0;
    place[length < 0 ? 0 : length] = '\0';
    return length > 0 && path_from(place, place, slice_of(path_name(path)));
}

static int open_target(const struct overmount *entry)
{
    return openat(entry->folder, path_name(entry->path), O_PATH | O_NOFOLLOW | O_CLOEXEC);
}

/* With no content, it is as empty as the file or folder that it covers can be. */
static bool mount_content(struct overmounts *overmounts, const char *path, struct slice content)
{
    struct overmount *entry = find_entry(overmounts, path);
    entry = entry ? entry : add_entry(overmounts, path);
    SCOPED(file_close) int target = entry ? open_target(entry) : -1;
    struct stat status;
    if (target < 0 || fstat(target, &status))
        return false;
    (void)snprintf(entry->source, sizeof entry->source, "cover-%zu",
                   (size_t)(entry - overmounts->items));
    bool made = S_ISDIR(status.st_mode)
                    ? mkdirat(overmounts->writable, entry->source, S_IRUSR | S_IXUSR) == 0 ||
                          errno == EEXIST
                    : write_source(overmounts, entry->source, content, status.st_mode | S_IRUSR);
    return made && mount_entry(overmounts, entry, target);
}

bool overmounts_replace(struct overmounts *overmounts, const char *path, struct slice content,
                        struct error *error)
{
    return mount_content(overmounts, path, content) ||
           error_set_errno(error, "cannot cover %s", path);
}

bool overmounts_hide(struct overmounts *overmounts, const char *path, struct error *error)
{
    return mount_content(overmounts, path, SLICE("")) ||
           error_set_errno(error, "cannot hide %s", path);
}

bool overmounts_freeze(struct overmounts *overmounts, const char *path, struct error *error)
{
    if (find_entry(overmounts, path))
        return true;
    const struct overmount *entry = add_entry(overmounts, path);
    SCOPED(file_close) int target = entry ? open_target(entry) : -1;
    return (target >= 0 && mount_entry(overmounts, entry, target)) ||
           error_set_errno(error, "cannot make %s read-only", path);
}

bool overmounts_pin_way(struct overmounts *overmounts, const char *top, const char *path,
                        struct error *error)
{
    char way[PATH_MAX];
    if (strlen(path) <= strlen(top) || !slice_to_string(slice_of(path), way, sizeof way))
        return true;
    for (char *slash = way + strlen(top); (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        SCOPED(file_close) int folder = path_open(overmounts->root, way, O_PATH);
        if (folder >= 0 && is_mount(folder))
            continue;
        bool pinned = folder >= 0 && netns_helper_bind(overmounts->helper, folder, folder, false);
        /* The new mount lies over the folders that the entries within it have open. */
        for (size_t i = 0; pinned && i < overmounts->count; i++)
            pinned = !path_is_within(overmounts->items[i].path, way) ||
                     open_folder(overmounts, &overmounts->items[i]);
        if (!pinned)
            return error_set_errno(error, "cannot keep %s in its place", way);
    }
    return true;
}

int overmounts_events(const struct overmounts *overmounts)
{
    return overmounts->events;
}

/* A file that is gone again needs nothing, and its successor brings an event of its own. */
static bool renew(const struct overmounts *overmounts, const struct overmount *entry,
                  bool was_written, struct text_list *changed, struct error *error)
{
    SCOPED(file_close) int target = open_target(entry);
    bool is_bare = target >= 0 && !is_mount(target);
    if (is_bare && !mount_entry(overmounts, entry, target) && errno != ENOENT)
        return error_set_errno(error, "%s was replaced, and cannot be covered again", entry->path);
    return !(is_bare || was_written) || text_list_add(changed, entry->path) ||
           error_no_memory(error);
}

static bool is_meant(const struct overmount *entry, const char *events, ssize_t size)
{
    const struct inotify_event *event = NULL;
    for (size_t at = 0; size > 0 && at < (size_t)size; at += sizeof *event + event->len) {
        event = (const void *)(events + at);
        if (event->mask & IN_Q_OVERFLOW || (event->wd == entry->watch && event->len &&
                                            strcmp(event->name, path_name(entry->path)) == 0))
            return true;
    }
    return false;
}

bool overmounts_renew(struct overmounts *overmounts, struct text_list *changed, struct error *error)
{
    _Alignas(struct inotify_event) char events[EVENTS_SIZE];
    ssize_t size = read(overmounts->events, events, sizeof events);
    for (size_t i = 0; i < overmounts->count; i++) {
        struct overmount *entry = &overmounts->items[i];
        struct stat status;
        bool is_anew = fstat(entry->folder, &status) == 0 && !status.st_nlink &&
                       open_folder(overmounts, entry);
        bool was_written = is_meant(entry, events, size);
        /*
         * Without an event, since the watches may have run out, or a folder was closed for a while.
         */
        if ((is_anew || was_written || size <= 0) &&
            !renew(overmounts, entry, was_written, changed, error))
            return false;
    }
    return true;
}
