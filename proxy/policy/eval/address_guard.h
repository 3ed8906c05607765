/* The address guard: which IP addresses a request may be sent to. Pure functions. */
#pragma once

#include "proxy/base/address.h"

/* From the most open to the most closed. */
enum address_class {
    ADDRESS_PUBLIC,
    ADDRESS_PRIVATE,    /* any other special-purpose range */
    ADDRESS_LINK_LOCAL, /* and the cloud metadata services that lie elsewhere */
};

/* What a decision opens beyond the public addresses. {0} opens nothing. */
struct address_permit {
    bool allow_private;
    bool has_literal;
    struct ip literal; /* the one link-local address that is open */
};

/* An IPv6 address that carries an IPv4 one is at least as closed as that. */
enum address_class address_classify(const struct ip *ip);

/* The proxy's own listeners are for the dialler to refuse. */
bool address_is_permitted(const struct address_permit *permit, const struct ip *ip);
