#include "proxy/sandbox/git_review.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proxy/base/file.h"
#include "proxy/base/text.h"
#include "proxy/sandbox/folder_walk.h"
#include "proxy/sandbox/git_config.h"
#include "proxy/sandbox/git_layout.h"
#include "proxy/sandbox/paths.h"

#define TURNED_OFF "# turned off by coatcheck: "

enum {
    NAMES_MAX = 100 /* of the settings that are told of */
};

struct review {
    const struct git_guard *guard;
    struct text_list marks;
    struct text_list found, reviewed; /* git folders */
    bool has_failed;
};

static bool is_same_file(const struct git_part *part, const struct stat *now)
{
    struct stat then;
    return fstat(part->fd, &then) == 0 && then.st_dev == now->st_dev && then.st_ino == now->st_ino;
}

/*
 * Whether there is something at `path` that the command could have made. What was read-only all
 * along is not, even if it has moved with its checkout; but a link that has moved leads elsewhere.
 */
static bool is_new(const struct git_guard *guard, const char *path, struct stat *status)
{
    if (!mounts_is(guard->mounts, path, MOUNT_WRITE) || lstat(path, status))
        return false;
    for (size_t i = 0; i < guard->part_count; i++) {
        const struct git_part *part = &guard->parts[i];
        if (is_same_file(part, status) &&
            (!S_ISLNK(status->st_mode) || strcmp(part->path, path) == 0))
            return false;
    }
    return true;
}

/* The command may have taken the permissions away, to keep us out. */
static int open_for_change(const char *folder)
{
    int fd = path_open(AT_FDCWD, folder, O_PATH | O_DIRECTORY);
    struct stat status;
    if (fd >= 0 && fstat(fd, &status) == 0 && (status.st_mode & S_IRWXU) != S_IRWXU)
        (void)!chmod(path_of_descriptor(fd, "").text, status.st_mode | S_IRWXU);
    return fd;
}

static void set_aside(const char *path)
{
    char folder[PATH_MAX];
    char moved[NAME_MAX + 1];
    path_parent(folder, path);
    SCOPED(file_close) int parent = open_for_change(folder);
    if (path_move_aside(parent, path_name(path), "untrusted", moved))
        text_notice("%s is new, and your git would have obeyed it; it is now %s", path, moved);
    else
        text_notice("warning: %s is new, and your git would obey it; look at it before you run git "
                    "there (it cannot be moved: %s)",
                    path, strerror(errno));
}

static void review_hooks(const struct review *review, const char *path)
{
    struct stat status;
    if (is_new(review->guard, path, &status) &&
        (S_ISLNK(status.st_mode) || (S_ISDIR(status.st_mode) && git_has_live_hook(path))))
        set_aside(path);
}

static bool review_link_to_hooks(void *context, const char *link, const char *target)
{
    (void)target;
    review_hooks(context, link);
    return true;
}

/* The user's own core.hooksPath holds in every repository, and so in a new one. */
static void review_users_hooks(const struct review *review, const char *base)
{
    const struct text_list *names = review->guard->hook_paths;
    for (size_t i = 0; i < names->count; i++) {
        char path[PATH_MAX];
        char real[PATH_MAX];
        if (git_is_relative(names->items[i]) && path_from(path, base, slice_of(names->items[i])) &&
            path_resolve(path, real, review_link_to_hooks, (void *)review) == PATH_FOUND)
            review_hooks(review, real);
    }
}

/* A remote's name, or a repository whose hooks were looked at, under any ending that git tries. */
static bool is_harmless_remote(const struct review *review, const char *folder, struct slice url)
{
    static const char *const endings[] = {"", "/.git", ".git", ".git/.git"};
    char checkout[PATH_MAX];
    path_parent(checkout, folder);
    const char *base = git_is_pointer_name(folder) ? checkout : folder;
    bool is_harmless = !slice_contains(url, SLICE("/"));
    for (size_t i = 0; i < COUNT_OF(endings); i++) {
        SCOPED(buffer_release) struct buffer name = BUFFER_UP_TO(PATH_MAX);
        buffer_printf(&name, "%.*s%s", SLICE_ARGS(url), endings[i]);
        char real[PATH_MAX];
        if (!git_has_entry(base, buffer_string(&name)) && !name.failed)
            continue;
        if (name.failed || !path_resolve_plain(base, buffer_view(&name), real))
            return false;
        if (text_list_has(&review->found, real) || text_list_has(&review->marks, real))
            is_harmless = true;
        else if (!git_has_entry(real, ".") || git_is_folder(real))
            return false;
    }
    return is_harmless;
}

