#include "proxy/ipc/message.h"

#include <errno.h>
#include <stdint.h>
#include <string.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    PIECE_MAX = 32 * 1024
};

union ipc_rights {
    struct cmsghdr header;
    char space[CMSG_SPACE(IPC_FDS_MAX * sizeof(int))];
};

/* With padding at its end, the kernel could deliver one descriptor more than `items` holds. */
_Static_assert(sizeof(union ipc_rights) == CMSG_LEN(IPC_FDS_MAX * sizeof(int)), "no padding");

bool ipc_open(int ends[static 2])
{
    return socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) == 0;
}

bool ipc_send(int end, struct slice content, const struct ipc_fds *fds)
{
    if (!content.length || fds->count > IPC_FDS_MAX) {
        errno = EINVAL;
        return false;
    }
    /* A confined process may not use sendmsg toward its supervisor: see confine.c. */
    if (!fds->count)
        return TEMP_FAILURE_RETRY(send(end, content.data, content.length, MSG_NOSIGNAL)) ==
               (ssize_t)content.length;
    size_t size = fds->count * sizeof(int);
    union ipc_rights rights = {0};
    rights.header = (struct cmsghdr){
        .cmsg_len = CMSG_LEN(size), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(rights.space + CMSG_LEN(0), fds->items, size);
    struct iovec bytes = {(void *)content.data, content.length};
    const struct msghdr packet = {.msg_iov = &bytes,
                                  .msg_iovlen = 1,
                                  .msg_control = &rights,
                                  .msg_controllen = CMSG_SPACE(size)};
    return TEMP_FAILURE_RETRY(sendmsg(end, &packet, MSG_NOSIGNAL)) == (ssize_t)content.length;
}

size_t ipc_receive(int end, void *content, size_t capacity, struct ipc_fds *fds)
{
    *fds = (struct ipc_fds){0};
    union ipc_rights rights = {0};
    struct iovec bytes = {content, capacity};
    struct msghdr packet = {.msg_iov = &bytes,
                            .msg_iovlen = 1,
                            .msg_control = &rights,
                            .msg_controllen = sizeof rights};
    /* If the peer closed with our messages unread, that error comes once, ahead of what it sent. */
    ssize_t received = 0;
    do
        received = recvmsg(end, &packet, MSG_CMSG_CLOEXEC);
    while (received < 0 && (errno == EINTR || errno == ECONNRESET));
    if (received < 0)
        return 0;
    if (packet.msg_controllen && rights.header.cmsg_type == SCM_RIGHTS) {
        fds->count = (unsigned)((rights.header.cmsg_len - CMSG_LEN(0)) / sizeof(int));
        memcpy(fds->items, rights.space + CMSG_LEN(0), fds->count * sizeof(int));
    }
    if (received && !(packet.msg_flags & (MSG_TRUNC | MSG_CTRUNC)))
        return (size_t)received;
    ipc_fds_close(fds);
    errno = !received ? EPIPE : packet.msg_flags & MSG_TRUNC ? EMSGSIZE : EMFILE;
    return 0;
}

/* First comes the length, with the descriptors, and then pieces that are full but for the last. */
bool ipc_send_long(int end, struct slice content, const struct ipc_fds *fds)
{
    const uint64_t length = content.length;
    bool is_sent = ipc_send(end, (struct slice){(const char *)&length, sizeof length}, fds);
    for (; is_sent && content.length; content = slice_drop(content, PIECE_MAX))
        is_sent = ipc_send(end, slice_take(content, PIECE_MAX), &(struct ipc_fds){0});
    return is_sent;
}

static bool receive_piece(int end, struct buffer *content, size_t size)
{
    char *room = buffer_reserve(content, size);
    if (!room) {
        errno = ENOMEM;
        return false;
    }
    struct ipc_fds stray;
    size_t received = ipc_receive(end, room, size, &stray);
    int cause = received || errno == EMFILE ? EMSGSIZE : errno;
    bool is_sound = received == size && !stray.count;
    buffer_commit(content, size);
    ipc_fds_close(&stray);
    errno = cause;
    return is_sound;
}

bool ipc_receive_long(int end, struct buffer *content, struct ipc_fds *fds)
{
    uint64_t length = UINT64_MAX;
    size_t received = ipc_receive(end, &length, sizeof length, fds);
    /* The length has come all the same, and the rest is read so that the next message can be. */
    bool lacks_fds = !received && errno == EMFILE;
    if (!received && !lacks_fds)
        return false;
    errno = EMSGSIZE;
    bool is_whole = (lacks_fds || received == sizeof length) && length <= content->limit;
    while (is_whole && buffer_length(content) < length)
        is_whole = receive_piece(end, content, MIN(length - buffer_length(content), PIECE_MAX));
    int cause = is_whole ? EMFILE : errno;
    if (!is_whole)
        ipc_fds_close(fds);
    errno = cause;
    return is_whole && !lacks_fds;
}

void ipc_fds_close(struct ipc_fds *fds)
{
    while (fds->count)
        close(fds->items[--fds->count]);
}
