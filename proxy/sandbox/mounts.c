#include "proxy/sandbox/mounts.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proxy/base/text.h"
#include "proxy/sandbox/paths.h"

static void mount_release(struct mount *mount)
{
    free(mount->path);
    free(mount->source);
}

void mounts_release(struct mounts *mounts)
{
    for (size_t i = 0; i < mounts->count; i++)
        mount_release(&mounts->items[i]);
    free(mounts->items);
    text_list_clear(&mounts->hidden);
    text_list_clear(&mounts->ever_writable);
    *mounts = (struct mounts){0};
}

static void add_entry(struct mounts *mounts, enum mount_kind kind, const char *path,
                      const char *source)
{
    for (size_t i = 0; i < mounts->count; i++) {
        if (mounts->items[i].kind == kind && strcmp(mounts->items[i].path, path) == 0)
            return;
    }
    struct mount mount = {strdup(path), kind, source ? strdup(source) : NULL};
    bool is_whole = mount.path && (mount.source || !source);
    struct mount *items =
        is_whole ? reallocarray(mounts->items, mounts->count + 1, sizeof *items) : NULL;
    if (!items) {
        mount_release(&mount);
        mounts->failed = true;
        return;
    }
    mounts->items = items;
    items[mounts->count++] = mount;
}

void mounts_add(struct mounts *mounts, enum mount_kind kind, const char *path, const char *source)
{
    if (kind >= MOUNT_HIDE)
        mounts->failed |= !text_list_add(&mounts->hidden, path);
    add_entry(mounts, kind, path, source);
}

static bool shows_host(const struct mount *mount)
{
    return mount && mount->kind >= MOUNT_SYSTEM && mount->kind <= MOUNT_SHOW;
}

const struct mount *mounts_find(const struct mounts *mounts, const char *path)
{
    const struct mount *found = NULL;
    for (size_t i = 0; i < mounts->count; i++) {
        const struct mount *mount = &mounts->items[i];
        if (!path_is_within(path, mount->path))
            continue;
        if (mount->kind == MOUNT_FORBID)
            return mount;
        /* Both hold the path, so the one that sorts later is the deeper. */
        int order = found ? strcmp(mount->path, found->path) : 1;
        if (order > 0 || (!order && mount->kind > found->kind))
            found = mount;
    }
    return found;
}

bool mounts_shows(const struct mounts *mounts, const char *path)
{
    const struct mount *mount = mounts_find(mounts, path);
    return shows_host(mount) && !mount->source;
}

bool mounts_is(const struct mounts *mounts, const char *path, enum mount_kind kind)
{
    const struct mount *mount = mounts_find(mounts, path);
    return mount && mount->kind == kind;
}

bool mounts_hides(const struct mounts *mounts, const char *path)
{
    for (size_t i = 0; i < mounts->hidden.count; i++) {
        if (path_is_within(path, mounts->hidden.items[i]))
            return true;
    }
    return false;
}

static bool is_ours_to_change(const char *path)
{
    struct stat status;
    return lstat(path, &status) || status.st_uid == geteuid() ||
           (!S_ISLNK(status.st_mode) && access(path, W_OK) == 0);
}

bool mounts_was_writable(const struct mounts *mounts, const char *path)
{
    char folder[PATH_MAX];
    path_parent(folder, path);
    if (!is_ours_to_change(path) && !is_ours_to_change(folder))
        return false;
    char digest[PATH_DIGEST_SIZE];
    while (strlen(folder) > 1 && path_digest(folder, digest) &&
           !text_list_has(&mounts->ever_writable, digest))
        path_parent(folder, folder);
    return strlen(folder) > 1;
}

static bool is_out_of_reach(void *context, const char *link, const char *target)
{
    (void)target;
    return !mounts_was_writable(context, link);
}

bool mounts_resolve(const struct mounts *mounts, const char *path, char real[static PATH_MAX])
{
    return path_resolve(path, real, is_out_of_reach, (void *)mounts) == PATH_FOUND;
}

static bool add_link(void *context, const char *link, const char *target)
{
    struct mounts *mounts = context;
    if (!is_out_of_reach(mounts, link, target))
        return false;
    if (!mounts_shows(mounts, link))
        mounts_add(mounts, MOUNT_LINK, link, target);
    return true;
}

bool mounts_follow(struct mounts *mounts, const char *path, char real[static PATH_MAX])
{
    return path_resolve(path, real, add_link, mounts) == PATH_FOUND;
}

void mounts_offer(struct mounts *mounts, enum mount_kind kind, const char *path)
{
    char real[PATH_MAX];
    if (path && mounts_follow(mounts, path, real) && !mounts_shows(mounts, real) &&
        !mounts_hides(mounts, real))
        mounts_add(mounts, kind, real, NULL);
}

/* A folder sorts before all that it holds, and of two for one path the winner comes first. */
static int compare_mounts(const void *left, const void *right)
{
    const struct mount *a = left;
    const struct mount *b = right;
    int order = strcmp(a->path, b->path);
    return order ? order : (int)b->kind - (int)a->kind;
}

