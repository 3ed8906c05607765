/* Short messages, with descriptors, between the processes of one `coatcheck run`. */
#pragma once

#include "proxy/base/address.h"

enum {
    INTERCOM_FDS_MAX = 8
};

enum intercom_kind {
    INTERCOM_READY,  /* with the descriptors that the sender was to open */
    INTERCOM_FAILED, /* the value is an errno */
    INTERCOM_LAUNCH, /* with the file that keeper.h describes; the value counts the arguments */
    INTERCOM_SIGNAL, /* the value is a signal for the command */
    INTERCOM_STATUS, /* the value is the command's wait status */
    /* Requests to ns_helper.h. */
    INTERCOM_LISTEN, /* at the address; the value is the socket's type */
    INTERCOM_TUNNEL, /* from the address to the host; the value is the proxy's port */
    INTERCOM_BIND,   /* with the source and the target; the value says whether it is read-only */
    INTERCOM_UNLOCK, /* with a folder */
};

struct intercom_message {
    enum intercom_kind kind;
    int value;
    int terminal_is_ours; /* the command is to be a job of its own, in the foreground */
    struct endpoint address;
    struct host host;
    unsigned fd_count;
    int fds[INTERCOM_FDS_MAX]; /* those received are the receiver's, and close on exec */
};

MUST_CHECK bool intercom_open(int ends[static 2]);
bool intercom_send(int end, const struct intercom_message *message);
/* Waits for a message. False if the other end is gone. */
MUST_CHECK bool intercom_receive(int end, struct intercom_message *message);
