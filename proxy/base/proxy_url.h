/* Where a proxy is, as people write that in an option or a variable. */
#pragma once

#include "proxy/base/address.h"

/* For errors. */
#define PROXY_URL_FORMS \
    "HOST:PORT, as in 192.0.2.1:8877 or [::1]:8877, with https:// before it for a TLS listener"

/* http://HOST[:PORT] or https://HOST[:PORT]; a bare HOST:PORT is the first. */
MUST_CHECK bool proxy_url_parse(struct slice url, struct destination *proxy);

struct proxy_url {
    char text[sizeof "https://" + AUTHORITY_TEXT_SIZE];
};

struct proxy_url proxy_url_of(const struct destination *proxy);
