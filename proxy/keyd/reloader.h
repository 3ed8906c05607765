/* Keeps the policy and the CA current, on its own thread, whichever process changes the store. */
#pragma once

#include "ca/signer.h"
#include "proxy/ipc/request.h"
#include "proxy/store/load.h"

struct reloader;

/*
 * Loads the CA and the policy before it returns. The other arguments must outlive it, but for
 * `part`.
 *
 * That is NULL, or a part of the policy (load.h) with which to start at once. It is published under
 * a stamp that no request accepts, so the first one waits for the whole, whose loading begins then,
 * or within a moment. A short command that sends nothing thus never pays for all the other agents.
 */
MUST_CHECK struct reloader *reloader_new(struct home *home, const struct overlay *overlay,
                                         struct snapshot *part, struct ca_signer *signer,
                                         struct error *error);
void reloader_free(struct reloader **reloader);

/* See `struct ipc_peer`. There is one sink, which must outlive the reloader. */
void reloader_subscribe(struct reloader *reloader, struct ipc_policy_sink sink);
void reloader_wake(struct reloader *reloader);
