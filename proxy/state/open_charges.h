/*
 * The charges that one worker has open. It may have been taken over, so it can settle only these,
 * and each once. They belong to one thread.
 */
#pragma once

#include "proxy/ipc/request.h"
#include "proxy/store/home.h"

enum {
    OPEN_CHARGES_MAX = 64 * 1024
};

struct open_charges;

/* NULL without memory. */
MUST_CHECK struct open_charges *open_charges_new(const struct home *home);
/* What is still open ends as if this process had died: its uses and its kept tokens stay spent. */
void open_charges_free(struct open_charges **charges);

/* These answer the two requests of proxy/ipc/request.h. */
MUST_CHECK bool open_charges_take(struct open_charges *charges, struct ipc_meter *charge,
                                  struct error *error);
MUST_CHECK bool open_charges_settle(struct open_charges *charges,
                                    const struct ipc_settlement *settlement, struct error *error);
