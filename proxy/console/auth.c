#include "proxy/console/auth.h"

#include "proxy/console/form.h"

/* A stranger's name can be made to resolve to us. An address and `localhost` cannot. */
static bool is_our_host(struct slice authority, const struct host *name)
{
    struct host host;
    uint16_t port = 0;
    return authority_parse(authority, &host, &port) &&
           (host.is_ip || slice_equal(slice_of(host.name), SLICE("localhost")) ||
            (name && host_equal(&host, name)));
}

static bool is_origin_of(struct slice origin, struct slice authority)
{
    struct destination destination;
    struct slice named;
    struct slice rest;
    return url_parse(origin, &destination, &named, &rest) && !rest.length &&
           slice_equal_nocase(named, authority);
}

const char *gate_find_forgery(const struct http_head *request, const struct host *name)
{
    struct slice authority = http_value(request, SLICE("Host"));
    if (http_count(request, SLICE("Host")) != 1 || !is_our_host(authority, name))
        return "The console is reached by its address, as localhost, or by its --console-host.\n";
    size_t origins = http_count(request, SLICE("Origin"));
    if (origins > 1 || (origins && !is_origin_of(http_value(request, SLICE("Origin")), authority)))
        return "The console does not answer other sites.\n";
    return NULL;
}

bool gate_has_bearer(const struct http_head *request, const struct link *link)
{
    struct slice token = http_value(request, SLICE("Authorization"));
    return slice_equal_nocase(slice_cut(&token, ' '), SLICE("Bearer")) && link_accepts(link, token);
}

bool gate_has_link(struct slice query, const struct link *link)
{
    SCOPED(form_release) struct form form = {0};
    struct error ignored;
    return form_parse(&form, query, &ignored) &&
           link_accepts(link, slice_of(form_value(&form, "token")));
}
