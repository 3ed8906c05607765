/* Patterns of destinations: `[exact:][SCHEME://]HOST[:PORT][/PATH]`. */
#pragma once

#include "proxy/base/address.h"
#include "tokenizer/base/error.h"

/* It vouches for a pattern that the checks below would refuse, and changes no match. */
#define PATTERN_EXACT "exact:"

/* What opens is read narrowly, and what closes broadly. */
enum pattern_use {
    PATTERN_SECRET,
    PATTERN_ALLOW,
    PATTERN_DENY, /* also right for a filter, such as `log --host` */
};

enum pattern_hosts {
    PATTERN_ONE_HOST,
    PATTERN_SUBDOMAINS,
    PATTERN_ANY_HOST,
};

struct pattern {
    enum pattern_use use;
    bool is_exact;
    bool has_scheme;
    enum scheme scheme;
    enum pattern_hosts hosts;
    struct host host;  /* for PATTERN_SUBDOMAINS, their parent */
    uint16_t port;     /* 0 if not named */
    struct slice path; /* borrowed from the parsed text; empty: every path */
};

MUST_CHECK bool pattern_parse(struct slice text, enum pattern_use use, struct pattern *pattern,
                              struct error *error);

/* Scheme, host and port alone. */
bool pattern_covers(const struct pattern *pattern, const struct destination *destination);

/* Also the target's path, taken just as it is written: for filters, not for decisions. */
bool pattern_matches(const struct pattern *pattern, const struct destination *destination,
                     struct slice target);

/* Whether the path lies below one that the pattern's glob matches. It serves to explain. */
bool pattern_is_above(const struct pattern *pattern, struct slice path);

/* Whether two patterns mean the same, however they were spelled. */
bool pattern_equal(const struct pattern *a, const struct pattern *b);

/*
 * Checks of a pattern that a person gives. Patterns come pasted from references, base URLs and the
 * lists of other tools, and many such parse but would not match what they name. Stored patterns are
 * never put to these checks when they are loaded, so a stricter one cannot keep a home from
 * opening.
 */

/* The error says what to write instead. A pattern that starts with `exact:` has only to parse. */
MUST_CHECK bool pattern_check_typed(const char *text, enum pattern_use use, struct error *error);

/* The same for a capture's endpoint, which covers nothing below it, and takes its tokens back. */
MUST_CHECK bool pattern_check_endpoint(const char *text, struct error *error);

/* The part of these that finds a regular expression or punctuation in the path. */
MUST_CHECK bool pattern_check_literal(const struct pattern *pattern, struct error *error);
/* The part that finds a segment which plainly stands for others, such as PROJECT_ID. */
MUST_CHECK bool pattern_check_variable_names(const struct pattern *pattern, struct error *error);
