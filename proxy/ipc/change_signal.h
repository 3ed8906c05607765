/*
 * How a worker learns of a change to the store, with no message: the content of a file that every
 * writer maps, and that the worker maps for reading. Nothing is decided by these numbers but when
 * to ask keyd.
 *
 * A writer commits, announces that, and makes it due before it returns. A worker begins to load a
 * change when it is announced, but its requests wait only for one that is due. So a writer that
 * pauses in between spares every other agent the wait.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

struct change_signal {
    _Atomic uint64_t due, announced;
    _Atomic uint32_t bell; /* a futex, which rises with each announcement */
};

/* The number of the latest change, whether or not it is due. */
uint64_t change_signal_latest(const struct change_signal *signal);

/* Gives the change its number. `*is_heard` tells whether any worker was waiting for one. */
uint64_t change_signal_announce(struct change_signal *signal, bool *is_heard);
void change_signal_make_due(struct change_signal *signal, uint64_t number);

/* Returns once the bell differs from `*heard`, which it updates; or sooner, after the next call. */
void change_signal_await(const struct change_signal *signal, uint32_t *heard);
/* Whether it has woken anyone, in any process. */
bool change_signal_wake(const struct change_signal *signal);
