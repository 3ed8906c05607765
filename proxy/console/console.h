/*
 * The listener of the operator's page and the API. The console owns its connections and the threads
 * that wait for keyd. It opens no file, so its process can be confined before it starts.
 */
#pragma once

#include "proxy/audit/health.h"
#include "proxy/ipc/request.h"
#include "proxy/server/listener.h"
#include "tokenizer/crypto/pem.h"

/* All of it must outlive the console. */
struct console_setup {
    struct loop *loop;
    struct listener_plan *listener; /* whose socket it takes */
    const int *channels;            /* IPC_CHANNELS of them */
    const struct pem *certificate;  /* the operator's; may be NULL */
    size_t descriptors;             /* how many the process may have */
    const struct health_signs *health;
};

struct console;

/* It waits until keyd has started. */
MUST_CHECK struct console *console_new(const struct console_setup *setup, struct error *error);
/* It waits for what keyd has been asked. */
void console_free(struct console **console);
