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

/* From items of the form NAME=VALUE, each ended by a NUL. The result borrows from `text`. */
MUST_CHECK bool variables_split(struct slice text, struct variables *variables,
                                struct error *error);
/* Only for that result. */
void variables_release(struct variables *variables);

/* Whether one of the preset's usual variables holds the key. */
bool gateway_has_key(const struct preset *preset, struct variables variables,
                     const struct secret *key);
/* Whether gateway_find would care what this variable's value is, and not only if it has one. */
bool gateway_looks_at(const struct preset_list *preset_list, const struct preset *preset,
                      struct variables variables, struct slice name);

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
