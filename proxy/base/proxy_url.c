#include "proxy/base/proxy_url.h"

#include <stdio.h>

bool proxy_url_parse(struct slice url, struct destination *proxy)
{
    if (!slice_contains(url, SLICE("://"))) {
        proxy->scheme = SCHEME_HTTP;
        return authority_parse(url, &proxy->host, &proxy->port) && proxy->port;
    }
    struct slice authority;
    struct slice target;
    return url_parse(url, proxy, &authority, &target) &&
           (!target.length || slice_equal(target, SLICE("/")));
}

struct proxy_url proxy_url_of(const struct destination *proxy)
{
    char authority[AUTHORITY_TEXT_SIZE];
    authority_format(&proxy->host, proxy->port, authority);
    struct proxy_url url;
    (void)snprintf(url.text, sizeof url.text, "%s://%s", scheme_name(proxy->scheme), authority);
    return url;
}
