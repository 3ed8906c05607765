/*
 * In a pattern, `*` is a segment, `#` is one that may be a number, and `**` is one or more
 * segments. A pattern has at most one `**`.
 */
#include "proxy/action/forge_routes.h"

#include "tokenizer/base/ascii.h"

enum {
    HUB = FORGE_GITHUB,
    LAB = FORGE_GITLAB,
    TEA = FORGE_GITEA,
};

/* Any host may be a forge, and a gateway may put any prefix before these. */
static const struct root {
    const char *pattern;
    enum forge forge;
    /* Other routes end so, as does /teams/T/repos/O/R. After a prefix it is not itself a route. */
    bool is_common;
} roots[] = {
    {"repos/*/*", FORGE_GITHUB, true},     {"repositories/*", FORGE_GITHUB, true},
    {"v3/repos/*/*", FORGE_GITHUB, false}, {"v3/repositories/*", FORGE_GITHUB, false},
    {"v1/repos/*/*", FORGE_GITEA, false},  {"v4", FORGE_GITLAB, false},
};

#define PUSHES(how, name) .kind = ACTION_PUSH, .spelling = REF_##how, .parameter = (name)
#define DELETES(how, name) .kind = ACTION_DELETE, .spelling = REF_##how, .parameter = (name)
#define OPTIONAL .is_optional = true
#define PROJECT "projects/*/"

