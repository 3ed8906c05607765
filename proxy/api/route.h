/*
 * The API's routes, as tables. A row says who may call it, what it takes and what it answers. The
 * checks of a request and the OpenAPI document both follow from the row, so they cannot drift
 * apart.
 */
#pragma once

#include "proxy/admin/admin.h"

enum api_kind {
    API_TEXT,
    API_TIME,     /* RFC 3339 */
    API_DURATION, /* as in 15m */
    API_NUMBER,
    API_FLAG,
    API_SECRET,  /* a string in a request, which is taken out before the rest is parsed */
    API_OBJECT,  /* of `schema`; with none, any object */
    API_JSON,    /* any object, or a string that holds one */
    API_TEXT_MAP /* an object whose members are all strings */
};

/* A member of an object, or a parameter of a query. A list of them ends with one that has no name.
 */
struct api_member {
    const char *name;
    enum api_kind kind;
    const char *about;
    bool is_list; /* of that kind. A parameter may then be repeated */
    bool is_required;
    bool may_be_null;
    const struct api_schema *schema;
    const char *const *choices; /* for the document: all that a text can be, and then NULL */
};

#define MEMBERS(...) ((const struct api_member[]){__VA_ARGS__, {0}})

struct api_schema {
    const char *name;                 /* in the document; NULL to write it out where it is used */
    const struct record_type *type;   /* it also has the fields that a policy file has of this */
    const struct api_member *members; /* one with a field's name takes that field's place */
    bool is_open;                     /* it may have further members */
};

/* Each queue has a channel to keyd, so that a long look at the log never holds up an approval. */
enum api_queue {
    QUEUE_STORE,
    QUEUE_RECORDS,
    QUEUE_SUMS,
    QUEUE_CHAIN,
    QUEUE_COUNT,
};

_Static_assert((int)QUEUE_COUNT <= (int)IPC_CHANNELS, "a channel for each");

enum {
    API_BODY_USUAL_MAX = 256 * 1024
};

struct api_call;

/* A table of them ends with one that has no method. */
struct api_route {
    const char *method;
    const char *path; /* it may have one segment in braces, as in /v1/agents/{name} */
    enum permission needs;
    bool (*run)(struct api_call *call);
    const char *summary;
    enum api_queue queue;

    const struct api_member *parameters; /* NULL for none */
    const struct api_schema *body;       /* NULL for none, which a write may also give as {} */
    size_t body_max;                     /* 0 for the usual one */

    unsigned status; /* of success; 0 for 200 */
    const struct api_schema *answer;
    bool is_paged;                /* the answer is {"items": [ANSWER, ...], "next": TEXT or null} */
    const char *media_type;       /* NULL for JSON */
    const char *other_media_type; /* of text that a parameter can ask for instead, or NULL */
    bool is_streamed;             /* the answer comes by a descriptor, and has no deadline */

    /* For a `run` that several routes share. */
    const struct record_type *type;
    enum admin_verb verb;
};

extern const struct api_route document_routes[];
extern const struct api_route record_routes[];
extern const struct api_route approval_routes[], log_routes[], server_routes[];
extern const struct api_route credential_routes[];
extern const struct api_route command_routes[];

/* `limit` and `after`, for a list that has no other parameter. */
extern const struct api_member api_page_parameters[];

/* NULL if there is none. `members` may be NULL. */
const struct api_member *api_member_find(const struct api_member *members, const char *name);

/* All of them, in the order of the document. NULL past the last. */
const struct api_route *api_route_at(size_t index);
/* `*name` gets the segment that stands for the one in braces, and borrows from `path`. */
bool api_route_has_path(const struct api_route *route, struct slice path, struct slice *name);
/* HEAD finds a route for GET. NULL if there is none. */
const struct api_route *api_route_find(struct slice method, struct slice path);
bool api_route_writes(const struct api_route *route);
/* 0 unless it writes. */
size_t api_route_body_max(const struct api_route *route);
