#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proxy/base/file.h"
#include "proxy/base/text.h"
#include "proxy/sandbox/history.h"
#include "proxy/sandbox/paths.h"
#include "proxy/sandbox/private_home.h"
#include "proxy/sandbox/user_files.h"
#include "tokenizer/base/ascii.h"

#define SEEN "home"

static const char *const parts[] = {[HOME_SEEN] = SEEN, [HOME_GIVEN] = "given"};

enum {
    LABEL_MAX = 15,
    FILE_MODE = S_IRUSR | S_IWUSR,
};

static bool name_folder(char folder[static PATH_MAX], const char *label, const char *identity,
                        struct error *error)
{
    char digest[PATH_DIGEST_SIZE];
    if (!path_digest(identity, digest))
        return error_set(error, "cannot name the command's home");
    SCOPED(buffer_release) struct buffer name = BUFFER_UP_TO(NAME_MAX);
    for (size_t i = 0; label[i] && i < LABEL_MAX; i++)
        buffer_append_byte(&name, ascii_is_alnum(label[i]) ? label[i] : '-');
    buffer_printf(&name, "-%s", digest);
    char homes[PATH_MAX];
    return history_folder(homes, error) && (!name.failed || error_no_memory(error)) &&
           path_join(folder, homes, buffer_string(&name), error);
}

bool private_home_open(struct private_home *home, struct mounts *mounts, const char *label,
                       const char *identity, struct error *error)
{
    home->mounts = mounts;
    const char *given = user_home();
    if (!given)
        return error_set(error, "set HOME to a folder below /, for the command's own home");
    /* An account may have a home that was never made. */
    if (!mounts_follow(mounts, given, home->place) && !path_from(home->place, "/", slice_of(given)))
        return error_set(error, "HOME is too long");
    char seen[PATH_MAX];
    if (!name_folder(home->folder, label, identity, error) ||
        !path_join(seen, home->folder, SEEN, error) || !folder_make(seen, S_IRWXU, error))
        return false;
    mounts_add(mounts, MOUNT_HOME, home->place, seen);
    return true;
}

/* Leaves nothing of that name, unless it has the wanted type. */
static bool clear_way(int folder, const char *name, mode_t type)
{
    struct stat status;
    char moved[NAME_MAX + 1];
    if (fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW))
        return errno == ENOENT;
    if ((status.st_mode & S_IFMT) == type)
        return true;
    /* What is empty is only the place of some earlier mount. */
    if (unlinkat(folder, name, AT_REMOVEDIR) == 0 ||
        (!status.st_size && unlinkat(folder, name, 0) == 0))
        return true;
    if (!path_move_aside(folder, name, "moved", moved))
        return false;
    text_notice("in the command's home, %s was in the way, and is now %s", name, moved);
    return true;
}

enum making {
    MAKE_NOTHING,
    MAKE_MISSING,
    MAKE_BY_FORCE,
};

