/* Ranges of IP addresses. */
#pragma once

#include "proxy/base/address.h"
#include "tokenizer/base/error.h"

struct cidr {
    struct ip first;
    unsigned bits; /* of the 128, so an IPv4 /24 has 120 */
};

/* `ADDRESS/BITS`, or one address. Bits set beyond the prefix are an error. */
MUST_CHECK bool cidr_parse(struct slice text, struct cidr *cidr, struct error *error);
bool cidr_contains(const struct cidr *cidr, const struct ip *ip);
bool cidr_overlaps(const struct cidr *a, const struct cidr *b);