static bool is_harmless(const struct review *review, const char *folder, struct git_config *config)
{
    struct slice value = buffer_view(&config->value);
    char real[PATH_MAX];
    if (git_config_is(config, "core.worktree")) /* where a checkout would write */
        return path_resolve_plain(folder, value, real) &&
               mounts_is(review->guard->mounts, real, MOUNT_WRITE);
    enum git_risk risk = git_config_risk(config);
    return risk == GIT_HARMLESS ||
           (risk == GIT_LOCAL_REMOTE && is_harmless_remote(review, folder, value));
}

static bool was_there(const struct git_part *part, struct git_config *config)
{
    SCOPED(buffer_release) struct buffer line = BUFFER_UP_TO(GIT_CONFIG_MAX);
    git_config_append_pair(config, &line);
    return part && text_list_has(&part->before, buffer_string(&line));
}

/* Copies `*text` up to the end of `part`, each line of which becomes a comment. */
static void comment_out(struct buffer *out, struct slice *text, struct slice part)
{
    size_t start = (size_t)(part.data - text->data);
    buffer_append(out, slice_take(*text, start));
    *text = slice_drop(*text, start + part.length);
    while (part.length) {
        struct slice line = slice_cut(&part, '\n');
        buffer_printf(out, TURNED_OFF "%.*s%s", SLICE_ARGS(line), part.length ? "\n" : "");
    }
}

/* False if the file cannot be repaired line by line. */
static bool repair_config(const struct review *review, const char *path, mode_t mode)
{
    char folder[PATH_MAX];
    path_parent(folder, path);
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(GIT_CONFIG_MAX);
    SCOPED(buffer_release) struct buffer repaired = BUFFER_UP_TO(GIT_CONFIG_MAX);
    SCOPED(text_list_clear) struct text_list names = {0};
    if (!path_read_file(path, &text))
        return false;
    struct slice rest = buffer_view(&text);
    SCOPED(git_config_release) struct git_config config = git_config_start(rest);
    while (git_config_next(&config)) {
        if (was_there(git_guard_part(review->guard, path), &config) ||
            is_harmless(review, folder, &config))
            continue;
        comment_out(&repaired, &rest, config.written);
        repaired.failed |=
            names.count < NAMES_MAX && !text_list_add(&names, buffer_string(&config.name));
    }
    buffer_append(&repaired, rest);
    if (config.is_broken || repaired.failed || !names.count)
        return !config.is_broken && !repaired.failed;
    SCOPED(file_close) int parent = open_for_change(folder);
    if (!file_publish(path_of_descriptor(parent, path_name(path)).text, buffer_view(&repaired),
                      mode, FILE_REPLACE, ERROR_IGNORED))
        return false;
    text_notice_list(
        &names,
        "made comments in %s, as new settings that your git would obey; restore any that are yours",
        path);
    return true;
}

static void review_config(const struct review *review, const char *path)
{
    struct stat status;
    if (is_new(review->guard, path, &status) &&
        !(S_ISREG(status.st_mode) && repair_config(review, path, status.st_mode & ACCESSPERMS)))
        set_aside(path);
}

static void review_pointer(const struct review *review, const char *path)
{
    struct stat status;
    if (!mounts_is(review->guard->mounts, path, MOUNT_WRITE) || lstat(path, &status) ||
        S_ISDIR(status.st_mode))
        return;
    const struct git_part *part = git_guard_part(review->guard, path);
    char target[PATH_MAX];
    bool is_old = part && is_same_file(part, &status);
    bool is_sound = (is_old ? git_follow(path, target) : git_follow_plain(path, target))
                        ? text_list_has(&review->reviewed, target) ||
                              (part && text_list_has(&part->before, target))
                        : is_old;
    if (!is_sound)
        set_aside(path);
}

/* No command can set back the time at which a file's inode last changed. */
static bool has_changed(const struct git_guard *guard, const char *folder, const char *name)
{
    char path[PATH_MAX];
    struct stat status;
    if (!path_from(path, folder, slice_of(name)) || lstat(path, &status))
        return false;
    const struct timespec *then = &guard->began;
    return status.st_ctim.tv_sec > then->tv_sec ||
           (status.st_ctim.tv_sec == then->tv_sec && status.st_ctim.tv_nsec >= then->tv_nsec);
}

static void review_pending(const struct review *review, const char *folder)
{
    for (size_t number = 0; number < GIT_PENDING_FILES; number++) {
        char path[PATH_MAX] = "";
        SCOPED(text_list_clear) struct text_list lines = {0};
        bool is_users = git_read_pending(folder, number, path, &lines);
        for (size_t i = 0; is_users && i < lines.count; i++)
            is_users = text_list_has(&review->guard->pending, lines.items[i]);
        if (!is_users)
            set_aside(path);
    }
}

