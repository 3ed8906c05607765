#include "proxy/sandbox/git_layout.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "proxy/base/file.h"
#include "proxy/base/text.h"
#include "proxy/sandbox/folder_walk.h"
#include "proxy/sandbox/git_config.h"
#include "proxy/sandbox/paths.h"
#include "tokenizer/base/error.h"
#include "tokenizer/base/text_list.h"

enum {
    OBJECT_NAME_MIN = 38 /* a SHA-1 in hex, less the two digits that name its folder */
};

bool git_is_pointer_name(const char *path)
{
    return strcasecmp(path_name(path), ".git") == 0;
}

bool git_is_mark(const char *name)
{
    return strcasecmp(name, "HEAD") == 0 || git_is_pointer_name(name);
}

bool git_has_entry(const char *folder, const char *name)
{
    char path[PATH_MAX];
    struct stat status;
    return path_from(path, folder, slice_of(name)) && lstat(path, &status) == 0;
}

bool git_is_folder(const char *folder)
{
    return git_has_entry(folder, "HEAD") &&
           (git_has_entry(folder, "commondir") ||
            (git_has_entry(folder, "objects") && git_has_entry(folder, "refs")));
}

bool git_is_object(const char *path)
{
    const char *name = path_name(path);
    const struct slice whole = slice_of(path);
    name += slice_starts_with(slice_of(name), SLICE("pack-")) ? strlen("pack-") : 0;
    if (strspn(name, "0123456789abcdef") < OBJECT_NAME_MIN)
        return false;
    char folder[PATH_MAX];
    for (const char *at = path; (at = strstr(at, "/objects/")); at++) {
        struct slice above = slice_take(whole, (size_t)(at - path));
        above.length -= slice_ends_with(above, SLICE("/lfs")) ? strlen("/lfs") : 0;
        if (slice_to_string(above, folder, sizeof folder) && git_is_folder(folder))
            return true;
    }
    return false;
}

bool git_is_config(const char *path)
{
    char folder[PATH_MAX];
    if (strcmp(path_name(path), "config") != 0 && strcmp(path_name(path), "config.worktree") != 0)
        return false;
    path_parent(folder, path);
    return git_is_folder(folder);
}

bool git_list_folders(const struct text_list *marks, struct text_list *folders)
{
    for (size_t i = 0; i < marks->count; i++) {
        char folder[PATH_MAX];
        path_parent(folder, marks->items[i]);
        if (!git_is_pointer_name(marks->items[i]) && git_is_folder(folder) &&
            !text_list_append(folders, folder))
            return false;
    }
    return true;
}

bool git_is_relative(const char *path)
{
    return path[0] != '/' && path[0] != '~';
}

/* A folder that cannot be listed can still be entered, and so can hold hooks. */
bool git_has_live_hook(const char *folder)
{
    SCOPED(folder_close) DIR *listing = opendir(folder);
    for (const struct dirent *entry = NULL; listing && (entry = folder_next(listing));) {
        if (!slice_ends_with(slice_of(entry->d_name), SLICE(".sample")))
            return true;
    }
    return !listing && errno != ENOENT;
}

bool git_is_plain(const char *folder)
{
    char path[PATH_MAX];
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(GIT_CONFIG_MAX);
    if (!path_from(path, folder, SLICE("hooks")) || git_has_live_hook(path) ||
        !path_from(path, folder, SLICE("config")) || !path_read_file(path, &text))
        return false;
    SCOPED(git_config_release) struct git_config config = git_config_start(buffer_view(&text));
    while (git_config_next(&config)) {
        enum git_risk risk = git_config_risk(&config);
        if (risk == GIT_UNKNOWN ||
            (risk == GIT_LOCAL_REMOTE && slice_contains(buffer_view(&config.value), SLICE("/"))))
            return false;
    }
    return !config.is_broken && !git_has_entry(folder, "config.worktree") &&
           !git_has_entry(folder, "worktrees") && !git_has_entry(folder, "commondir");
}

bool git_find_checkout(const struct mounts *mounts, const char *path, char top[static PATH_MAX])
{
    path_parent(top, path);
    while (mounts_shows(mounts, top) && top[1] && !git_has_entry(top, ".git"))
        path_parent(top, top);
    return mounts_shows(mounts, top) && git_has_entry(top, ".git");
}

/* `file` is the pointer's real path, and `text` gets the path that it holds. */
static bool read_pointer(const char *pointer, const char *file, struct buffer *text)
{
    SCOPED(buffer_release) struct buffer whole = BUFFER_UP_TO(PATH_MAX);
    const struct slice lead = git_is_pointer_name(pointer) ? SLICE("gitdir: ") : SLICE("");
    if (!path_read_file(file, &whole) || slice_contains(buffer_view(&whole), SLICE("\0")) ||
        !slice_starts_with(buffer_view(&whole), lead))
        return false;
    struct slice path = slice_drop(buffer_view(&whole), lead.length);
    while (slice_ends_with(path, SLICE("\n")) || slice_ends_with(path, SLICE("\r")))
        path.length--;
    buffer_append(text, path);
    return !text->failed;
}

bool git_follow(const char *pointer, char target[static PATH_MAX])
{
    char real[PATH_MAX];
    struct stat status;
    if (!realpath(pointer, real) || stat(real, &status))
        return false;
    if (S_ISDIR(status.st_mode))
        return slice_to_string(slice_of(real), target, PATH_MAX);
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(PATH_MAX);
    char path[PATH_MAX];
    path_parent(path, pointer);
    return read_pointer(pointer, real, &text) && path_from(path, path, buffer_view(&text)) &&
           realpath(path, target);
}

