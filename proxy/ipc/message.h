/*
 * Bounded messages with descriptors, between two processes of this program. A message arrives
 * whole or not at all, and its receiver says how long it may be. What its bytes mean is for the two
 * ends to agree on.
 */
#pragma once

#include "tokenizer/base/buffer.h"
#include "tokenizer/base/error.h"

enum {
    IPC_FDS_MAX = 8
};

/* The sender keeps its own. Those received belong to the receiver, and close on exec. */
struct ipc_fds {
    unsigned count;
    int items[IPC_FDS_MAX];
};

/* Each of these leaves errno set after a failure. */

MUST_CHECK bool ipc_open(int ends[static 2]);
/* `content` must not be empty, since that could not be told from the end of the connection. */
bool ipc_send(int end, struct slice content, const struct ipc_fds *fds);
/*
 * Waits for a message, and returns its length. 0 if the other end is gone, or if it sent more bytes
 * or descriptors than fit. No descriptor is then left open.
 */
MUST_CHECK size_t ipc_receive(int end, void *content, size_t capacity, struct ipc_fds *fds);

/*
 * The same for a message of any length, which goes as several. The receiver appends it to an empty
 * buffer, whose cap is the limit. errno is EPIPE if the other end is gone, and EMSGSIZE if it sent
 * what does not fit. EMFILE says that only the descriptors were lost, and is the one failure after
 * which the connection is of further use.
 */
MUST_CHECK bool ipc_send_long(int end, struct slice content, const struct ipc_fds *fds);
MUST_CHECK bool ipc_receive_long(int end, struct buffer *content, struct ipc_fds *fds);

void ipc_fds_close(struct ipc_fds *fds);
