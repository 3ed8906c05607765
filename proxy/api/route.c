#include "proxy/api/route.h"

#include "proxy/base/text.h"

static const struct api_route *const tables[] = {
    record_routes, credential_routes, approval_routes, command_routes,
    log_routes,    server_routes,     document_routes,
};

const struct api_member api_page_parameters[] = {
    {"limit", API_NUMBER, .about = "At most this many, up to 1000; by default 100"},
    {"after", API_TEXT, .about = "The `next` of the page before"},
    {0},
};

const struct api_member *api_member_find(const struct api_member *members, const char *name)
{
    for (; members && members->name; members++) {
        if (text_equal(members->name, name))
            return members;
    }
    return NULL;
}

const struct api_route *api_route_at(size_t index)
{
    for (size_t i = 0; i < COUNT_OF(tables); i++) {
        for (const struct api_route *route = tables[i]; route->method; route++) {
            if (!index--)
                return route;
        }
    }
    return NULL;
}

bool api_route_has_path(const struct api_route *route, struct slice path, struct slice *name)
{
    *name = SLICE("");
    if (slice_ends_with(path, SLICE("/")))
        return false;
    struct slice wanted = slice_of(route->path);
    while (wanted.length && path.length) {
        struct slice expected = slice_cut(&wanted, '/');
        struct slice segment = slice_cut(&path, '/');
        if (segment.length && slice_starts_with(expected, SLICE("{")))
            *name = segment;
        else if (!slice_equal(segment, expected))
            return false;
    }
    return !wanted.length && !path.length;
}

const struct api_route *api_route_find(struct slice method, struct slice path)
{
    if (slice_equal(method, SLICE("HEAD")))
        method = SLICE("GET");
    const struct api_route *route = NULL;
    struct slice name;
    for (size_t i = 0; (route = api_route_at(i)); i++) {
        if (slice_equal(method, slice_of(route->method)) && api_route_has_path(route, path, &name))
            break;
    }
    return route;
}

bool api_route_writes(const struct api_route *route)
{
    return !text_equal(route->method, "GET");
}

size_t api_route_body_max(const struct api_route *route)
{
    if (!api_route_writes(route))
        return 0;
    return route->body_max ? route->body_max : API_BODY_USUAL_MAX;
}
