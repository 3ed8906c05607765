/* Short messages, with descriptors, between the processes of one `coatcheck run`. */
#pragma once

#include "proxy/base/address.h"

enum {
    IPC_FDS_MAX = 8
};

enum ipc_kind {
    IPC_READY,  /* with the descriptors that the sender was to open */
    IPC_FAILED, /* the value is an errno */
    IPC_LAUNCH, /* with the file that keeper.h describes; the value counts the arguments */
    IPC_SIGNAL, /* the value is a signal for the command */
    IPC_STATUS, /* the value is the command's wait status */
    /* Requests to ns_helper.h. */
    IPC_LISTEN, /* at the address; the value is the socket's type */
    IPC_TUNNEL, /* from the address to the host; the value is the proxy's port */
    IPC_BIND,   /* with the source and the target; the value says whether it is read-only */
    IPC_UNLOCK, /* with a folder */
};

struct ipc_message {
    enum ipc_kind kind;
    int value;
    int terminal_is_ours; /* the command is to be a job of its own, in the foreground */
    struct endpoint address;
    struct host host;
    unsigned fd_count;
    int fds[IPC_FDS_MAX]; /* those received are the receiver's, and close on exec */
};

MUST_CHECK bool ipc_open(int ends[static 2]);
bool ipc_send(int end, const struct ipc_message *message);
/* Waits for a message. False if the other end is gone. */
MUST_CHECK bool ipc_receive(int end, struct ipc_message *message);
