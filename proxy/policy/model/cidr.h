/* Ranges of IP addresses. */
#pragma once

#include "proxy/base/address.h"
#include "tokenizer/base/error.h"

enum {
    CIDR_BITS = 128
};

/* It has no padding, so its bytes can serve as a key. */
struct cidr {
    struct ip first;
    unsigned bits; /* of the 128, so an IPv4 /24 has 120 */
};

/* `ADDRESS/BITS`, or one address. Bits set beyond the prefix are an error. */
MUST_CHECK bool cidr_parse(struct slice text, struct cidr *cidr, struct error *error);
bool cidr_contains(const struct cidr *cidr, const struct ip *ip);
bool cidr_overlaps(const struct cidr *a, const struct cidr *b);
/* The range of that many bits which holds the address. */
struct cidr cidr_widen(const struct ip *ip, unsigned bits);
