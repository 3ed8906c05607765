/* The body of keyd's answer, which goes to the client only as fast as that takes it. */
#pragma once

#include "proxy/http/channel.h"

struct outflow;

/* Both borrow their source, which must outlive them. NULL without memory. */
MUST_CHECK struct outflow *outflow_of_bytes(struct slice bytes, struct task *owner);
/* Nobody else may read the pipe. It need not be non-blocking. */
MUST_CHECK struct outflow *outflow_of_pipe(int pipe, struct task *owner);
void outflow_free(struct outflow **outflow);

/*
 * IO_WAIT while there is more, IO_CLOSED once the response has its end, or IO_FAILED. `*sent` gets
 * the number of bytes that were sent from memory.
 */
MUST_CHECK enum io outflow_send(struct outflow *outflow, struct channel *client, size_t *sent);