/* The folder that holds `name` within `part`. -1 with errno set. */
static int open_parent(const struct private_home *home, const char *part, const char *name,
                       enum making making)
{
    char path[PATH_MAX];
    if (!path_from(path, part, slice_of(name)))
        return -1;
    int folder = open(home->folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
    char *rest = path;
    for (const char *step = NULL; folder >= 0 && (step = strsep(&rest, "/")) && rest;) {
        SCOPED(file_close) int above = folder;
        if (making == MAKE_BY_FORCE && !clear_way(above, step, S_IFDIR))
            return -1;
        if (making != MAKE_NOTHING)
            (void)mkdirat(above, step, S_IRWXU);
        folder = openat(above, step, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    }
    return folder;
}

static bool make_link(int folder, const char *name, const char *target)
{
    char present[PATH_MAX];
    ssize_t length = readlinkat(folder, name, present, sizeof present);
    if (length > 0 && slice_equal((struct slice){present, (size_t)length}, slice_of(target)))
        return true;
    return clear_way(folder, name, S_IFLNK) && (length < 0 || unlinkat(folder, name, 0) == 0) &&
           symlinkat(target, folder, name) == 0;
}

/* A link left on the way would send the mount, and what bubblewrap makes for it, elsewhere. */
static bool make_place(const struct private_home *home, const struct mount *mount)
{
    const char *name = path_name(mount->path);
    SCOPED(file_close)
    int folder = open_parent(home, SEEN, mount->path + strlen(home->place) + 1, MAKE_BY_FORCE);
    if (folder < 0)
        return false;
    if (mount->kind == MOUNT_LINK)
        return make_link(folder, name, mount->source);
    bool is_folder = mount_is_folder(mount);
    return clear_way(folder, name, is_folder ? S_IFDIR : S_IFREG) &&
           ((is_folder ? mkdirat(folder, name, S_IRWXU)
                       : mknodat(folder, name, S_IFREG | FILE_MODE, 0)) == 0 ||
            errno == EEXIST);
}

bool private_home_prepare(const struct private_home *home, struct error *error)
{
    for (size_t i = 0; i < home->mounts->count; i++) {
        const struct mount *mount = &home->mounts->items[i];
        const struct mount *above = mounts_above(home->mounts, mount);
        if (above && above->kind == MOUNT_HOME && !make_place(home, mount))
            return error_set_errno(error, "cannot make a place for %s in %s/" SEEN, mount->path,
                                   home->folder);
    }
    return true;
}

void private_home_read(const struct private_home *home, enum home_part part, const char *name,
                       struct buffer *out)
{
    char path[PATH_MAX];
    if (!path_from(path, home->folder, slice_of(parts[part])) ||
        !path_from(path, path, slice_of(name)) || !path_read_file(path, out))
        buffer_clear(out);
}

static bool is_in_sight(const struct private_home *home, const char *name)
{
    char path[PATH_MAX];
    return path_from(path, home->place, slice_of(name)) &&
           mounts_is(home->mounts, path, MOUNT_HOME);
}

bool private_home_write(const struct private_home *home, enum home_part which, const char *name,
                        struct slice content, struct error *error)
{
    if (which == HOME_SEEN && !is_in_sight(home, name))
        return true;
    const char *part = parts[which];
    SCOPED(file_close)
    int folder = open_parent(home, part, name, content.length ? MAKE_MISSING : MAKE_NOTHING);
    if (folder < 0)
        return errno == ENOTDIR || errno == ENOENT ||
               error_set_errno(error, "cannot write %s in %s/%s", name, home->folder, part);
    struct stat status;
    bool exists = fstatat(folder, path_name(name), &status, AT_SYMLINK_NOFOLLOW) == 0;
    if (exists ? !S_ISREG(status.st_mode) : !content.length)
        return true;
    if (!content.length)
        return unlinkat(folder, path_name(name), 0) == 0 ||
               error_set_errno(error, "cannot remove %s from %s/%s", name, home->folder, part);
    return file_publish(path_of_descriptor(folder, path_name(name)).text, content, FILE_MODE,
                        FILE_REPLACE, error) ||
           error_prefix(error, "%s in %s/%s", name, home->folder, part);
}

bool private_home_give(const struct private_home *home, const char *name, struct slice content,
                       bool warns, struct error *error)
{
    if (!is_in_sight(home, name))
        return true;
    SCOPED(buffer_release) struct buffer present = BUFFER_UP_TO(PRIVATE_HOME_FILE_MAX);
    SCOPED(buffer_release) struct buffer given = BUFFER_UP_TO(PRIVATE_HOME_FILE_MAX);
    private_home_read(home, HOME_SEEN, name, &present);
    private_home_read(home, HOME_GIVEN, name, &given);
    bool is_new = !slice_equal(content, buffer_view(&given));
    bool is_current = slice_equal(buffer_view(&present), content);
    bool is_untouched =
        !buffer_length(&present) || slice_equal(buffer_view(&present), buffer_view(&given));
    if ((is_untouched && !is_current &&
         !private_home_write(home, HOME_SEEN, name, content, error)) ||
        (is_new && !private_home_write(home, HOME_GIVEN, name, content, error)))
        return false;
    if (warns && is_new && !is_untouched && !is_current)
        text_notice("the command has changed its ~/%s, so it does not get your newer settings; "
                    "remove that file inside to get them",
                    name);
    return true;
}
