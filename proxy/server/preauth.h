/* One worker's connections that have not yet identified an agent, and which of them makes way. */
#pragma once

#include <sys/queue.h>

#include "proxy/base/address.h"

enum {
    /* Sources that fall on the same tally count as one. */
    STRANGER_TALLIES = 256
};

/* Lives inside its connection. Starts as {0}. */
struct stranger {
    uint64_t party; /* its source's, as in proxy/net/loop.h; 0 while it is not on the list */
    TAILQ_ENTRY(stranger) link;
};

struct strangers {
    TAILQ_HEAD(, stranger) list; /* the oldest first */
    size_t count;
    size_t tallies[STRANGER_TALLIES];
};

void preauth_init(struct strangers *strangers);
/* Each of these two does nothing if that is so already. */
void preauth_add(struct strangers *strangers, struct stranger *stranger, const struct ip *source);
void preauth_remove(struct strangers *strangers, struct stranger *stranger);
/* The oldest from the source that has the most. NULL if there is none. */
struct stranger *preauth_pick(const struct strangers *strangers);
