/*
 * The charges that one worker has open. It may have been taken over, so it can settle only these,
 * and each once. One thread uses a tab.
 */
#pragma once

#include "proxy/ipc/request.h"
#include "proxy/store/home.h"

enum {
    TAB_CHARGES_MAX = 64 * 1024
};

struct tab;

/* NULL without memory. */
MUST_CHECK struct tab *tab_new(const struct home *home);
/* What is still open ends as if this process had died: its uses and its kept tokens stay spent. */
void tab_free(struct tab **tab);

/* These answer the two requests of proxy/ipc/request.h. */
MUST_CHECK bool tab_charge(struct tab *tab, struct ipc_meter *charge, struct error *error);
MUST_CHECK bool tab_settle(struct tab *tab, const struct ipc_settlement *settlement,
                           struct error *error);
