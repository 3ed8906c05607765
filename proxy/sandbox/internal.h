/*
 * The messages between the processes of one sandbox. The command can reach none of their sockets.
 */
#pragma once

#include <stddef.h>

#include "proxy/base/address.h"
#include "proxy/ipc/message.h"

enum sandbox_message_kind {
    SANDBOX_READY,  /* with the descriptors that the sender was to open */
    SANDBOX_FAILED, /* the value is an errno */
    SANDBOX_LAUNCH, /* with the file that init.h describes; the value counts the arguments */
    SANDBOX_SIGNAL, /* the value is a signal for the command */
    SANDBOX_STATUS, /* the value is the command's wait status */

    /* Requests to netns_helper.h. */
    SANDBOX_LISTEN, /* at the address; the value is the socket's type */
    SANDBOX_TUNNEL, /* from the address to the host; the value is the proxy's port */
    SANDBOX_BIND,   /* with the source and the target; the value says whether it is read-only */
    SANDBOX_UNLOCK, /* with a folder */
};

struct sandbox_message {
    enum sandbox_message_kind kind;
    int value;
    int terminal_is_ours; /* the command is to be a job of its own, in the foreground */
    struct endpoint address;
    struct host host;
    struct ipc_fds fds; /* must be last: all before it is sent as bytes */
};

static inline bool sandbox_send(int end, const struct sandbox_message *message)
{
    const struct slice bytes = {(const char *)message, offsetof(struct sandbox_message, fds)};
    return ipc_send(end, bytes, &message->fds);
}

/* Waits for a message. False if the other end is gone. */
MUST_CHECK static inline bool sandbox_receive(int end, struct sandbox_message *message)
{
    const size_t size = offsetof(struct sandbox_message, fds);
    return ipc_receive(end, message, size, &message->fds) == size;
}
