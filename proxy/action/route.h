/*
 * A route is a path as the most obliging server reads it: decoded twice, in lower case, with
 * backslashes as slashes, and without parameters, padding, dot segments, empty segments or a final
 * slash. It serves to recognise an endpoint.
 */
#pragma once

#include "tokenizer/base/buffer.h"

enum {
    ROUTE_USUAL_MAX = 256
};

/* Appends the route, which is at most a byte longer than the path. */
void route_find(struct buffer *route, struct slice path);
/*
 * For most paths, this gives the same in one pass, and they are not ambiguous as path.h has it. It
 * is empty for the others.
 */
struct slice route_find_usual(struct slice path, char route[static ROUTE_USUAL_MAX]);
