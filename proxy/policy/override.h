/*
 * Headers and parameters that ask a server to read a request as another one. Which servers obey
 * cannot be known, so a request must pass in each of its readings.
 */
#pragma once

#include "proxy/policy/methods.h"
#include "tokenizer/swap.h"

/* The request's own method, with each that its headers or its query name in place of that. */
struct request_methods override_find_methods(struct slice own, const struct swap_message *message);

/* Whether a header names a path in place of the target's. */
bool override_replaces_path(const struct swap_message *message);

/* Whether a header of this name does either. */
bool override_is_header(struct slice name);
