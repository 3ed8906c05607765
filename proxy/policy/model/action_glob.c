/*
 * Checks and compares the globs of --action. One that could never match is refused when it is
 * given, since a deny that has it would close nothing, and say nothing of that.
 */
#include "proxy/base/text.h"
#include "proxy/policy/model/action.h"
#include "tokenizer/base/ascii.h"
#include "tokenizer/base/glob.h"

#define KINDS "push, delete, query, mutation, subscription, tool, model or fetch"

/* Names as other tools write them, which no request has. */
static const struct {
    enum action_family family;
    const char *start, *instead, *reason;
} foreign_starts[] = {
    {FAMILY_REFS, "refs/heads/", "", "a branch goes by its short name"},
    {FAMILY_REFS, "heads/", "", "a branch goes by its short name"},
    {FAMILY_REFS, "origin/", "", "a branch is named without its remote"},
    {FAMILY_REFS, "tags/", "refs/tags/", "a tag goes by its whole name"},
    {FAMILY_MODELS, "models/", "", "a model goes by its short name"},
};

static bool check_kind(struct slice glob, struct error *error)
{
    struct slice name = glob;
    struct slice given = slice_cut(&name, ':');
    for (enum action_kind kind = 0; kind < ACTION_KINDS; kind++) {
        const char *known = action_kind_name(kind);
        if (!slice_equal_nocase(given, slice_of(known)))
            continue;
        if (!name.length)
            return error_set(error, "a name must follow the kind: '%s:*' stands for any", known);
        return slice_equal(given, slice_of(known)) ||
               error_set(error, "a kind is in lower case: write '%s:%.*s'", known,
                         SLICE_ARGS(name));
    }
    return error_set(error, "an action is KIND:GLOB, as in 'push:agent/*', and KIND is " KINDS);
}

static bool has_any(struct slice text, const char *characters)
{
    return slice_cut_at_any(&(struct slice){text.data, text.length}, characters).length <
           text.length;
}

/* A dot may well end a part of a name, as in gpt-4.* or admin.*, but hardly follows a separator. */
static bool looks_like_regex(struct slice name)
{
    for (size_t i = 0; i + 1 < name.length; i++) {
        if (name.data[i] == '.' &&
            (name.data[i + 1] == '+' ||
             (name.data[i + 1] == '*' && (!i || ascii_is_one_of(name.data[i - 1], "_-/")))))
            return true;
    }
    return has_any(name, "^$\\()");
}

/* The rare name that has one of these characters is matched by a * in its place. */
static bool check_syntax(enum action_kind kind, struct slice name, struct error *error)
{
    if (slice_equal(name, SLICE("?")))
        return error_set(error, "? marks a name that cannot be told, which only '%s:*' allows",
                         action_kind_name(kind));
    if (has_any(name, ",;|{} "))
        return error_set(error, "a glob has no spaces, and is no list: give each action by itself");
    if (looks_like_regex(name))
        return error_set(error, "a glob is no regular expression: write * alone for any text");
    if (has_any(name, "?[]"))
        return error_set(error, "the only wildcard is *, which stands for any text");
    if (has_any(name, "\"'`<>"))
        return error_set(error, "write the name itself, with no quotes or brackets");
    return name.data[0] != '!' ||
           error_set(error, "a glob cannot be negated: 'coatcheck deny' takes --action too");
}

/* Appends a name that the glob matches. */
static void append_example(struct buffer *out, struct slice name, const char *for_star)
{
    for (size_t i = 0; i < name.length; i++)
        buffer_append(out,
                      name.data[i] == '*' ? slice_of(for_star) : (struct slice){name.data + i, 1});
}

static bool check_ref(enum action_kind kind, struct slice name, struct error *error)
{
    if (slice_equal(name, SLICE("HEAD")) || name.data[0] == '+' || has_any(name, ":"))
        return error_set(error, "name the branch on the server, as in '%s:main', and no refspec",
                         action_kind_name(kind));
    SCOPED(buffer_release) struct buffer ref = BUFFER_UP_TO(GLOB_LENGTH_MAX);
    buffer_append_text(&ref, "refs/heads/");
    append_example(&ref, name, "x");
    SCOPED(actions_release) struct actions example = {0};
    actions_add_ref(&example, kind, buffer_view(&ref));
    if (ref.failed || example.failed)
        return error_no_memory(error);
    return !action_is_unknown(example.items) ||
           error_set(error, "git takes no such name; all below a prefix is written '%s:agent/*'",
                     action_kind_name(kind));
}

static bool check_field(struct slice name, struct error *error)
{
    for (size_t i = 0; i < name.length; i++) {
        if (!ascii_is_alnum(name.data[i]) && !ascii_is_one_of(name.data[i], "_*"))
            return error_set(error, "name one root field, as in 'mutation:createIssue'");
    }
    return true;
}

