/* The process that fetches an OIDC issuer's keys for keyd. */
#include "proxy/node/internal.h"

bool run_fetch(const struct node_settings *settings, struct error *error)
{
    (void)settings;
    return error_set(error, "there is nothing to fetch");
}
