/*
 * Keeps the worker's policy current, on a thread of its own. It asks keyd for the records that have
 * changed, and compiles them into the next snapshot.
 */
#pragma once

#include "proxy/ipc/peer.h"
#include "proxy/origin/routes.h"
#include "proxy/policy/snapshot/snapshot.h"

/* All of it must outlive the reloader. */
struct reloader_setup {
    struct ipc_peer *peer;
    const struct overlay *overlay;  /* may be NULL */
    struct closed_places *consoles; /* which it keeps current too; may be NULL */
    /*
     * It starts with an empty policy, under a stamp that no request accepts. The first request thus
     * waits for the real one, whose loading begins then, or within a moment. A short command that
     * sends nothing never pays for all the other agents.
     */
    bool is_lazy;

    /*
     * Told of each new policy, first by reloader_new and then on the thread. The snapshot is
     * borrowed. With `is_outdated`, a newer one could not be loaded, so nothing is allowed.
     */
    void (*publish)(void *context, struct snapshot *snapshot, uint64_t stamp, bool is_outdated);
    void *context;
};

struct reloader;

MUST_CHECK struct reloader *reloader_new(const struct reloader_setup *setup, struct error *error);
void reloader_free(struct reloader **reloader);

/* Asks for the next policy to be published at once, since a request waits for it. */
void reloader_wake(struct reloader *reloader);
