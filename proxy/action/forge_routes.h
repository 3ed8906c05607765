/* The REST routes by which GitHub, GitLab, Gitea and Forgejo create, move or delete a ref. */
#pragma once

#include "proxy/policy/model/action.h"

enum {
    FORGE_REF_MAX = 2 * ACTION_NAME_MAX
};

/* Bits, since forges share routes. Forgejo has Gitea's. */
enum forge {
    FORGE_GITHUB = 1,
    FORGE_GITLAB = 2,
    FORGE_GITEA = 4,
};

enum ref_spelling {
    REF_UNTOLD,     /* the request does not say which ref it changes */
    REF_BRANCH,     /* main */
    REF_TAG,        /* v1 */
    REF_WHOLE,      /* refs/heads/main */
    REF_BELOW_REFS, /* heads/main */
};

/* One way in which a route changes refs. A route may have several. */
struct forge_route {
    unsigned forges;
    const char *methods; /* with spaces between them */
    const char *pattern;
    enum action_kind kind;
    enum ref_spelling spelling;
    const char *parameter; /* that names the ref; if NULL, the pattern's `**` does */
    bool is_optional; /* without the parameter nothing changes; otherwise an unknown ref does */
};

/* `name` is what `**` matched. */
typedef void forge_route_visitor(void *context, enum forge forge, const struct forge_route *route,
                                 struct slice name);

/* Visits each route that one reading of a path has, whatever its methods. */
void forge_routes_find(struct slice path, forge_route_visitor *visit, void *context);
/* False if no reading of a path with this route, as route.h has it, could find any. */
bool forge_routes_may_have(struct slice route);

/* Of a name as a forge takes it. One that could stand for another ref gives KIND:?. */
void forge_add_ref(struct actions *actions, enum action_kind kind, enum ref_spelling spelling,
                   struct slice name);
