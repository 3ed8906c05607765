#include "proxy/sandbox/history.h"

#include <fcntl.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proxy/base/file.h"
#include "proxy/sandbox/paths.h"

enum {
    HISTORY_MAX = 64 * 1024 * 1024
};

/* By the nearest part that exists. */
static bool is_another_users(const char *path)
{
    char part[PATH_MAX];
    struct stat status;
    path_parent(part, path);
    while (stat(part, &status)) {
        if (strlen(part) < 2)
            return false;
        path_parent(part, part);
    }
    return status.st_uid != 0;
}

bool history_folder(char path[static PATH_MAX], struct error *error)
{
    char data[PATH_MAX];
    char given[PATH_MAX];
    if (!path_of_xdg(data, "XDG_DATA_HOME", ".local/share", error))
        return false;
    /* Under `sudo -E`, root must not run what that user, or their command, has left in a home. */
    const struct passwd *root = geteuid() == 0 && is_another_users(data) ? getpwuid(0) : NULL;
    return (!root || path_join(data, root->pw_dir, ".local/share/coatcheck", error)) &&
           path_join(given, data, "homes", error) && folder_make(given, S_IRWXU, error) &&
           (realpath(given, path) || error_set_errno(error, "cannot open %s", given));
}

/* Each item ends in a NUL, and is added by one write, so runs need no lock. */
static int open_list(enum history history, char path[static PATH_MAX], struct error *error)
{
    static const char *const names[] = {[HISTORY_FOLDERS] = ".folders",
                                        [HISTORY_DOTENVS] = ".dotenvs",
                                        [HISTORY_COVERED] = ".covered"};
    char folder[PATH_MAX];
    if (!history_folder(folder, error) || !path_join(path, folder, names[history], error))
        return -1;
    int fd = open(path, O_RDWR | O_APPEND | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (fd < 0)
        error_set_errno(error, "cannot open %s", path);
    return fd;
}

bool history_read(enum history history, struct text_list *items, struct error *error)
{
    char path[PATH_MAX];
    SCOPED(file_close) int fd = open_list(history, path, error);
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(HISTORY_MAX);
    if (fd < 0 || !file_read(fd, path, &text, error))
        return false;
    bool is_whole = !text.failed;
    for (struct slice rest = buffer_view(&text); is_whole && slice_contains(rest, SLICE("\0"));)
        is_whole = text_list_append(items, slice_cut(&rest, '\0').data);
    return is_whole || error_set(error, "%s is too long", path);
}

bool history_add(enum history history, struct text_list *items, const char *item,
                 struct error *error)
{
    if (text_list_has(items, item))
        return true;
    char path[PATH_MAX];
    SCOPED(file_close) int fd = open_list(history, path, error);
    return fd >= 0 && ((file_write(fd, (struct slice){item, strlen(item) + 1}) &&
                        text_list_append(items, item)) ||
                       error_set_errno(error, "cannot write %s", path));
}
