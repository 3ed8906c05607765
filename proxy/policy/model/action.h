/*
 * An action is what a request does, as KIND:NAME. The inspectors in proxy/action/ find them, and
 * rules, records and the console know only these. KIND:? is one whose name cannot be told.
 */
#pragma once

#include "proxy/base/address.h"
#include "tokenizer/base/budget.h"
#include "tokenizer/base/error.h"
#include "tokenizer/base/text_list.h"

enum {
    /* Of one request. Past these, an action is KIND:?. */
    ACTIONS_MAX = 1024,
    ACTION_NAME_MAX = 255,
    /* Past this, a fetch may be of anything at its host. */
    ACTION_URL_MAX = 1024,
};

enum action_kind {
    ACTION_PUSH,
    ACTION_DELETE,
    ACTION_QUERY,
    ACTION_MUTATION,
    ACTION_SUBSCRIPTION,
    ACTION_TOOL,
    ACTION_MODEL,
    ACTION_FETCH,
    ACTION_KINDS,
};

/* Bits, so that an `unsigned` holds a set of them. */
enum action_family {
    FAMILY_REFS = 1,
    FAMILY_GRAPHQL = 2,
    FAMILY_MCP = 4,
    FAMILY_MODELS = 8,
    FAMILY_FETCHES = 16,
};

/* What a provider is asked to do at a URL. */
enum fetch_use {
    FETCH_READS,
    FETCH_CALLS, /* it may post too, as to an MCP server */
};

struct action {
    enum action_kind kind;
    const char *text;
    /* Of a fetch. Two fetches from one host are two actions with the same text. */
    const char *url; /* without its query; NULL if it may be anything at the host, over HTTPS */
    enum fetch_use use;
};

enum action_family action_family_of(enum action_kind kind);
const char *action_kind_name(enum action_kind kind);
/* Adds the names of the kinds of these families. False without memory. */
MUST_CHECK bool action_families_list(unsigned families, struct text_list *names);
/* Takes KIND: off the text. ACTION_KINDS if it starts with none. */
enum action_kind action_cut_kind(struct slice *text);
struct slice action_name(const struct action *action);
bool action_is_unknown(const struct action *action);
/*
 * Where a fetch goes; false for fetch:?. The target borrows from the action. If it could be any, it
 * has a `#`, which puts a path in doubt, so that only a rule for all of the host allows it.
 */
MUST_CHECK bool action_locate_fetch(const struct action *action, struct destination *destination,
                                    struct slice *target);

/* Borrowed from a `struct actions`, until that next grows. */
struct action_span {
    const struct action *items;
    size_t count;
};

/* Each once, in the order in which they were found. Start it as {0}, or with a budget. */
struct actions {
    struct budget *budget;
    struct action *items;
    size_t count;
    bool failed;      /* for want of memory, so that the list cannot be trusted */
    uint16_t *sorted; /* the indices of the items, so that a repeat is quick to find */
    size_t capacity, charged;
};

/* A name that is empty, too long or not printable UTF-8 gives KIND:?. Not for refs or fetches. */
void actions_add(struct actions *actions, enum action_kind kind, struct slice name);
void actions_add_unknown(struct actions *actions, enum action_kind kind);
/* KIND:? for each kind of these families. */
void actions_add_unreadable(struct actions *actions, unsigned families);
/* Of a whole name such as refs/heads/main. One that git would not take gives KIND:?. */
void actions_add_ref(struct actions *actions, enum action_kind kind, struct slice ref);
/* Of an http, https, ws or wss URL. Any other text, or one that parsers read apart, gives fetch:?.
 */
void actions_add_fetch(struct actions *actions, struct slice url, enum fetch_use use);
/* Of anything at a host. */
void actions_add_fetch_host(struct actions *actions, struct slice host, enum fetch_use use);
/* Of KIND:NAME, as a record or an operator writes it. False if it has no such form. */
MUST_CHECK bool actions_add_text(struct actions *actions, struct slice text);
void actions_add_all(struct actions *actions, const struct actions *others);
void actions_release(struct actions *actions);

static inline struct action_span actions_view(const struct actions *actions)
{
    return (struct action_span){actions->items, actions->count};
}

/* All but the first `count`. */
static inline struct action_span actions_after(const struct actions *actions, size_t count)
{
    if (count >= actions->count)
        return (struct action_span){0};
    return (struct action_span){actions->items + count, actions->count - count};
}

/* The globs of --action: KIND, a colon, and a name in which `*` stands for any text. */

/* Of one that a person gives. The error says what to write instead. */
MUST_CHECK bool action_glob_check(const char *glob, struct error *error);
/* Of stored ones: only that each has a kind and a name, so that no later check locks a home. */
MUST_CHECK bool action_globs_check_form(const struct text_list *globs, struct error *error);
/* Whether the limit lets pass all that the glob does. */
bool action_glob_is_within(const struct text_list *limit, const char *glob);
/* Whether the limit `after` lets nothing pass that `before` did not. */
bool action_limit_narrows(const struct text_list *before, const struct text_list *after);
/* Of an action's text too. 0 if it has no kind. */
unsigned action_glob_family(const char *glob);
unsigned action_globs_families(const struct text_list *globs);
/* As a limit: whether one matches exactly. Only KIND:* matches KIND:?. */
bool action_globs_admit(const struct text_list *globs, const struct action *action);
/* As a deny or an ask: whether one matches in any case, or is of the family of a KIND:?. */
bool action_globs_catch(const struct text_list *globs, const struct action *action);