static void review_links(const struct review *review)
{
    SCOPED(text_list_clear) struct text_list links = {0};
    struct error error;
    if (!git_find_links(&review->found, &links, &error))
        text_notice("warning: not all of git's folders were searched for new links: %s",
                    error.text);
    for (size_t i = 0; i < links.count; i++) {
        const char *link = links.items[i];
        struct file_identity identity = path_identity(AT_FDCWD, link);
        if (identity.text[0] && mounts_is(review->guard->mounts, link, MOUNT_WRITE) &&
            (!text_list_has(&review->guard->links, identity.text) ||
             has_changed(review->guard, "/", link)))
            set_aside(link);
    }
}

static void review_folder(const struct review *review, const char *folder)
{
    char path[PATH_MAX];
    if (path_from(path, folder, SLICE("commondir")))
        review_pointer(review, path);
    if (path_from(path, folder, SLICE("hooks")))
        review_hooks(review, path);
    if (path_from(path, folder, SLICE("config")))
        review_config(review, path);
    if (path_from(path, folder, SLICE("config.worktree")))
        review_config(review, path);
    review_users_hooks(review, folder);
}

/* A bare repository among the user's files is left as it is, unless the command has been at it. */
static bool is_left_alone(const struct git_guard *guard, const char *folder)
{
    char hooks[PATH_MAX];
    if (!text_list_has(&guard->loose, path_identity(AT_FDCWD, folder).text) ||
        git_is_pointer_name(folder) || strcasestr(folder, "/.git/") ||
        !path_from(hooks, folder, SLICE("hooks")))
        return false;
    SCOPED(folder_close) DIR *listing = opendir(hooks);
    for (const struct dirent *entry = NULL; listing && (entry = folder_next(listing));) {
        if (has_changed(guard, hooks, entry->d_name))
            return false;
    }
    return !has_changed(guard, folder, "hooks") && !has_changed(guard, folder, "config") &&
           !has_changed(guard, folder, "config.worktree") &&
           !has_changed(guard, folder, "commondir");
}

static bool visit(void *context, const struct walk_entry *entry)
{
    struct review *review = context;
    if (git_is_mark(entry->name))
        folder_walk_note(&review->marks, entry->path, &review->has_failed);
    return entry->type == DT_DIR && !mounts_at(review->guard->mounts, entry->path);
}

/* git needs no listing to find a repository. A folder that was closed before was out of reach. */
static bool open_up(void *context, const char *path)
{
    const struct review *review = context;
    if (!has_changed(review->guard, "/", path))
        return false;
    SCOPED(file_close) int folder = open_for_change(path);
    if (folder >= 0 && access(path, R_OK | X_OK) == 0)
        text_notice("%s was made readable again, to look for git hooks in it", path);
    return folder >= 0;
}

static bool find_folders(struct review *review, struct error *error)
{
    const struct mounts *mounts = review->guard->mounts;
    SCOPED(text_list_clear) struct text_list tops = {0};
    for (size_t i = 0; i < mounts->count; i++) {
        if (mounts->items[i].kind == MOUNT_WRITE)
            review->has_failed |= !text_list_append(&tops, mounts->items[i].path);
    }
    const struct walk_visitor visitor = {visit, open_up, review, 0};
    bool is_whole = folder_walk(AT_FDCWD, &tops, &visitor, error);
    text_list_sort(&review->marks);
    review->has_failed |= !git_list_folders(&review->marks, &review->found);
    for (size_t i = 0; i < review->found.count; i++) {
        const char *folder = review->found.items[i];
        review->has_failed |=
            !is_left_alone(review->guard, folder) && !text_list_append(&review->reviewed, folder);
    }
    return is_whole && (!review->has_failed || error_no_memory(error));
}

void git_review(const struct git_guard *guard)
{
    struct review review = {.guard = guard};
    struct error error;
    if (!find_folders(&review, &error))
        text_notice("warning: not all was searched for new git hooks: %s", error.text);
    review_links(&review);
    for (size_t i = 0; i < review.found.count; i++)
        review_pending(&review, review.found.items[i]);
    for (size_t i = 0; i < review.reviewed.count; i++)
        review_folder(&review, review.reviewed.items[i]);
    for (size_t i = 0; i < review.marks.count; i++) {
        char checkout[PATH_MAX];
        if (!git_is_pointer_name(review.marks.items[i]))
            continue;
        review_pointer(&review, review.marks.items[i]);
        path_parent(checkout, review.marks.items[i]);
        review_users_hooks(&review, checkout);
    }
    /* These reach included files and core.hooksPath too. */
    for (size_t i = 0; i < guard->part_count; i++) {
        if (guard->parts[i].kind == GIT_CONFIG)
            review_config(&review, guard->parts[i].path);
        else if (guard->parts[i].kind == GIT_HOOKS)
            review_hooks(&review, guard->parts[i].path);
    }
    text_list_clear(&review.marks);
    text_list_clear(&review.found);
    text_list_clear(&review.reviewed);
}
