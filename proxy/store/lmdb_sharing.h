/*
 * Lets processes in different PID namespaces, such as two containers, share one store. LMDB tells
 * readers apart by process id, and the kernel tells its writers apart by thread id. Neither id is
 * unique across namespaces: the first process of every container has 1 for both.
 *
 * Both measures add to LMDB's own locking, so any other program may have the store open as well.
 * Results are LMDB's codes.
 */
#pragma once

#include <lmdb.h>
#include <pthread.h>
#include <signal.h>

#include "tokenizer/base/compiler.h"

/* In place of mdb_env_create and mdb_env_close. */
MUST_CHECK int sharing_create_env(MDB_env **env);
void sharing_close_env(MDB_env *env);

/* Lets one thread among all processes go on to LMDB's lock for writers. */
struct writer_lock {
    pthread_mutex_t among_threads;
    sigset_t holder_mask; /* the signals that the holder had blocked before */
};

/* Waits. The same thread releases it, once its transaction has ended. Death releases it too. */
MUST_CHECK int writer_lock_take(struct writer_lock *lock, MDB_env *env);
void writer_lock_release(struct writer_lock *lock, MDB_env *env);
