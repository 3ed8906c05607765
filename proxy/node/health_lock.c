#include "proxy/node/health_lock.h"

#include <fcntl.h>

#include "proxy/base/file.h"
#include "proxy/store/home.h"

static int open_folder(const char *path)
{
    return open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

/*
 * The folder is opened afresh, since it may have been replaced. The new lock comes before the old
 * one goes, so that the server never seems to be gone.
 */
void health_lock_update(struct health_lock *lock, const char *home_path, enum health health)
{
    char path[PATH_MAX];
    if (lock->fd >= 0 && lock->health == health)
        return;
    int fd = home_choose(home_path, path, ERROR_IGNORED) ? open_folder(path) : -1;
    const struct flock range = {.l_type = F_RDLCK, .l_start = health, .l_len = 1};
    if (fd >= 0 && fcntl(fd, F_OFD_SETLK, &range) != 0)
        file_close(&fd);
    file_close(&lock->fd);
    *lock = (struct health_lock){fd, health};
}

bool health_lock_test(const char *home_path, enum health health, bool *is_held, struct error *error)
{
    SCOPED(file_close) int fd = open_folder(home_path);
    struct flock range = {.l_type = F_WRLCK, .l_start = health, .l_len = 1};
    if (fd < 0 || fcntl(fd, F_OFD_GETLK, &range) != 0)
        return error_set_errno(error, "cannot read the locks of %s", home_path);
    *is_held = range.l_type != F_UNLCK;
    return true;
}
