/*
 * Headers and parameters that ask a server to read a request as another one. Which servers obey
 * cannot be known, so a request must pass in each of its readings.
 */
#pragma once

#include "proxy/policy/model/methods.h"
#include "tokenizer/swap/swap.h"

/* The request's own method, with each that its headers or its query name in place of that. */
struct request_methods override_find_methods(struct slice own, const struct swap_message *message);

/* Whether a header names a path in place of the target's. */
bool override_replaces_path(const struct swap_message *message);

/* Whether a field of this name, in a query or a form, names a method. */
bool override_is_field(struct slice name);

/* Whether a header of this name replaces the method or the path. */
bool override_is_header(struct slice name);
