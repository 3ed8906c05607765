#include "proxy/policy/model/action.h"

#include <stdlib.h>
#include <string.h>

#include "proxy/base/text.h"
#include "tokenizer/base/ascii.h"
#include "tokenizer/base/glob.h"

#define UNKNOWN SLICE("?")
#define BRANCHES SLICE("refs/heads/")

static const struct {
    const char *name;
    enum action_family family;
} kinds[ACTION_KINDS] = {
    [ACTION_PUSH] = {"push", FAMILY_REFS},
    [ACTION_DELETE] = {"delete", FAMILY_REFS},
    [ACTION_QUERY] = {"query", FAMILY_GRAPHQL},
    [ACTION_MUTATION] = {"mutation", FAMILY_GRAPHQL},
    [ACTION_SUBSCRIPTION] = {"subscription", FAMILY_GRAPHQL},
    [ACTION_TOOL] = {"tool", FAMILY_MCP},
    [ACTION_MODEL] = {"model", FAMILY_MODELS},
    [ACTION_FETCH] = {"fetch", FAMILY_FETCHES},
};

enum action_family action_family_of(enum action_kind kind)
{
    return kinds[kind].family;
}

const char *action_kind_name(enum action_kind kind)
{
    return kinds[kind].name;
}

struct slice action_name(const struct action *action)
{
    return slice_of(action->text + strlen(kinds[action->kind].name) + 1);
}

bool action_is_unknown(const struct action *action)
{
    return slice_equal(action_name(action), UNKNOWN);
}

enum action_kind action_cut_kind(struct slice *text)
{
    bool has_colon = slice_contains(*text, SLICE(":"));
    struct slice name = slice_cut(text, ':');
    enum action_kind kind = 0;
    while (kind < ACTION_KINDS && !(has_colon && slice_equal(name, slice_of(kinds[kind].name))))
        kind++;
    return kind;
}

struct action_draft {
    enum action_kind kind;
    struct slice name, url;
    enum fetch_use use;
};

_Static_assert(ACTIONS_MAX + ACTION_KINDS <= UINT16_MAX, "an index fits");

static int compare(const struct action_draft *draft, const struct action *action)
{
    int order = (int)draft->kind - (int)action->kind;
    order = order ? order : (int)draft->use - (int)action->use;
    order = order ? order : slice_compare(draft->name, action_name(action));
    return order ? order : slice_compare(draft->url, slice_of(action->url));
}

