/*
 * How often and how much strangers may ask to enrol: so many attempts in a while from each address,
 * and so many at once. Its memory is fixed, and all threads share it.
 */
#pragma once

#include "proxy/base/address.h"

enum {
    /* Many pods may start together behind one address. */
    ENROL_BURST = 200,
    ENROL_PER_SECOND = 20,
    ENROL_AT_ONCE_MAX = 256, /* of which an address may have a quarter */
};

struct enrol_limits;
/* An IPv4 address or an IPv6 /64, with the few others that fall on the same counters. */
struct enrol_source;

/* NULL without memory. `at_once` is lowered to ENROL_AT_ONCE_MAX. */
MUST_CHECK struct enrol_limits *enrol_limits_new(size_t at_once);
void enrol_limits_free(struct enrol_limits **limits);

enum enrol_admission {
    ENROL_ADMITTED,
    ENROL_TOO_OFTEN, /* this address */
    ENROL_TOO_MANY,  /* all of them together */
};

/* An attempt that is admitted sets `*source`, and must leave. One that is not costs nothing. */
MUST_CHECK enum enrol_admission enrol_limits_enter(struct enrol_limits *limits,
                                                   const struct ip *peer, int64_t steady_ms,
                                                   struct enrol_source **source);
void enrol_limits_leave(struct enrol_limits *limits, struct enrol_source *source);
