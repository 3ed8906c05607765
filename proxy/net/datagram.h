/* UDP for a server, whose reply must come from the address that its client asked. */
#pragma once

#include <netinet/in.h>

#include "proxy/base/address.h"

/* The way back to a datagram's sender. */
struct datagram_route {
    struct endpoint peer;
    struct sockaddr_storage raw_peer;
    socklen_t raw_peer_size;
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(struct in6_pktinfo))];
    size_t control_size;
};

/* Once for each socket. False with errno set. */
MUST_CHECK bool datagram_prepare(int fd, const struct ip *bound);
/* False if none is waiting. `size` goes in as the room, and comes out as how much of it is used. */
MUST_CHECK bool datagram_receive(int fd, void *data, size_t *size, struct datagram_route *route);
/* It may be lost, like any datagram. */
void datagram_reply(int fd, struct slice data, struct datagram_route *route);
