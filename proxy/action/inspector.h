/*
 * One protocol's part in an inspection. An inspector does no I/O, keeps no more than a fixed amount
 * of what it reads, and gives the same actions however the body is cut into pieces.
 *
 * Each piece is fed before it is sent, and its actions are judged in between. So an action must be
 * added by the time that a server could act on it. For JSON that is the value's last byte, not the
 * body's end. Whatever two servers could read differently is KIND:?.
 */
#pragma once

#include "proxy/action/inspection.h"
#include "proxy/policy/model/path.h"

/* What inspectors are shown of a head. Only `actions`, `call` and the budget outlast `open`. */
struct inspector_input {
    const struct inspected *request;
    struct slice route;     /* see route.h. Names are taken from `path` */
    bool route_is_doubtful; /* a server may read the path quite otherwise: see path_is_ambiguous */
    struct path *path;
    struct slice query;
    struct slice type; /* of the first Content-Type, without parameters */
    /* There are two types, or a charset in which ASCII is not itself. The body cannot be read. */
    bool type_is_doubtful;
    struct actions *actions;
    struct model_call *call;
};

struct inspector {
    unsigned families; /* of the actions that a body may add */
    /*
     * Is called for most requests, so it must be quick to tell that one is not its own. It adds the
     * actions that the head shows, and returns the state for reading the body, or else NULL.
     * Without memory it sets `actions->failed`, as the other functions do.
     */
    void *(*open)(const struct inspector_input *input);
    /* False once nothing that follows could add an action; then neither of these two is called. */
    bool (*feed)(void *state, struct slice bytes);
    /* `is_whole` is false if the rest of the body cannot be read. */
    void (*finish)(void *state, bool is_whole);
    /* These two may be NULL: see inspection_may_answer and inspection_answer. */
    bool (*may_answer)(const void *state);
    const char *(*answer)(const void *state, struct slice explanation, struct buffer *body);
    void (*close)(void *state);
};

/* Zeroed, and charged to the request's budget. NULL, with `actions->failed` set, without memory. */
MUST_CHECK void *inspector_allocate(const struct inspector_input *input, size_t size);

/* Whether a server might take the request for one of this method. */
bool inspector_may_be(const struct inspector_input *input, const char *method);
/* Whether the type is application/json, or another that names JSON. */
bool inspector_type_is_json(const struct inspector_input *input);

/*
 * Servers may parse a body as JSON whatever its type, and some take comments, UTF-16 and more. So a
 * body that our reader refuses is unreadable if it begins as such JSON would. Any other is no JSON
 * to any server. Some parse a body twice, so JSON within a string counts too. Start it as {0}.
 */
struct json_likeness {
    enum {
        JSON_LIKENESS_OPEN,
        JSON_LIKENESS_YES,
        JSON_LIKENESS_NO,
    } verdict;
    unsigned zeros;
    bool is_quoted;
};

void json_likeness_feed(struct json_likeness *likeness, struct slice bytes);