bool git_follow_plain(const char *pointer, char target[static PATH_MAX])
{
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(PATH_MAX);
    char folder[PATH_MAX];
    path_parent(folder, pointer);
    return read_pointer(pointer, pointer, &text) &&
           path_resolve_plain(folder, buffer_view(&text), target);
}

/* The last value that a git folder's own configuration gives. False if it gives none. */
static bool read_setting(const char *folder, const char *name, char value[static PATH_MAX])
{
    char path[PATH_MAX];
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(GIT_CONFIG_MAX);
    if (!path_from(path, folder, SLICE("config")) || !path_read_file(path, &text))
        return false;
    SCOPED(git_config_release) struct git_config config = git_config_start(buffer_view(&text));
    bool is_set = false;
    while (git_config_next(&config)) {
        if (git_config_is(&config, name))
            is_set = slice_to_string(buffer_view(&config.value), value, PATH_MAX);
    }
    return is_set;
}

/* As that of a submodule does. */
static bool names_checkout(const char *folder, const char *checkout)
{
    char value[PATH_MAX];
    char path[PATH_MAX];
    return read_setting(folder, "core.worktree", value) &&
           path_from(path, folder, slice_of(value)) && realpath(path, value) &&
           strcmp(value, checkout) == 0;
}

bool git_has_other_checkout(const char *folder, const char *checkout)
{
    char value[PATH_MAX];
    return (read_setting(folder, "core.bare", value) && strcasecmp(value, "true") == 0) ||
           (read_setting(folder, "core.worktree", value) && !names_checkout(folder, checkout));
}

/* A worktree's git folder is COMMON/worktrees/NAME, and its gitdir file names the worktree. */
static bool is_worktree_of(const char *git_folder, const char *pointer,
                           char common[static PATH_MAX])
{
    char path[PATH_MAX];
    char named[PATH_MAX];
    path_parent(common, git_folder);
    bool is_in_place = strcmp(path_name(common), "worktrees") == 0;
    path_parent(common, common);
    return is_in_place && git_is_folder(common) && path_from(path, git_folder, SLICE("gitdir")) &&
           git_follow(path, named) && strcmp(named, pointer) == 0;
}

/*
 * An earlier command could have written the pointer, and aimed it at any of the user's projects. So
 * a git folder is shown only if it points back.
 */
void git_add_outer_folder(struct mounts *mounts, const char *folder)
{
    char pointer[PATH_MAX];
    char git_folder[PATH_MAX];
    char common[PATH_MAX];
    if (!path_from(pointer, folder, SLICE(".git")) || !git_follow(pointer, git_folder) ||
        mounts_shows(mounts, git_folder) || mounts_hides(mounts, git_folder))
        return;
    if (is_worktree_of(git_folder, pointer, common))
        mounts_add(mounts, MOUNT_WRITE, common, NULL);
    else if (git_is_folder(git_folder) && names_checkout(git_folder, folder))
        mounts_add(mounts, MOUNT_WRITE, git_folder, NULL);
    else
        text_notice("git will not work inside: .git leads to %s, which does not name this folder; "
                    "see 'git worktree repair', or --show",
                    git_folder);
}

/* What else in a git folder, besides hooks and settings, can turn git against its user. */

static const char *const gits_folders[] = {
    "objects", "refs",         "reftable",     "logs",      "info",     "hooks", "worktrees",
    "modules", "rebase-merge", "rebase-apply", "sequencer", "rr-cache", "lfs",   NULL,
};

struct symlink_search {
    struct text_list *links;

    bool has_failed;
};

static bool note_link(void *context, const struct walk_entry *entry)
{
    struct symlink_search *search = context;
    if (entry->type == DT_LNK)
        folder_walk_note(search->links, entry->path, &search->has_failed);
    if (entry->type != DT_DIR)
        return false;
    /* People keep worktrees within a bare clone, and those have links of their own. */
    char parent[PATH_MAX];
    path_parent(parent, entry->path);
    return slice_is_among_nocase(slice_of(entry->name), gits_folders) ||
           strcasestr(entry->path, "/.git/") || !git_is_folder(parent);
}

bool git_find_links(const struct text_list *folders, struct text_list *links, struct error *error)
{
    struct symlink_search search = {links, false};
    const struct walk_visitor visitor = {note_link, NULL, &search, 0};
    return folder_walk(AT_FDCWD, folders, &visitor, error) &&
           (!search.has_failed || error_no_memory(error));
}

bool git_read_pending(const char *folder, size_t number, char path[static PATH_MAX],
                      struct text_list *lines)
{
    static const char *const files[GIT_PENDING_FILES] = {"rebase-merge/git-rebase-todo",
                                                         "rebase-merge/strategy", "sequencer/opts"};
    if (!git_has_entry(folder, files[number]))
        return true;
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(GIT_CONFIG_MAX);
    bool is_read = path_from(path, folder, slice_of(files[number])) && path_read_file(path, &text);
    for (struct slice rest = buffer_view(&text); is_read && rest.length;) {
        struct slice line = slice_trim(slice_cut(&rest, '\n'));
        char copy[PATH_MAX];
        /*
         * The first file names a program after `exec` or `x`. The others name a merge strategy,
         * which is a program too, and with a slash in its name need not be on the PATH.
         */
        bool names_program = number == 0 ? slice_starts_with(line, SLICE("x")) ||
                                               slice_starts_with(line, SLICE("exec"))
                                         : slice_contains(line, SLICE("/"));
        is_read = !names_program ||
                  (slice_to_string(line, copy, sizeof copy) && text_list_append(lines, copy));
    }
    return is_read;
}
