#include "proxy/ipc/change_signal.h"

#include <limits.h>
#include <linux/futex.h>
#include <stddef.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Whatever the file holds, no request waits for a number that no load will have. */
uint64_t change_signal_latest(const struct change_signal *signal)
{
    uint64_t due = signal->due;
    uint64_t announced = signal->announced;
    return announced > due ? announced : due;
}

static void raise_to(_Atomic uint64_t *value, uint64_t number)
{
    for (uint64_t seen = *value; seen < number;) {
        if (atomic_compare_exchange_weak(value, &seen, number))
            return;
    }
}

uint64_t change_signal_announce(struct change_signal *signal, bool *is_heard)
{
    raise_to(&signal->announced, signal->due);
    uint64_t number = ++signal->announced;
    signal->bell++;
    *is_heard = change_signal_wake(signal);
    return number;
}

void change_signal_make_due(struct change_signal *signal, uint64_t number)
{
    raise_to(&signal->due, number);
}

void change_signal_await(const struct change_signal *signal, uint32_t *heard)
{
    (void)syscall(SYS_futex, &signal->bell, FUTEX_WAIT, *heard, NULL, NULL, 0);
    *heard = signal->bell;
}

bool change_signal_wake(const struct change_signal *signal)
{
    return syscall(SYS_futex, &signal->bell, FUTEX_WAKE, INT_MAX, NULL, NULL, 0) > 0;
}
