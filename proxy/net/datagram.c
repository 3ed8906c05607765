#include "proxy/net/datagram.h"

bool datagram_prepare(int fd, const struct ip *bound)
{
    static const int on = 1;
    return ip_is_v4(bound) ? setsockopt(fd, IPPROTO_IP, IP_PKTINFO, &on, sizeof on) == 0
                           : setsockopt(fd, IPPROTO_IPV6, IPV6_RECVPKTINFO, &on, sizeof on) == 0;
}

static struct msghdr message_for(struct datagram_route *route, struct iovec *part)
{
    return (struct msghdr){
        .msg_name = &route->raw_peer,
        .msg_namelen = route->raw_peer_size,
        .msg_iov = part,
        .msg_iovlen = 1,
        .msg_control = route->control,
        .msg_controllen = route->control_size,
    };
}

bool datagram_receive(int fd, void *data, size_t *size, struct datagram_route *route)
{
    route->raw_peer_size = sizeof route->raw_peer;
    route->control_size = sizeof route->control;
    struct iovec part = {data, *size};
    struct msghdr message = message_for(route, &part);
    ssize_t received = recvmsg(fd, &message, 0);
    if (received < 0)
        return false;
    *size = (size_t)received;
    route->raw_peer_size = message.msg_namelen;
    route->control_size = message.msg_controllen;
    return endpoint_from_socket((struct sockaddr *)&route->raw_peer, &route->peer);
}

/* The packet information that came with the question names the source of its answer. */
void datagram_reply(int fd, struct slice data, struct datagram_route *route)
{
    struct iovec part = {(void *)data.data, data.length};
    struct msghdr message = message_for(route, &part);
    (void)sendmsg(fd, &message, 0);
}
