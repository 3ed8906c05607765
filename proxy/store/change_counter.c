#include "proxy/store/change_counter.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>

#include "proxy/base/file.h"

enum {
    /* Longer than a small change takes to load. A load that takes longer only makes requests wait.
     */
    NOTICE_NS = 4 * 1000 * 1000
};

/* Its block is allocated first, since writing to a hole on a full disk would raise SIGBUS. */
static void map_file(struct change_counter *counter, int flags)
{
    SCOPED(file_close)
    int fd = open(counter->path, flags | O_RDWR | O_CLOEXEC | O_NOFOLLOW, S_IRUSR | S_IWUSR);
    struct stat file;
    if (fd < 0 || fstat(fd, &file) ||
        (file.st_size < (off_t)sizeof *counter->value &&
         posix_fallocate(fd, 0, sizeof *counter->value)))
        return;
    void *page = mmap(NULL, sizeof *counter->value, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    counter->value = page == MAP_FAILED ? NULL : page;
    counter->inode = file.st_ino;
}

bool change_counter_open(struct change_counter *counter, const char *directory, struct error *error)
{
    if (!path_join(counter->path, directory, "changes", error))
        return false;
    map_file(counter, O_CREAT);
    return true;
}

void change_counter_close(struct change_counter *counter)
{
    if (counter->value)
        munmap((void *)counter->value, sizeof *counter->value);
    counter->value = NULL;
}

static void make_known(struct change_signal *signal, bool gives_notice)
{
    bool is_heard = false;
    uint64_t number = change_signal_announce(signal, &is_heard);
    if (gives_notice && is_heard)
        nanosleep(&(struct timespec){.tv_nsec = NOTICE_NS}, NULL);
    change_signal_make_due(signal, number);
}

void change_counter_raise(const struct change_counter *counter, bool gives_notice)
{
    if (counter->value) {
        make_known(counter->value, gives_notice);
        return;
    }
    /* A server may have made the file since. */
    SCOPED(change_counter_close) struct change_counter late = *counter;
    map_file(&late, 0);
    if (late.value)
        make_known(late.value, gives_notice);
}

bool change_counter_is_in_place(const struct change_counter *counter)
{
    struct stat named;
    return counter->value && stat(counter->path, &named) == 0 && named.st_ino == counter->inode;
}

int change_counter_share(const struct change_counter *counter, struct error *error)
{
    int fd = counter->value ? open(counter->path, O_RDONLY | O_CLOEXEC | O_NOFOLLOW) : -1;
    if (!counter->value)
        error_set(error, "cannot make or map %s; the disk may be full", counter->path);
    else if (fd < 0)
        error_set_errno(error, "cannot open %s", counter->path);
    return fd;
}