/* How many of the actions sort before it. */
static size_t rank_of(const struct actions *actions, const struct action_draft *draft)
{
    size_t low = 0;
    for (size_t high = actions->count; low < high;) {
        size_t middle = (low + high) / 2;
        if (compare(draft, &actions->items[actions->sorted[middle]]) > 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static bool has(const struct actions *actions, const struct action_draft *draft)
{
    size_t rank = rank_of(actions, draft);
    return rank < actions->count && !compare(draft, &actions->items[actions->sorted[rank]]);
}

static bool make_room(struct actions *actions, size_t text_size)
{
    if (!budget_charge_up_to(actions->budget, &actions->charged,
                             actions->charged + text_size +
                                 2 * (sizeof(struct action) + sizeof(uint16_t))))
        return false;
    if (actions->count < actions->capacity)
        return true;
    size_t capacity = actions->capacity ? 2 * actions->capacity : 4;
    struct action *items = reallocarray(actions->items, capacity, sizeof *items);
    if (!items)
        return false;
    actions->items = items;
    uint16_t *sorted = reallocarray(actions->sorted, capacity, sizeof *sorted);
    if (!sorted)
        return false;
    actions->sorted = sorted;
    actions->capacity = capacity;
    return true;
}

/* The text and the URL share one allocation. */
static void append(struct actions *actions, const struct action_draft *draft)
{
    struct slice kind = slice_of(kinds[draft->kind].name);
    size_t url_at = kind.length + 1 + draft->name.length + 1;
    size_t size = url_at + draft->url.length + 1;
    char *text = make_room(actions, size) ? calloc(1, size) : NULL;
    if (!text) {
        actions->failed = true;
        return;
    }
    slice_copy(text, kind);
    text[kind.length] = ':';
    slice_copy(text + kind.length + 1, draft->name);
    slice_copy(text + url_at, draft->url);
    size_t rank = rank_of(actions, draft);
    uint16_t *place = actions->sorted + rank;
    memmove(place + 1, place, (actions->count - rank) * sizeof *place);
    *place = (uint16_t)actions->count;
    actions->items[actions->count++] =
        (struct action){draft->kind, text, draft->url.length ? text + url_at : NULL, draft->use};
}

static void add(struct actions *actions, struct action_draft draft)
{
    bool is_name =
        draft.name.length && draft.name.length <= ACTION_NAME_MAX && text_is_printable(draft.name);
    if (is_name && has(actions, &draft))
        return;
    /* A long conversation may name many files, on few hosts. */
    if (actions->count >= ACTIONS_MAX / 2)
        draft.url = SLICE("");
    if (!is_name || (actions->count >= ACTIONS_MAX && !has(actions, &draft)))
        draft = (struct action_draft){.kind = draft.kind, .name = UNKNOWN};
    if (!has(actions, &draft))
        append(actions, &draft);
}

void actions_add(struct actions *actions, enum action_kind kind, struct slice name)
{
    /* A server may trim a name, and then run what a deny was meant for. */
    bool is_padded = slice_trim(name).length < name.length;
    add(actions, (struct action_draft){.kind = kind, .name = is_padded ? UNKNOWN : name});
}

void actions_add_unknown(struct actions *actions, enum action_kind kind)
{
    actions_add(actions, kind, UNKNOWN);
}

void actions_add_unreadable(struct actions *actions, unsigned families)
{
    for (enum action_kind kind = 0; kind < ACTION_KINDS; kind++) {
        if (kinds[kind].family & families)
            actions_add_unknown(actions, kind);
    }
}

/* git-check-ref-format(1). A server that tidied such a name up could reach another ref. */
static bool is_ref(struct slice ref)
{
    if (!slice_starts_with(ref, SLICE("refs/")) || slice_contains(ref, SLICE("..")) ||
        slice_contains(ref, SLICE("@{")) || slice_ends_with(ref, SLICE("/")) ||
        slice_ends_with(ref, SLICE(".")))
        return false;
    for (size_t i = 0; i < ref.length; i++) {
        if (ascii_is_control(ref.data[i]) || ascii_is_one_of(ref.data[i], " ~^:?*[\\"))
            return false;
    }
    while (ref.length) {
        struct slice part = slice_cut(&ref, '/');
        if (!part.length || part.data[0] == '.' || slice_ends_with(part, SLICE(".lock")))
            return false;
    }
    return true;
}

void actions_add_ref(struct actions *actions, enum action_kind kind, struct slice ref)
{
    struct slice branch = slice_drop(ref, BRANCHES.length);
    /* A branch named refs/tags/v1 must not pass for that tag. */
    bool is_branch = slice_starts_with(ref, BRANCHES) && !slice_starts_with(branch, SLICE("refs/"));
    actions_add(actions, kind, !is_ref(ref) ? UNKNOWN : is_branch ? branch : ref);
}

void actions_add_fetch(struct actions *actions, struct slice url, enum fetch_use use)
{
    SCOPED(buffer_release) struct buffer plain = BUFFER_UP_TO(url.length + strlen("http"));
    if (slice_starts_with_nocase(url, SLICE("ws"))) {
        buffer_append_text(&plain, "http");
        url = slice_drop(url, strlen("ws"));
        use = FETCH_CALLS;
    }
    buffer_append(&plain, slice_cut_at_any(&url, "?#"));
    actions->failed |= plain.failed;
    struct action_draft draft = {ACTION_FETCH, .name = UNKNOWN};
    struct destination destination;
    struct slice authority;
    struct slice path;
    /* It refuses user information, backslashes and numbers in odd spellings. */
    if (url_parse(buffer_view(&plain), &destination, &authority, &path)) {
        draft = (struct action_draft){ACTION_FETCH, slice_of(destination.host.name),
                                      buffer_view(&plain), use};
        /* Fetchers drop tabs and line ends, and escape the rest. A `#` marks a path as in doubt. */
        if (!text_is_visible(path) || draft.url.length > ACTION_URL_MAX) {
            buffer_truncate(&plain, draft.url.length - path.length);
            buffer_append_text(&plain, "/#");
            draft.url = buffer_view(&plain);
            actions->failed |= plain.failed;
        }
    }
    add(actions, draft);
}

bool action_locate_fetch(const struct action *action, struct destination *destination,
                         struct slice *target)
{
    *destination = (struct destination){SCHEME_HTTPS, .port = scheme_default_port(SCHEME_HTTPS)};
    *target = SLICE("/#");
    if (!action->url)
        return host_parse(action_name(action), &destination->host);
    struct slice url = slice_of(action->url);
    struct slice authority;
    struct slice path;
    bool is_any = slice_ends_with(url, SLICE("#"));
    return url_parse(slice_cut(&url, '#'), destination, &authority, is_any ? &path : target);
}

void actions_add_fetch_host(struct actions *actions, struct slice host, enum fetch_use use)
{
    struct host parsed;
    if (host_parse(host, &parsed))
        add(actions, (struct action_draft){ACTION_FETCH, slice_of(parsed.name), .use = use});
    else
        actions_add_unknown(actions, ACTION_FETCH);
}

bool actions_add_text(struct actions *actions, struct slice text)
{
    enum action_kind kind = action_cut_kind(&text);
    if (kind < ACTION_KINDS)
        actions_add(actions, kind, text);
    return kind < ACTION_KINDS && text.length;
}

void actions_add_all(struct actions *actions, const struct actions *others)
{
    actions->failed |= others->failed;
    for (size_t i = 0; i < others->count; i++) {
        const struct action *action = &others->items[i];
        add(actions, (struct action_draft){action->kind, action_name(action), slice_of(action->url),
                                           action->use});
    }
}

void actions_release(struct actions *actions)
{
    for (size_t i = 0; i < actions->count; i++)
        free((char *)actions->items[i].text);
    free(actions->items);
    free(actions->sorted);
    if (actions->charged)
        budget_return(actions->budget, actions->charged);
    *actions = (struct actions){.budget = actions->budget};
}

unsigned action_glob_family(const char *glob)
{
    struct slice text = slice_of(glob);
    enum action_kind kind = action_cut_kind(&text);
    return kind < ACTION_KINDS ? kinds[kind].family : 0;
}

unsigned action_globs_families(const struct text_list *globs)
{
    unsigned families = 0;
    for (size_t i = 0; i < globs->count; i++)
        families |= action_glob_family(globs->items[i]);
    return families;
}

bool action_families_list(unsigned families, struct text_list *names)
{
    for (enum action_kind kind = 0; kind < ACTION_KINDS; kind++) {
        if (kinds[kind].family & families && !text_list_add(names, kinds[kind].name))
            return false;
    }
    return true;
}

bool action_globs_admit(const struct text_list *globs, const struct action *action)
{
    for (size_t i = 0; i < globs->count; i++) {
        struct slice glob = slice_of(globs->items[i]);
        if (action_cut_kind(&glob) == action->kind &&
            (action_is_unknown(action) ? slice_equal(glob, SLICE("*"))
                                       : glob_matches_name(glob, action_name(action), false)))
            return true;
    }
    return false;
}

bool action_globs_catch(const struct text_list *globs, const struct action *action)
{
    if (action_is_unknown(action))
        return action_globs_families(globs) & kinds[action->kind].family;
    for (size_t i = 0; i < globs->count; i++) {
        struct slice glob = slice_of(globs->items[i]);
        if (action_cut_kind(&glob) == action->kind &&
            glob_matches_name(glob, action_name(action), true))
            return true;
    }
    return false;
}
