/* The threads of keyd: one for each channel of each client. They end when their client does. */
#pragma once

#include "proxy/keyd/keyd.h"

/* Begins a session. It takes the descriptors, even on failure. */
MUST_CHECK bool channels_attach(struct keyd *keyd, enum keyd_client client,
                                const int fds[static IPC_CHANNELS], struct error *error);
/* Waits until every session has ended. */
void channels_await_all(void);
