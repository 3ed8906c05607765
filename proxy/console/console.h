/*
 * The operator's page, /metrics and /healthz. The console owns its connections and the threads that
 * read the disk for them. It runs on its caller's loop, which is no worker's.
 */
#pragma once

#include "proxy/audit/writer.h"
#include "proxy/net/loop.h"

/* All of it must outlive the console. */
struct console_setup {
    struct loop *loop;
    const struct home *home;
    struct audit_writer *audit; /* which the console will observe: nothing is recorded yet */
    const struct endpoint *address;
    const struct host *name; /* by which it may be reached too; may be NULL */
};

struct console;

MUST_CHECK struct console *console_new(const struct console_setup *setup, struct error *error);
/* Once nothing more is recorded. It waits for what is being read. */
void console_free(struct console **console);

/* Takes the non-blocking socket. */
void console_admit(struct console *console, int fd, const struct endpoint *peer);
/* From now on /healthz says that the server is stopping. */
void console_drain(struct console *console);
