/* What keyd does for one client, from that process's start to its end. */
#pragma once

#include "proxy/keyd/keyd.h"

struct session;

/* NULL without memory. */
MUST_CHECK struct session *session_new(struct keyd *keyd);
void session_free(struct session **session);

/*
 * Answers one message, into an empty buffer. The descriptors of the answer belong to the caller.
 * Each channel may have a thread of its own. False, with the reason, if no honest client would have
 * sent the message. A request that is only refused gets an answer that says so.
 */
MUST_CHECK bool session_answer(struct session *session, enum ipc_channel channel,
                               struct slice message, struct buffer *answer, struct ipc_fds *fds,
                               struct error *error);
