#include "proxy/sandbox/git_state.h"

#include <dirent.h>
#include <fcntl.h>
#include <pthread.h>
#include <string.h>

#include "proxy/sandbox/folder_walk.h"
#include "proxy/sandbox/git_config.h"
#include "proxy/sandbox/git_layout.h"
#include "proxy/sandbox/paths.h"

static const char *const gits_folders[] = {
    "objects", "refs",         "reftable",     "logs",      "info",     "hooks", "worktrees",
    "modules", "rebase-merge", "rebase-apply", "sequencer", "rr-cache", "lfs",
};

struct link_search {
    struct text_list *links;
    pthread_mutex_t lock;
    bool has_failed;
};

/* People keep worktrees within a bare clone, and those have links of their own. */
static bool is_gits_folder(const struct walk_entry *entry)
{
    for (size_t i = 0; i < COUNT_OF(gits_folders); i++) {
        if (strcasecmp(entry->name, gits_folders[i]) == 0)
            return true;
    }
    char parent[PATH_MAX];
    path_parent(parent, entry->path);
    return strcasestr(entry->path, "/.git/") || !git_is_folder(parent);
}

static bool note_link(void *context, const struct walk_entry *entry)
{
    struct link_search *search = context;
    if (entry->type == DT_LNK) {
        pthread_mutex_lock(&search->lock);
        search->has_failed |= !text_list_append(search->links, entry->path);
        pthread_mutex_unlock(&search->lock);
    }
    return entry->type == DT_DIR && is_gits_folder(entry);
}

bool git_find_links(const struct text_list *folders, struct text_list *links, struct error *error)
{
    struct link_search search = {links, PTHREAD_MUTEX_INITIALIZER, false};
    const struct walk_visitor visitor = {note_link, NULL, &search, 0};
    return folder_walk(AT_FDCWD, folders, &visitor, error) &&
           (!search.has_failed || error_set(error, "out of memory"));
}

static bool is_exec(struct slice line)
{
    return slice_starts_with(line, SLICE("x")) || slice_starts_with(line, SLICE("exec"));
}

/* A merge strategy is a program, which with a slash in its name need not be on the PATH. */
static bool has_slash(struct slice line)
{
    return slice_contains(line, SLICE("/"));
}

bool git_read_pending(const char *folder, size_t number, char path[static PATH_MAX],
                      struct text_list *lines)
{
    static const struct {
        const char *name;
        bool (*names_program)(struct slice line);
    } files[GIT_PENDING_FILES] = {
        {"rebase-merge/git-rebase-todo", is_exec},
        {"rebase-merge/strategy", has_slash},
        {"sequencer/opts", has_slash},
    };
    if (!git_has_entry(folder, files[number].name))
        return true;
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(GIT_CONFIG_MAX);
    bool is_read = path_from(path, folder, slice_of(files[number].name)) &&
                   path_read_file(AT_FDCWD, path, &text);
    for (struct slice rest = buffer_view(&text); is_read && rest.length;) {
        struct slice line = slice_trim(slice_cut(&rest, '\n'));
        char copy[PATH_MAX];
        is_read = !files[number].names_program(line) ||
                  (slice_to_string(line, copy, sizeof copy) && text_list_append(lines, copy));
    }
    return is_read;
}
