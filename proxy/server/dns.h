/*
 * Answers agents' lookups, over UDP and TCP, and forwards none. Every name has the same address, so
 * a host that is not allowed is refused later, in HTTP, where the agent can be told why.
 */
#pragma once

#include "proxy/base/address.h"
#include "proxy/server/listener.h"
#include "proxy/server/policy_feed.h"
#include "tokenizer/base/buffer.h"

enum {
    DNS_MESSAGE_MAX = 1232,
};

/* Reserved for benchmarks (RFC 2544), so it is nobody's, and leaves by the default route. */
#define DNS_ANSWER "198.18.0.1"

struct dns;

/* It takes the plan's sockets, and runs on `loop`. All that it is given must outlive it. */
MUST_CHECK struct dns *dns_open(struct listener_plan *plan, struct loop *loop,
                                struct audit_writer *audit, struct policy_feed *feed,
                                struct error *error);
void dns_close(struct dns **dns);

/* The messages themselves, with no I/O. */

enum dns_code {
    DNS_OK = 0,
    DNS_MALFORMED = 1,
    DNS_NOT_IMPLEMENTED = 4,
    DNS_REFUSED = 5,
    DNS_BAD_VERSION = 16,
};

/* It borrows from the message. */
struct dns_query {
    enum dns_code code; /* unless DNS_OK, it is the reply, and the name is not to be used */
    struct slice header, question;
    char name[HOST_NAME_LENGTH_MAX + 1]; /* as sent, but for a NUL, which becomes `?` */
    uint16_t type;
    bool extended; /* RFC 6891 */
};

/* False for what gets no reply: less than a header, or itself a reply. */
MUST_CHECK bool dns_query_read(struct slice message, struct dns_query *query);
const char *dns_query_type_name(const struct dns_query *query);

/*
 * With DNS_OK, a question of type A gets `address`, and any other no record. That one record is all
 * by which a reply can be longer than its query.
 */
void dns_reply_write(struct buffer *out, const struct dns_query *query, enum dns_code code,
                     const struct ip *address);
