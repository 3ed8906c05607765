/* Patterns of destinations: `[SCHEME://]HOST[:PORT][/PATH]`. */
#pragma once

#include "proxy/base/address.h"
#include "tokenizer/base/error.h"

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

/* Whether two patterns mean the same, however they were spelled. */
bool pattern_equal(const struct pattern *a, const struct pattern *b);