/* GitHub takes a POST for a PATCH. */
static const struct forge_route routes[] = {
    {HUB | TEA, "POST", "git/refs", PUSHES(WHOLE, "ref")},
    {HUB | TEA, "PATCH POST PUT", "git/refs/**", PUSHES(BELOW_REFS, NULL)},
    {HUB | TEA, "DELETE", "git/refs/**", DELETES(BELOW_REFS, NULL)},
    {HUB | TEA, "PUT POST DELETE", "contents/**", PUSHES(BRANCH, "branch")},
    {HUB | TEA, "POST", "merges", PUSHES(BRANCH, "base")},
    {HUB | TEA, "POST", "merge-upstream", PUSHES(BRANCH, "branch")},
    {HUB | TEA, "PUT POST", "pulls/*/merge", PUSHES(UNTOLD, NULL)},
    {HUB | TEA, "POST", "releases", PUSHES(TAG, "tag_name")},
    {HUB | TEA, "PATCH POST", "releases/#", PUSHES(TAG, "tag_name"), OPTIONAL},
    /* A new default branch changes what a clone gets, as a push to the old one would. */
    {HUB | TEA, "PATCH POST", "", PUSHES(UNTOLD, "default_branch"), OPTIONAL},
    {HUB | TEA, "DELETE", "", DELETES(UNTOLD, NULL)},

    {HUB, "POST", "branches/**/rename", DELETES(BRANCH, NULL)},
    {HUB, "POST", "branches/**/rename", PUSHES(BRANCH, "new_name")},
    {HUB, "PUT POST", "pulls/*/merge-async", PUSHES(UNTOLD, NULL)},
    {HUB, "PUT POST", "pulls/*/update-branch", PUSHES(UNTOLD, NULL)},
    {HUB, "PUT PATCH POST", "import", PUSHES(UNTOLD, NULL)},
    {HUB, "POST", "code-scanning/alerts/*/autofix/commits", PUSHES(BRANCH, "target_ref")},
    /* Unless it is told not to, a deployment first merges the default branch into its own. */
    {HUB, "POST", "deployments", PUSHES(BRANCH, "ref")},

    {TEA, "PUT POST DELETE", "contents/**", PUSHES(BRANCH, "new_branch"), OPTIONAL},
    {TEA, "POST", "contents", PUSHES(BRANCH, "branch")},
    {TEA, "POST", "contents", PUSHES(BRANCH, "new_branch"), OPTIONAL},
    {TEA, "POST", "diffpatch", PUSHES(BRANCH, "branch")},
    {TEA, "POST", "diffpatch", PUSHES(BRANCH, "new_branch"), OPTIONAL},
    {TEA, "POST", "branches", PUSHES(BRANCH, "new_branch_name")},
    {TEA, "PUT", "branches/**", PUSHES(BRANCH, NULL)},
    {TEA, "DELETE PATCH", "branches/**", DELETES(BRANCH, NULL)},
    {TEA, "PATCH", "branches/**", PUSHES(BRANCH, "name")},
    {TEA, "POST", "tags", PUSHES(TAG, "tag_name")},
    {TEA, "DELETE", "tags/**", DELETES(TAG, NULL)},
    {TEA, "POST", "pulls/*/update", PUSHES(UNTOLD, NULL)},
    {TEA, "POST", "mirror-sync", PUSHES(UNTOLD, NULL)},
    {TEA, "POST", "sync_fork", PUSHES(UNTOLD, NULL)},
    {TEA, "POST", "sync_fork/**", PUSHES(UNTOLD, NULL)},

    {LAB, "POST", PROJECT "repository/branches", PUSHES(BRANCH, "branch")},
    {LAB, "DELETE", PROJECT "repository/branches/**", DELETES(BRANCH, NULL)},
    {LAB, "DELETE", PROJECT "repository/branches/**", DELETES(BRANCH, "branch"), OPTIONAL},
    {LAB, "DELETE", PROJECT "repository/merged_branches", DELETES(UNTOLD, NULL)},
    {LAB, "POST", PROJECT "repository/commits", PUSHES(BRANCH, "branch")},
    {LAB, "POST", PROJECT "repository/commits/**/cherry_pick", PUSHES(BRANCH, "branch")},
    {LAB, "POST", PROJECT "repository/commits/**/revert", PUSHES(BRANCH, "branch")},
    {LAB, "POST PUT DELETE", PROJECT "repository/files/**", PUSHES(BRANCH, "branch")},
    {LAB, "PUT", PROJECT "repository/submodules/**", PUSHES(BRANCH, "branch")},
    /* Here alone GitLab falls back on the default branch, if it overlooks the parameter. */
    {LAB, "POST", PROJECT "repository/changelog", PUSHES(UNTOLD, NULL)},
    {LAB, "POST", PROJECT "repository/tags", PUSHES(TAG, "tag_name")},
    {LAB, "DELETE", PROJECT "repository/tags/**", DELETES(TAG, NULL)},
    {LAB, "DELETE", PROJECT "repository/tags/**", DELETES(TAG, "tag_name"), OPTIONAL},
    {LAB, "POST", PROJECT "releases", PUSHES(TAG, "tag_name")},
    {LAB, "PUT", PROJECT "merge_requests/*/merge", PUSHES(UNTOLD, NULL)},
    {LAB, "PUT", PROJECT "merge_requests/*/rebase", PUSHES(UNTOLD, NULL)},
    /* A comment that says /merge merges, but only with this parameter. */
    {LAB, "POST PUT", PROJECT "merge_requests/**", PUSHES(UNTOLD, "merge_request_diff_head_sha"),
     OPTIONAL},
    {LAB, "POST", PROJECT "merge_trains/merge_requests/*", PUSHES(UNTOLD, NULL)},
    {LAB, "POST PUT", PROJECT "mirror/pull", PUSHES(UNTOLD, NULL)},
    {LAB, "PUT", PROJECT, PUSHES(UNTOLD, "default_branch"), OPTIONAL},
    {LAB, "PUT", PROJECT, PUSHES(UNTOLD, "import_url"), OPTIONAL},
    {LAB, "PUT", PROJECT, PUSHES(UNTOLD, "mirror"), OPTIONAL},
    {LAB, "DELETE", PROJECT, DELETES(UNTOLD, NULL)},
    {LAB, "PUT", "suggestions/*/apply", PUSHES(UNTOLD, NULL)},
    {LAB, "PUT", "suggestions/batch_apply", PUSHES(UNTOLD, NULL)},
};

/* This overlooks case, padding, and a format such as .json. */
static bool segment_matches(struct slice wanted, struct slice segment)
{
    if (slice_equal(wanted, SLICE("*")))
        return segment.length > 0;
    if (slice_equal(wanted, SLICE("#")))
        return segment.length && !ascii_is_letter(segment.data[0]);
    return slice_equal_nocase(wanted, slice_trim_space(slice_cut(&segment, '.')));
}

/* Takes off the path what the pattern matches before its `**`, and leaves the pattern there. */
static bool match_start(struct slice *pattern, struct slice *path)
{
    while (pattern->length && !slice_starts_with(*pattern, SLICE("**"))) {
        if (!segment_matches(slice_cut(pattern, '/'), slice_cut(path, '/')))
            return false;
    }
    return true;
}

static struct slice cut_last_segment(struct slice *path)
{
    size_t start = path->length;
    while (start && path->data[start - 1] != '/')
        start--;
    struct slice segment = slice_drop(*path, start);
    path->length = start ? start - 1 : 0;
    return segment;
}

