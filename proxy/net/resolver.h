/* Name look-ups that do not hold up a loop: a bounded set of threads, and a short cache. */
#pragma once

#include "proxy/base/address.h"
#include "proxy/net/loop.h"

enum {
    RESOLVER_ADDRESSES_MAX = 16
};

struct resolution {
    struct ip addresses[RESOLVER_ADDRESSES_MAX];
    size_t count;
    const char *problem; /* static text, if `count` is 0 */
    bool no_such_name;   /* the system said so, as against failing to find out */
};

struct resolver;
struct resolver_query;

/* Fills a zeroed result, and may take long. Several threads call it at once. */
typedef void resolver_source(void *context, const struct host *host, struct resolution *result);

/* A thread that hangs may outlive the resolver, so the context must last as long as the process. */
MUST_CHECK struct resolver *resolver_new(resolver_source *source, void *context);
/* After every look-up was freed. It does not wait for a thread that hangs. */
void resolver_free(struct resolver **resolver);

/*
 * `owner` is woken when there is an answer. Look-ups with the same `asker` share a few threads, so
 * that one who asks for names that hang cannot take them all. NULL without memory.
 */
MUST_CHECK struct resolver_query *resolver_query(struct resolver *resolver, const struct host *host,
                                                 const void *asker, struct task *owner);
/* NULL until there is an answer, which then belongs to the look-up. */
const struct resolution *resolver_result(const struct resolver_query *lookup);
/* At any time. */
void resolver_query_free(struct resolver_query **lookup);