static bool has_effect(const struct mounts *kept, const struct mount *mount)
{
    const struct mount *above = mounts_find(kept, mount->path);
    if (above && (above->kind == MOUNT_LINK || strcmp(above->path, mount->path) == 0))
        return false;
    /* Our own folders always stand empty, or coatcheck inside would quietly make a second home. */
    if (mount->kind >= MOUNT_HIDE)
        return shows_host(above) || (mount->kind == MOUNT_FORBID && mount_is_folder(mount));
    /* Such an entry needs a place to be made, which must not be among the user's files. */
    bool is_made = mount->kind == MOUNT_LINK || (mount->source && mount->kind != MOUNT_HOME);
    return !is_made || !shows_host(above);
}

/*
 * On the way to /tmp/a/project, the folder /tmp/a would be writable, and what a command wrote
 * beside its project would be gone after the run. So that folder is made read-only.
 */
static void close_way(struct mounts *kept, const struct mount *mount)
{
    const struct mount *above = mounts_find(kept, mount->path);
    if (!above || above->kind != MOUNT_TEMPORARY || mount->kind == MOUNT_TEMPORARY)
        return;
    const char *slash = strchr(mount->path + strlen(above->path) + 1, '/');
    char way[PATH_MAX];
    if (slash && slice_to_string((struct slice){mount->path, (size_t)(slash - mount->path)}, way,
                                 sizeof way))
        add_entry(kept, MOUNT_HIDE, way, NULL);
}

static void sort(struct mounts *mounts)
{
    if (mounts->count)
        qsort(mounts->items, mounts->count, sizeof *mounts->items, compare_mounts);
}

bool mounts_settle(struct mounts *mounts, struct error *error)
{
    sort(mounts);
    struct mounts kept = {
        .hidden = mounts->hidden, .ever_writable = mounts->ever_writable, .failed = mounts->failed};
    mounts->hidden = mounts->ever_writable = (struct text_list){0};
    for (size_t i = 0; i < mounts->count; i++) {
        const struct mount *mount = &mounts->items[i];
        const struct mount *decider = mounts_find(mounts, mount->path);
        if ((decider->kind == MOUNT_FORBID && decider != mount) || !has_effect(&kept, mount))
            continue;
        close_way(&kept, mount);
        add_entry(&kept, mount->kind, mount->path, mount->source);
    }
    mounts_release(mounts);
    *mounts = kept;
    sort(mounts);
    return !mounts->failed || error_no_memory(error);
}

const struct mount *mounts_at(const struct mounts *mounts, const char *path)
{
    return bsearch((const void *)&path, mounts->items, mounts->count, sizeof *mounts->items,
                   text_order);
}

const struct mount *mounts_above(const struct mounts *mounts, const struct mount *mount)
{
    const struct mounts earlier = {mounts->items, .count = (size_t)(mount - mounts->items)};
    return mounts_find(&earlier, mount->path);
}

bool mount_is_folder(const struct mount *mount)
{
    struct stat status;
    return stat(mount->source ? mount->source : mount->path, &status) || S_ISDIR(status.st_mode);
}

static bool append_option(struct text_list *words, const char *option, const char *first,
                          const char *second)
{
    return text_list_append(words, option) && text_list_append(words, first) &&
           (!second || text_list_append(words, second));
}

static bool append_mount(struct text_list *words, const struct mounts *mounts,
                         const struct mount *mount)
{
    const char *source = mount->source ? mount->source : mount->path;
    const struct mount *above = mounts_above(mounts, mount);
    switch (mount->kind) {
    case MOUNT_LINK: /* Those in the command's home last, and are made by private_home.c. */
        return (above && above->kind == MOUNT_HOME) ||
               append_option(words, "--symlink", source, mount->path);
    case MOUNT_DEVICES:
        return append_option(words, "--dev", mount->path, NULL);
    case MOUNT_HOME:
    case MOUNT_WRITE:
        return append_option(words, "--bind", source, mount->path);
    case MOUNT_SYSTEM:
    case MOUNT_PROGRAMS:
    case MOUNT_READ:
        return append_option(words, "--ro-bind", source, mount->path);
    case MOUNT_SHOW:
        return append_option(words, "--dev-bind", source, mount->path);
    case MOUNT_TEMPORARY:
    case MOUNT_HIDE:
    case MOUNT_FORBID:
        break;
    }
    return !mount_is_folder(mount) || append_option(words, "--tmpfs", mount->path, NULL);
}

bool mounts_append_options(const struct mounts *mounts, struct text_list *words)
{
    bool added = true;
    for (size_t i = 0; added && i < mounts->count; i++)
        added = append_mount(words, mounts, &mounts->items[i]);
    added = added && append_option(words, "--proc", "/proc", NULL);
    /* Last, since deeper entries needed places in them. A write there would not last. */
    for (size_t i = 0; added && i < mounts->count; i++) {
        const struct mount *mount = &mounts->items[i];
        if (mount->kind == MOUNT_DEVICES || (mount->kind >= MOUNT_HIDE && mount_is_folder(mount)))
            added = append_option(words, "--remount-ro", mount->path, NULL);
    }
    return added && (mounts_at(mounts, "/") || append_option(words, "--remount-ro", "/", NULL));
}