/* Leaves the path as what `**` matched. */
static bool match(struct slice pattern, struct slice *path)
{
    if (!match_start(&pattern, path))
        return false;
    if (!pattern.length)
        return !path->length;
    for (slice_cut(&pattern, '/'); pattern.length;) {
        if (!segment_matches(cut_last_segment(&pattern), cut_last_segment(path)))
            return false;
    }
    return path->length > 0;
}

/* Compares only the first byte of each segment, which is as far as most requests get. */
static bool may_match(const char *pattern, struct slice path)
{
    for (size_t at = 0; *pattern && at < path.length; at++) {
        char first = ascii_lower(path.data[at]);
        if (pattern[0] == '*' && pattern[1] == '*')
            break;
        if (ascii_is_letter(*pattern) && first != *pattern && (uint8_t)first > ' ')
            return false;
        while (*pattern && *pattern++ != '/')
            continue;
        while (at < path.length && path.data[at] != '/')
            at++;
    }
    return true;
}

static bool visit_routes(enum forge forge, struct slice path, forge_route_visitor *visit,
                         void *context)
{
    bool has_route = false;
    for (size_t i = 0; i < COUNT_OF(routes); i++) {
        struct slice name = path;
        if (routes[i].forges & forge && may_match(routes[i].pattern, path) &&
            match(slice_of(routes[i].pattern), &name)) {
            visit(context, forge, &routes[i], name);
            has_route = true;
        }
    }
    return has_route;
}

/* The first root that has a route decides, so that the path of a file is not taken for another. */
void forge_routes_find(struct slice path, forge_route_visitor *visit, void *context)
{
    while (slice_ends_with(path, SLICE("/")))
        path.length--;
    slice_cut(&path, '/');
    for (bool has_prefix = false; path.length; slice_cut(&path, '/'), has_prefix = true) {
        for (const struct root *root = roots; root < roots + COUNT_OF(roots); root++) {
            if (!may_match(root->pattern, path))
                continue;
            struct slice pattern = slice_of(root->pattern);
            struct slice rest = path;
            if (match_start(&pattern, &rest) && (rest.length || !has_prefix || !root->is_common) &&
                visit_routes(root->forge, rest, visit, context))
                return;
        }
    }
}

bool forge_routes_may_have(struct slice route)
{
    for (const struct root *root = roots; root < roots + COUNT_OF(roots); root++) {
        struct slice pattern = slice_of(root->pattern);
        if (slice_contains(route, slice_cut(&pattern, '/')) &&
            (!pattern.length || pattern.data[0] == '*' ||
             slice_contains(route, slice_cut(&pattern, '/'))))
            return true;
    }
    return false;
}

/* Whether git, asked for a branch or a tag of this name, could find another ref. */
static bool is_shorthand(struct slice name)
{
    static const char *const heads[] = {"HEAD", "@", NULL};
    static const char *const folders[] = {"refs", "heads", "tags", "remotes", NULL};
    struct slice rest = name;
    struct slice first = slice_cut(&rest, '/');
    return slice_is_among_nocase(first, rest.length ? folders : heads);
}

void forge_add_ref(struct actions *actions, enum action_kind kind, enum ref_spelling spelling,
                   struct slice name)
{
    static const char *const prefixes[] = {[REF_UNTOLD] = "",
                                           [REF_BRANCH] = "refs/heads/",
                                           [REF_TAG] = "refs/tags/",
                                           [REF_WHOLE] = "",
                                           [REF_BELOW_REFS] = "refs/"};
    struct slice prefix = slice_of(prefixes[spelling]);
    bool is_told = spelling != REF_UNTOLD && name.length <= FORGE_REF_MAX - prefix.length;
    if (spelling == REF_BRANCH || spelling == REF_TAG) {
        /* The forges take a whole name too. */
        name = slice_drop(name, slice_starts_with(name, prefix) ? prefix.length : 0);
        is_told &= !is_shorthand(name);
    } else if (spelling == REF_BELOW_REFS) {
        is_told &= slice_contains(name, SLICE("/")) && !slice_starts_with_nocase(name, prefix);
    }
    char ref[FORGE_REF_MAX];
    name = is_told ? name : SLICE("?");
    slice_copy(ref, prefix);
    slice_copy(ref + prefix.length, name);
    actions_add_ref(actions, kind, (struct slice){ref, prefix.length + name.length});
}
