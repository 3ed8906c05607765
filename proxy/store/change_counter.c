#include "proxy/store/change_counter.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "proxy/base/file.h"

/* Its block is allocated first, since writing to a hole on a full disk would raise SIGBUS. */
static void map_file(struct change_counter *counter, int flags)
{
    SCOPED(file_close)
    int fd = open(counter->path, flags | O_RDWR | O_CLOEXEC | O_NOFOLLOW, S_IRUSR | S_IWUSR);
    struct stat file;
    if (fd < 0 || fstat(fd, &file) ||
        (file.st_size < (off_t)sizeof(uint64_t) && posix_fallocate(fd, 0, sizeof(uint64_t))))
        return;
    void *page = mmap(NULL, sizeof(uint64_t), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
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
        munmap((void *)counter->value, sizeof(uint64_t));
    counter->value = NULL;
}

void change_counter_raise(const struct change_counter *counter)
{
    if (counter->value) {
        ++*counter->value;
        return;
    }
    /* A server may have made the file since. */
    SCOPED(change_counter_close) struct change_counter late = *counter;
    map_file(&late, 0);
    if (late.value)
        ++*late.value;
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
