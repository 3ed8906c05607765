#include "proxy/store/lmdb_sharing.h"

#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/random.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "proxy/base/file.h"

enum {
    /* The kernel gives out no id above 2^22, so no program that uses its real one is met here. */
    READER_ID_MIN = 1 << 23,
    READER_ID_COUNT = INT32_MAX - READER_ID_MIN,
};

/* Of the data file. Released versions lock the same byte. */
static const off_t writer_byte = (off_t)UINT32_MAX + 1;

static uint32_t id_offset;
static int id_problem;
static _Thread_local bool is_in_lmdb;

/*
 * LMDB marks a reader's slot with getpid(), shows that it lives by locking the byte of that number,
 * and on closing frees every slot with that mark. Under a shared id, the second process cannot
 * read, a dead one's slots stay taken, and one that closes frees a slot that protects another's
 * pages. LMDB has no call to set the id, but it never uses it as a process's. So this definition,
 * which the linker prefers to the C library's, gives it a random one, and everyone else the truth.
 * If two processes do draw the same id, the second fails to take that byte, and reads nothing.
 */
__attribute__((used, visibility("default"))) pid_t getpid(void)
{
    pid_t real = (pid_t)syscall(SYS_getpid);
    return is_in_lmdb ? READER_ID_MIN + (pid_t)((id_offset + (uint32_t)real) % READER_ID_COUNT)
                      : real;
}

static void draw_id(void)
{
    if (TEMP_FAILURE_RETRY(getrandom(&id_offset, sizeof id_offset, 0)) < 0)
        id_problem = errno;
}

int sharing_create_env(MDB_env **env)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, draw_id);
    is_in_lmdb = true;
    int code = id_problem ? id_problem : mdb_env_create(env);
    is_in_lmdb = false;
    return code;
}

void sharing_close_env(MDB_env *env)
{
    is_in_lmdb = true;
    mdb_env_close(env);
    is_in_lmdb = false;
}

static int set_writer_byte(MDB_env *env, short type)
{
    struct flock range = {.l_type = type, .l_start = writer_byte, .l_len = 1};
    int fd = -1;
    int code = mdb_env_get_fd(env, &fd);
    return !code && TEMP_FAILURE_RETRY(fcntl(fd, F_OFD_SETLKW, &range)) ? errno : code;
}

/*
 * LMDB's lock is a robust mutex. If a thread dies while waiting for it, and has the id of the one
 * that holds it, the kernel takes the holder for dead and lets a second writer in. So writers wait
 * here instead, at a lock that belongs to an open file.
 */
int writer_lock_take(struct writer_lock *lock, MDB_env *env)
{
    pthread_mutex_lock(&lock->among_threads);
    lock->holder_mask = stop_signals_block();
    int code = set_writer_byte(env, F_WRLCK);
    if (code)
        writer_lock_release(lock, env);
    return code;
}

void writer_lock_release(struct writer_lock *lock, MDB_env *env)
{
    (void)set_writer_byte(env, F_UNLCK);
    const sigset_t mask = lock->holder_mask;
    pthread_mutex_unlock(&lock->among_threads);
    stop_signals_restore(&mask);
}
