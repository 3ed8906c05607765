#include "proxy/sandbox/git_guard.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proxy/base/file.h"
#include "proxy/base/text.h"
#include "proxy/sandbox/folder_walk.h"
#include "proxy/sandbox/git_config.h"
#include "proxy/sandbox/git_layout.h"
#include "proxy/sandbox/paths.h"
#include "proxy/sandbox/user_files.h"

/* A read-only mount protects one name of a file. These are its other names. */

struct hard_link_search {
    const struct mounts *mounts;
    struct text_list *inodes; /* of the obeyed files that have several names */
    struct text_list *names;
    bool has_failed;
};

struct inode {
    char text[sizeof "18446744073709551615:18446744073709551615"];
};

static bool has_several_names(const struct walk_entry *entry, struct inode *inode)
{
    struct stat status;
    return fstatat(entry->folder, entry->name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
           S_ISREG(status.st_mode) && status.st_nlink > 1 &&
           snprintf(inode->text, sizeof inode->text, "%ju:%ju", (uintmax_t)status.st_dev,
                    (uintmax_t)status.st_ino) > 0;
}

static bool note_obeyed(void *context, const struct walk_entry *entry)
{
    struct hard_link_search *search = context;
    struct inode inode;
    if (has_several_names(entry, &inode))
        folder_walk_note(search->inodes, inode.text, &search->has_failed);
    return true;
}

static bool note_name(void *context, const struct walk_entry *entry)
{
    struct hard_link_search *search = context;
    struct inode inode;
    if (mounts_at(search->mounts, entry->path))
        return false;
    if (has_several_names(entry, &inode) && text_list_has(search->inodes, inode.text))
        folder_walk_note(search->names, entry->path, &search->has_failed);
    return true;
}

/*
 * `obeyed` has the real paths of files that git obeys, and of folders of them. Each hard link to
 * one of those files that the command could write through is made read-only.
 */
static bool git_freeze_hard_links(const struct mounts *mounts, struct overmounts *overmounts,
                                  const struct text_list *obeyed, struct error *error)
{
    SCOPED(text_list_clear) struct text_list inodes = {0};
    SCOPED(text_list_clear) struct text_list names = {0};
    struct hard_link_search search = {mounts, &inodes, &names, false};
    for (size_t i = 0; i < obeyed->count; i++)
        note_obeyed(&search, &(struct walk_entry){AT_FDCWD, .name = obeyed->items[i]});
    if (!folder_walk(AT_FDCWD, obeyed, &(struct walk_visitor){note_obeyed, .context = &search},
                     error))
        return false;
    /* Such files are rare, so most runs are spared this second walk. */
    SCOPED(text_list_clear) struct text_list writable = {0};
    for (size_t i = 0; inodes.count && i < mounts->count; i++) {
        if (mounts->items[i].kind == MOUNT_WRITE)
            search.has_failed |= !text_list_append(&writable, mounts->items[i].path);
    }
    bool frozen = folder_walk(AT_FDCWD, &writable,
                              &(struct walk_visitor){note_name, .context = &search}, error) &&
                  (!search.has_failed || error_no_memory(error));
    for (size_t i = 0; frozen && i < names.count; i++)
        frozen = overmounts_freeze(overmounts, names.items[i], error);
    return frozen;
}

/*
 * A mount needs something to lie on, so where git would obey a file that does not exist yet, a stub
 * takes its name. A git folder is its own common folder anyway.
 */
#define POINTER_STUB "./\n"
#define CONFIG_STUB "# This keeps the name from a command under 'coatcheck run'.\n"

enum {
    INCLUDES_MAX = 10, /* as deep as git goes */
    STUB_ATTEMPTS = 8,
    STUB_MODE = S_IRUSR | S_IWUSR | S_IRGRP | S_IROTH,
    STUB_FOLDER_MODE = S_IRWXU | S_IRGRP | S_IXGRP | S_IROTH | S_IXOTH,
};

/* One repository, while it is being protected. */
struct repository {
    struct git_guard *guard;
    const char *checkout; /* or the git folder, if it is bare */
    struct error *error;
    bool has_failed;
    bool has_worktree_config;
};

static struct slice stub_for(enum git_part_kind kind)
{
    return kind == GIT_POINTER ? SLICE(POINTER_STUB) : SLICE(CONFIG_STUB);
}

static bool is_stub(const char *path, enum git_part_kind kind)
{
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(sizeof CONFIG_STUB);
    return path_read_file(path, &text) && slice_equal(buffer_view(&text), stub_for(kind));
}

static bool make_stub(const char *path, enum git_part_kind kind)
{
    char parent[PATH_MAX];
    path_parent(parent, path);
    SCOPED(file_close) int folder = path_open(AT_FDCWD, parent, O_PATH);
    if (kind == GIT_HOOKS)
        return mkdirat(folder, path_name(path), STUB_FOLDER_MODE) == 0;
    return file_publish(path_of_descriptor(folder, path_name(path)).text, stub_for(kind), STUB_MODE,
                        FILE_KEEP, ERROR_IGNORED);
}

/*
 * Removing a stub takes the mounts off it in every sandbox. So each run holds a shared lock on what
 * it has covered, and only one that can get the lock alone removes it.
 */
static int open_part(const char *path, enum git_part_kind kind, bool *was_made)
{
    for (int attempt = 0; attempt < STUB_ATTEMPTS; attempt++) {
        int fd = path_open(AT_FDCWD, path, O_RDONLY);
        struct stat status;
        if (fd < 0 && errno != ENOENT)
            return path_open(AT_FDCWD, path, O_PATH);
        if (fd < 0)
            *was_made = make_stub(path, kind);
        else if ((flock(fd, LOCK_SH | LOCK_NB) == 0 || errno != EWOULDBLOCK ||
                  attempt + 1 == STUB_ATTEMPTS) &&
                 fstat(fd, &status) == 0 && status.st_nlink)
            return fd;
        else
            usleep(1000);
        file_close(&fd);
    }
    return -1;
}

static void remove_stub(const struct git_part *part)
{
    char parent[PATH_MAX];
    path_parent(parent, part->path);
    SCOPED(file_close) int folder = path_open(AT_FDCWD, parent, O_PATH);
    if (flock(part->fd, LOCK_EX | LOCK_NB) == 0 &&
        (part->kind == GIT_HOOKS || is_stub(part->path, part->kind)))
        (void)unlinkat(folder, path_name(part->path), part->kind == GIT_HOOKS ? AT_REMOVEDIR : 0);
}

void git_guard_release(struct git_guard *guard)
{
    for (size_t i = 0; i < guard->part_count; i++) {
        struct git_part *part = &guard->parts[i];
        if (part->is_stub)
            remove_stub(part);
        file_close(&part->fd);
        free(part->path);
        text_list_clear(&part->before);
    }
    free(guard->parts);
    text_list_clear(&guard->guarded);
    text_list_clear(&guard->loose);
    text_list_clear(&guard->links);
    text_list_clear(&guard->pending);
    text_list_clear(&guard->obeyed);
    *guard = (struct git_guard){0};
}

static void fail_without_memory(struct repository *repository)
{
    repository->has_failed = true;
    error_no_memory(repository->error);
}

/* Folders above the checkout stay movable, since a mount there would get in the way of `git mv`. */
static bool freeze(struct repository *repository, const char *path)
{
    struct git_guard *guard = repository->guard;
    const char *top = mounts_find(guard->mounts, path)->path;
    if (path_is_within(path, repository->checkout) && path_is_within(repository->checkout, top))
        top = repository->checkout;
    repository->has_failed |=
        !overmounts_pin_way(guard->overmounts, top, path, repository->error) ||
        !overmounts_freeze(guard->overmounts, path, repository->error);
    return !repository->has_failed;
}

const struct git_part *git_guard_part(const struct git_guard *guard, const char *path)
{
    for (size_t i = 0; i < guard->part_count; i++) {
        if (strcmp(guard->parts[i].path, path) == 0)
            return &guard->parts[i];
    }
    return NULL;
}

/* NULL if it is protected already, needs no protection, or cannot have it. */
static struct git_part *add_part(struct repository *repository, const char *path,
                                 enum git_part_kind kind)
{
    struct git_guard *guard = repository->guard;
    if (git_guard_part(guard, path) || strcmp(path, repository->checkout) == 0 ||
        mounts_is(guard->mounts, path, MOUNT_SHOW))
        return NULL;
    /* One that is read-only or out of sight may still have a second name that is neither. */
    if (!text_list_add(&guard->obeyed, path))
        fail_without_memory(repository);
    if (repository->has_failed || !mounts_is(guard->mounts, path, MOUNT_WRITE) ||
        mounts_at(guard->mounts, path))
        return NULL;
    struct git_part *parts = reallocarray(guard->parts, guard->part_count + 1, sizeof *parts);
    guard->parts = parts ? parts : guard->parts;
    char *copy = parts ? strdup(path) : NULL;
    if (!copy) {
        fail_without_memory(repository);
        return NULL;
    }
    struct git_part *part = &parts[guard->part_count++];
    *part = (struct git_part){.path = copy, .kind = kind};
    part->fd = open_part(path, kind, &part->is_stub);
    part->is_stub |= is_stub(path, kind);
    /* Where no stub can be made, the review after the run finds what the command has made. */
    return part->fd >= 0 && freeze(repository, path) ? part : NULL;
}

static bool protect_link(void *context, const char *link, const char *target)
{
    (void)target;
    struct repository *repository = context;
    add_part(repository, link, GIT_OTHER);
    return !repository->has_failed;
}

/* Protects what `name` leads to from `base`, and each link on the way. `real` is where it leads. */
static struct git_part *protect(struct repository *repository, const char *base, struct slice name,
                                enum git_part_kind kind, char real[static PATH_MAX])
{
    char path[PATH_MAX];
    if (slice_starts_with(name, SLICE("~/")) && user_home()) {
        base = user_home();
        name = slice_drop(name, 2);
    }
    enum path_outcome outcome = path_from(path, base, name)
                                    ? path_resolve(path, real, protect_link, repository)
                                    : PATH_FAILED;
    if (outcome == PATH_FOUND || outcome == PATH_LAST_MISSING)
        return add_part(repository, real, kind);
    if (outcome == PATH_FOLDER_MISSING)
        add_part(repository, real, GIT_HOOKS);
    real[0] = '\0';
    return NULL;
}

static void protect_hooks(struct repository *repository, const char *base, struct slice name)
{
    char folder[PATH_MAX];
    char real[PATH_MAX];
    protect(repository, base, name, GIT_HOOKS, folder);
    SCOPED(folder_close) DIR *listing = opendir(folder);
    for (const struct dirent *entry = NULL; listing && (entry = folder_next(listing));) {
        if (entry->d_type != DT_REG && entry->d_type != DT_DIR)
            protect(repository, folder, slice_of(entry->d_name), GIT_OTHER, real);
    }
}

static void protect_users_hooks(struct repository *repository)
{
    const struct text_list *names = repository->guard->hook_paths;
    for (size_t i = 0; i < names->count; i++)
        protect_hooks(repository, repository->checkout, slice_of(names->items[i]));
}

/* A condition on an include may hold later, so none is looked at. */
static void protect_config(struct repository *repository, const char *base, struct slice name,
                           unsigned depth)
{
    char real[PATH_MAX];
    struct git_part *part = protect(repository, base, name, GIT_CONFIG, real);
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(GIT_CONFIG_MAX);
    if (depth > INCLUDES_MAX || !path_read_file(real, &text))
        return;
    SCOPED(git_config_release) struct git_config before = git_config_start(buffer_view(&text));
    while (part && git_config_next(&before)) {
        SCOPED(buffer_release) struct buffer line = BUFFER_UP_TO(GIT_CONFIG_MAX);
        git_config_append_pair(&before, &line);
        if (!text_list_append(&part->before, buffer_string(&line)))
            fail_without_memory(repository);
    }
    char folder[PATH_MAX];
    if (!path_from(folder, base, name))
        return;
    path_parent(folder, folder);
    SCOPED(git_config_release) struct git_config config = git_config_start(buffer_view(&text));
    while (git_config_next(&config)) {
        struct slice value = buffer_view(&config.value);
        repository->has_worktree_config |= git_config_is(&config, "extensions.worktreeconfig");
        if (git_config_is(&config, "core.hookspath"))
            protect_hooks(repository, repository->checkout, value);
        /* One that was protected before has had its includes read, so no circle is followed. */
        else if ((part || !depth) && git_config_is(&config, "include*.path"))
            protect_config(repository, folder, value, depth + 1);
    }
}

static void protect_pointer(struct repository *repository, const char *base, struct slice name)
{
    char real[PATH_MAX];
    char pointer[PATH_MAX];
    char target[PATH_MAX];
    struct stat status;
    if (!path_from(pointer, base, name))
        return;
    /* A link to a git folder is the pointer itself, and that folder stays writable. */
    bool leads_to_folder = stat(pointer, &status) == 0 && S_ISDIR(status.st_mode);
    struct git_part *part = add_part(repository, pointer, GIT_POINTER);
    if (part && git_follow(pointer, target) && !text_list_append(&part->before, target))
        fail_without_memory(repository);
    if (!leads_to_folder)
        protect(repository, base, name, GIT_OTHER, real);
}

/* The checkout that a git folder belongs to, where that is known; else the folder itself. */
static void find_checkout(const char *folder, const struct text_list *marks,
                          char checkout[static PATH_MAX])
{
    const char *pointer = git_is_pointer_name(folder) ? folder : NULL;
    for (size_t i = 0; !pointer && i < marks->count; i++) {
        const char *mark = marks->items[i];
        if (git_is_pointer_name(mark) && git_follow(mark, checkout) &&
            strcmp(checkout, folder) == 0)
            pointer = mark;
    }
    if (pointer)
        path_parent(checkout, pointer);
    else if (!slice_to_string(slice_of(folder), checkout, PATH_MAX))
        checkout[0] = '\0';
}

static bool protect_repository(struct git_guard *guard, const char *folder, const char *checkout,
                               struct error *error)
{
    struct repository repository = {guard, checkout, .error = error};
    char path[PATH_MAX];
    char named[PATH_MAX];
    /*
     * With any commondir, git ignores core.bare and core.worktree. The review then looks for one.
     */
    if (git_has_entry(folder, "commondir") || !git_has_other_checkout(folder, checkout))
        protect_pointer(&repository, folder, SLICE("commondir"));
    bool has_common = path_from(path, folder, SLICE("commondir")) && git_follow(path, named);
    const char *common = has_common ? named : folder;
    protect_hooks(&repository, common, SLICE("hooks"));
    protect_config(&repository, common, SLICE("config"), 0);
    if (repository.has_worktree_config || git_has_entry(folder, "config.worktree"))
        protect_config(&repository, folder, SLICE("config.worktree"), 0);
    protect_users_hooks(&repository);
    if (!git_has_entry(folder, "gitdir"))
        return !repository.has_failed;
    protect_pointer(&repository, folder, SLICE("gitdir"));
    /*
     * To git inside, a worktree that is out of sight looks deleted, and it would prune its index.
     */
    if (strcmp(checkout, folder) == 0 && strcmp(common, folder) != 0 &&
        !mounts_at(guard->mounts, folder))
        freeze(&repository, folder);
    return !repository.has_failed;
}

static bool is_in_use(const struct git_guard *guard, const char *folder, const char *checkout)
{
    for (size_t i = 0; i < guard->guarded.count; i++) {
        if (path_is_within(folder, guard->guarded.items[i]))
            return true;
    }
    return strcmp(folder, checkout) != 0 || mounts_at(guard->mounts, folder) ||
           strcasestr(folder, "/.git/");
}

/*
 * Build tools keep clones within a project, and a mount would keep them from deleting one. The user
 * has nothing of their own in a plain clone, so it is left to the review, like one that is new.
 */
static bool is_plain_inner_clone(const struct git_guard *guard, const char *folder)
{
    char checkout[PATH_MAX];
    char outer[PATH_MAX];
    path_parent(checkout, folder);
    for (size_t i = 0; i < guard->hook_paths->count; i++) {
        const char *hooks = guard->hook_paths->items[i];
        if (git_is_relative(hooks) && git_has_entry(checkout, hooks))
            return false;
    }
    return git_is_pointer_name(folder) && git_find_checkout(guard->mounts, checkout, outer) &&
           git_is_plain(folder);
}

static bool guard_mark(struct git_guard *guard, const struct text_list *marks, const char *mark,
                       struct error *error)
{
    char folder[PATH_MAX];
    char checkout[PATH_MAX];
    struct stat status;
    path_parent(folder, mark);
    path_parent(checkout, folder);
    /* What a read-only .git obeys may lie, or have a second name, in the checkout. */
    if (mounts_is(guard->mounts, folder, MOUNT_READ) && git_is_pointer_name(folder) &&
        mounts_is(guard->mounts, checkout, MOUNT_WRITE))
        return protect_repository(guard, folder, checkout, error);
    if (!mounts_is(guard->mounts, folder, MOUNT_WRITE))
        return true;
    if (git_is_pointer_name(mark)) {
        struct repository repository = {guard, folder, .error = error};
        if (lstat(mark, &status) == 0 && !S_ISDIR(status.st_mode)) {
            protect_pointer(&repository, folder, slice_of(path_name(mark)));
            protect_users_hooks(&repository);
        }
        return !repository.has_failed;
    }
    if (!git_is_folder(folder) || is_plain_inner_clone(guard, folder))
        return true;
    find_checkout(folder, marks, checkout);
    bool is_used = is_in_use(guard, folder, checkout);
    if (!(is_used ? text_list_append(&guard->guarded, folder)
                  : text_list_append(&guard->loose, path_identity(AT_FDCWD, folder).text)))
        return error_no_memory(error);
    return !is_used || protect_repository(guard, folder, checkout, error);
}

/*
 * A repository that is out of sight can still keep its hooks, or an include, in the working folder.
 */
static bool guard_enclosing(struct git_guard *guard, const char *working, struct error *error)
{
    bool has_git = git_has_entry(working, ".git");
    char top[PATH_MAX];
    char pointer[PATH_MAX];
    char folder[PATH_MAX];
    for (path_parent(top, working); strlen(top) > 1; path_parent(top, top)) {
        if (!path_from(pointer, top, SLICE(".git")) || !git_follow(pointer, folder))
            continue;
        if (!has_git && !mounts_shows(guard->mounts, folder) && !path_holds(top, user_home()))
            text_notice("git will not work inside, since its repository is out of sight; for that, "
                        "start in %s",
                        top);
        has_git = true;
        if (!protect_repository(guard, folder, top, error))
            return false;
    }
    return true;
}

static bool note_state(struct git_guard *guard, const struct text_list *marks, struct error *error)
{
    SCOPED(text_list_clear) struct text_list folders = {0};
    SCOPED(text_list_clear) struct text_list links = {0};
    if (!git_list_folders(marks, &folders))
        return error_no_memory(error);
    for (size_t i = 0; i < folders.count * GIT_PENDING_FILES; i++) {
        char path[PATH_MAX];
        (void)!git_read_pending(folders.items[i / GIT_PENDING_FILES], i % GIT_PENDING_FILES, path,
                                &guard->pending);
    }
    bool noted = git_find_links(&folders, &links, error);
    for (size_t i = 0; noted && i < links.count; i++)
        noted = text_list_append(&guard->links, path_identity(AT_FDCWD, links.items[i]).text) ||
                error_no_memory(error);
    return noted;
}

bool git_guard_start(struct git_guard *guard, const char *folder, const struct text_list *marks,
                     struct error *error)
{
    /* Files get their times from this clock, which lags behind the finer one. */
    (void)clock_gettime(CLOCK_REALTIME_COARSE, &guard->began);
    for (size_t i = 0; i < marks->count; i++) {
        if (!guard_mark(guard, marks, marks->items[i], error))
            return false;
    }
    return guard_enclosing(guard, folder, error) &&
           git_freeze_hard_links(guard->mounts, guard->overmounts, &guard->obeyed, error) &&
           note_state(guard, marks, error);
}
