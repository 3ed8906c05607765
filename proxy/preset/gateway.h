/*
 * A key that stands beside a variable such as OPENAI_BASE_URL is for that gateway, and must not go
 * to the vendor whose name its own variable has.
 */
#pragma once

#include "proxy/preset/preset.h"

/* All the variables of a .env file or of the environment, in which a name may recur. */
struct variables {
    const struct field *items;
    size_t count;
};

/*
 * Finds the variable that gives the gateway for a key of this preset. `*gateway` is NULL if the key
 * is the vendor's. It is an error, which names a variable and quotes no value, if the place is in
 * doubt: a guess would hand the key to the wrong party.
 */
MUST_CHECK bool gateway_find(const struct preset_list *preset_list, const struct preset *preset,
                             struct variables variables, const struct field **gateway,
                             struct error *error);

/* Makes the variable's URL, with all below it, the only destination of a preset's secret. */
MUST_CHECK bool gateway_bind(struct secret_record *secret, const struct field *gateway,
                             struct error *error);

/* Whether one of the secret's destinations is the gateway's host. */
bool gateway_is_reached(const struct secret_record *secret, const struct field *gateway);
