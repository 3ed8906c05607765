/* Where a proxy is, as people write that in an option or a variable. */
#pragma once

#include "proxy/base/address.h"

/* http://HOST[:PORT] or https://HOST[:PORT]; a bare HOST:PORT is the first. */
MUST_CHECK bool proxy_url_parse(struct slice url, struct destination *proxy);

struct proxy_url {
    char text[sizeof "https://" + AUTHORITY_TEXT_SIZE];
};

struct proxy_url proxy_url_of(const struct destination *proxy);
