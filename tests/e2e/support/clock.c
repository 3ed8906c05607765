/*
 * Preloaded, this moves MOVED_CLOCK by the number of seconds in the file OFFSET_FILE. The file
 * is mapped as the program starts, since a confined process could not open it later.
 */
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#ifndef OFFSET_FILE
#define OFFSET_FILE "offset"
#endif
#ifndef MOVED_CLOCK
#define MOVED_CLOCK CLOCK_REALTIME
#endif

static const volatile int64_t *offset;

__attribute__((constructor)) static void map_offset(void)
{
    int file = open(OFFSET_FILE, O_RDONLY | O_CLOEXEC);
    void *page = mmap(NULL, sizeof *offset, PROT_READ, MAP_SHARED, file, 0);
    if (page == MAP_FAILED)
        abort();
    close(file);
    offset = page;
}

/* libc names its parameters otherwise.
 * NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */
int clock_gettime(clockid_t clock, struct timespec *now)
{
    int result = (int)syscall(SYS_clock_gettime, clock, now);
    if (!result && offset && clock == MOVED_CLOCK)
        now->tv_sec += *offset;
    return result;
}

time_t time(time_t *copy)
{
    struct timespec now = {0};
    (void)clock_gettime(CLOCK_REALTIME, &now);
    if (copy)
        *copy = now.tv_sec;
    return now.tv_sec;
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