/* Whether some host, as an action spells it, matches. A star may stand in a name or an address. */
static bool matches_a_host(struct slice name)
{
    static const struct {
        const char *before, *for_star, *after;
    } forms[] = {{"", "x", ""},     {"", "1", ""},   {"", "1.1", ""},
                 {"", "1.1.1", ""}, {"[", "1", "]"}, {"[", ":1", "]"}};
    for (size_t i = 0; i < COUNT_OF(forms); i++) {
        SCOPED(buffer_release) struct buffer host = BUFFER_UP_TO(GLOB_LENGTH_MAX);
        buffer_append_text(&host, forms[i].before);
        append_example(&host, name, forms[i].for_star);
        buffer_append_text(&host, forms[i].after);
        SCOPED(actions_release) struct actions example = {0};
        actions_add_fetch_host(&example, buffer_view(&host), FETCH_READS);
        if (example.count && !action_is_unknown(example.items) &&
            glob_matches_name(name, action_name(example.items), false))
            return true;
    }
    return false;
}

static bool check_start(enum action_kind kind, struct slice name, struct error *error)
{
    /* A branch that is itself named refs/... does keep its whole name. */
    if (slice_starts_with(name, SLICE("refs/heads/refs/")))
        return true;
    for (size_t i = 0; i < COUNT_OF(foreign_starts); i++) {
        struct slice start = slice_of(foreign_starts[i].start);
        if (foreign_starts[i].family == action_family_of(kind) && name.length > start.length &&
            slice_starts_with(name, start))
            return error_set(error, "%s: write '%s:%s%.*s'", foreign_starts[i].reason,
                             action_kind_name(kind), foreign_starts[i].instead,
                             SLICE_ARGS(slice_drop(name, start.length)));
    }
    return kind != ACTION_TOOL || !slice_starts_with(name, SLICE("mcp__")) ||
           error_set(error, "a tool goes by its server's name for it, without mcp__SERVER__");
}

bool action_glob_check(const char *glob, struct error *error)
{
    struct slice name = slice_of(glob);
    if (!text_is_printable(name))
        return error_set(error, "an action is printable text, with no control character");
    if (!check_kind(name, error))
        return false;
    enum action_kind kind = action_cut_kind(&name);
    if (name.length > ACTION_NAME_MAX)
        return error_set(error, "an action's name is at most %d bytes long", ACTION_NAME_MAX);
    if (kind == ACTION_FETCH && has_any(name, "/@"))
        return error_set(error, "a fetch goes by its host alone, as in 'fetch:docs.example.com'; "
                                "'coatcheck allow' can open a part of a host");
    if (!check_syntax(kind, name, error) || !check_start(kind, name, error))
        return false;
    if (action_family_of(kind) == FAMILY_REFS)
        return check_ref(kind, name, error);
    if (action_family_of(kind) == FAMILY_GRAPHQL)
        return check_field(name, error);
    return kind != ACTION_FETCH || matches_a_host(name) ||
           error_set(error, "a fetch goes by its host, in lower-case ASCII and with no port or "
                            "final dot, as in 'fetch:*.example.com'");
}

bool action_globs_check_form(const struct text_list *globs, struct error *error)
{
    for (size_t i = 0; i < globs->count; i++) {
        if (!check_kind(slice_of(globs->items[i]), error))
            return false;
    }
    return true;
}

/*
 * Whether one of them admits all that `glob` does. A star in its name is matched as a character,
 * which only another star can do. Only a lone star admits KIND:?.
 */
static bool is_within(const struct text_list *globs, struct slice glob)
{
    enum action_kind kind = action_cut_kind(&glob);
    for (size_t i = 0; i < globs->count; i++) {
        struct slice wider = slice_of(globs->items[i]);
        if (action_cut_kind(&wider) == kind &&
            (slice_equal(glob, SLICE("*")) ? slice_equal(wider, glob)
                                           : glob_matches_name(wider, glob, false)))
            return true;
    }
    return false;
}

/* A first limit on a family narrows, but one on fetches also stands in for the rules of hosts. */
bool action_glob_is_within(const struct text_list *limit, const char *glob)
{
    return !(action_glob_family(glob) & (action_globs_families(limit) | FAMILY_FETCHES)) ||
           is_within(limit, slice_of(glob));
}

bool action_limit_narrows(const struct text_list *before, const struct text_list *after)
{
    if (action_globs_families(before) & ~action_globs_families(after))
        return false;
    for (size_t i = 0; i < after->count; i++) {
        if (!action_glob_is_within(before, after->items[i]))
            return false;
    }
    return true;
}
