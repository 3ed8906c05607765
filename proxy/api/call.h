/*
 * One request, while its route runs. Its role, its parameters' names and its body's members have
 * been checked against the route's row. A function that fails has set the call's error, and the
 * problem stays PROBLEM_UNAVAILABLE unless it blames the request.
 */
#pragma once

#include "proxy/api/api.h"
#include "proxy/api/problem.h"
#include "proxy/api/route.h"
#include "proxy/base/query_form.h"

enum {
    API_PAGE_USUAL = 100,
    API_PAGE_MAX = 1000,
};

struct api_call {
    const struct api *api;
    const struct home *home;
    const struct api_route *route;
    struct ipc_request *request;
    struct actor actor; /* with no name, if a public route is asked without a token */

    char name[RECORD_NAME_LENGTH_MAX + 1]; /* the path's segment in braces */
    struct query_form form;
    cJSON *body;          /* an object, perhaps empty, unless the route only reads */
    struct buffer secret; /* the body's API_SECRET; `body` has that member as an empty string */

    bool only_narrows; /* see `struct admin` */

    unsigned status;
    const char *media_type;    /* the route's, unless it sets its other one */
    struct json_writer json;   /* into the answer */
    struct text_list warnings; /* from api_apply, for the route to show */
    bool has_changed;          /* likewise; the call may still fail after that */
    enum problem problem;
    struct error error;
};

/* Both return false. The first gives a code to the error that is set. */
bool api_blame(struct api_call *call, enum problem problem);
bool api_fail(struct api_call *call, enum problem problem, const char *format, ...)
    PRINTF_LIKE(3, 4);
/* The same for a failure of admin_apply. */
bool api_fail_as_admin(struct api_call *call, const struct admin_error *error);

/* Adds `Name: value` to the head of the response. */
MUST_CHECK bool api_add_field(struct api_call *call, const char *format, ...) PRINTF_LIKE(2, 3);
/* Writes a tree as the next value, and frees it. NULL passes on a failure. */
MUST_CHECK bool api_write_tree(struct api_call *call, const char *key, cJSON *tree);
/* A paged route writes its items between these. `next` is the next page's `after`, or NULL. */
void api_open_page(struct api_call *call);
void api_close_page(struct api_call *call, const char *next);
/* The parameter `limit` of a paged route. */
MUST_CHECK bool api_read_limit(struct api_call *call, size_t *limit);
/* `text` may be NULL, and `*ms` then stays as it is. */
MUST_CHECK bool api_read_duration(struct api_call *call, const char *name, const char *text,
                                  int64_t *ms);
/* A string of the body. NULL if there is none. */
const char *api_body_text(const struct api_call *call, const char *key);

/* Every route that changes anything ends here. `result` may be NULL. */
MUST_CHECK bool api_apply(struct api_call *call, const struct admin_op *ops, size_t count,
                          struct admin_result *result);

/* input.c. The first needs only the head. The second fills in `form`, `body` and `secret`. */
MUST_CHECK bool api_check_head(struct api_call *call);
MUST_CHECK bool api_read_input(struct api_call *call);
/* idempotency.c: calls `run`, unless the request repeats one whose answer it can give instead. */
MUST_CHECK bool api_run_once(struct api_call *call, bool (*run)(struct api_call *call));
