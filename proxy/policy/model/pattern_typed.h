/*
 * Checks of a pattern that a person gives. Patterns come pasted from references, base URLs and the
 * lists of other tools, and many such parse but would not match what they name. Stored patterns are
 * never put to these checks when they are loaded, so a stricter one cannot keep a home from
 * opening.
 */
#pragma once

#include "proxy/policy/model/pattern.h"

/* The error says what to write instead. A pattern that starts with `exact:` has only to parse. */
MUST_CHECK bool pattern_check_typed(const char *text, enum pattern_use use, struct error *error);

/* The same for a capture's endpoint, which covers nothing below it, and takes its tokens back. */
MUST_CHECK bool pattern_check_endpoint(const char *text, struct error *error);

/* The part of these that finds a regular expression or punctuation in the path. */
MUST_CHECK bool pattern_check_literal(const struct pattern *pattern, struct error *error);
/* The part that finds a segment which plainly stands for others, such as PROJECT_ID. */
MUST_CHECK bool pattern_check_stand_ins(const struct pattern *pattern, struct error *error);
