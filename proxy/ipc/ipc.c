#include "proxy/ipc/ipc.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

union rights {
    struct cmsghdr header;
    char space[CMSG_SPACE(IPC_FDS_MAX * sizeof(int))];
};

bool ipc_open(int ends[static 2])
{
    return socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) == 0;
}

bool ipc_send(int end, const struct ipc_message *message)
{
    struct ipc_message copy = *message;
    struct iovec content = {&copy, sizeof copy};
    struct msghdr packet = {.msg_iov = &content, .msg_iovlen = 1};
    union rights rights = {0};
    if (message->fd_count) {
        size_t size = message->fd_count * sizeof(int);
        rights.header = (struct cmsghdr){
            .cmsg_len = CMSG_LEN(size), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
        memcpy(rights.space + CMSG_LEN(0), message->fds, size);
        packet.msg_control = &rights;
        packet.msg_controllen = CMSG_SPACE(size);
    }
    return TEMP_FAILURE_RETRY(sendmsg(end, &packet, MSG_NOSIGNAL)) == sizeof copy;
}

bool ipc_receive(int end, struct ipc_message *message)
{
    union rights rights = {0};
    struct iovec content = {message, sizeof *message};
    struct msghdr packet = {.msg_iov = &content,
                            .msg_iovlen = 1,
                            .msg_control = &rights,
                            .msg_controllen = sizeof rights};
    /* A peer that left with our messages unread is reported once, ahead of its own last words. */
    ssize_t received = 0;
    do
        received = recvmsg(end, &packet, MSG_CMSG_CLOEXEC);
    while (received < 0 && (errno == EINTR || errno == ECONNRESET));
    if (received != sizeof *message)
        return false;
    size_t size = packet.msg_controllen ? rights.header.cmsg_len - CMSG_LEN(0) : 0;
    memcpy(message->fds, rights.space + CMSG_LEN(0), size);
    return size == message->fd_count * sizeof(int);
}
