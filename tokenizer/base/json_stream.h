/*
 * Reads one JSON value (RFC 8259, and a BOM) as it arrives, in fixed memory, and reports the parts
 * that a tree of nodes selects. All else is checked and passed over.
 *
 * The streaming libraries, such as YAJL, hold each string whole, and one string may be most of a
 * 20 MB request. Nor do they tell of the keys on which parsers disagree.
 */
#pragma once

#include "tokenizer/base/budget.h"
#include "tokenizer/base/buffer.h"

enum {
    JSON_STREAM_DEPTH_MAX = 4096,
    JSON_STREAM_SELECTED_MAX = 48, /* of those levels, with a node */
    JSON_STREAM_KEY_MAX = 128,
    JSON_STREAM_KEEP_USUAL = 256,
};

#define JSON_ANY_KEY "*"

enum json_take {
    JSON_TAKE_VALUE,  /* a string comes as one event, with its first `keep` bytes */
    JSON_TAKE_PIECES, /* a string comes as JSON_PIECE events, and then a JSON_STRING with no text */
    JSON_TAKE_RAW,    /* any value comes as one JSON_RAW, with its first `keep` bytes as written */
    JSON_TAKE_TEXT,   /* a string comes as with JSON_TAKE_VALUE, any other value as a JSON_RAW */
};

/*
 * Selects a member of an object. An array has no node of its own: each element, at any depth of
 * arrays, has the node of the array.
 */
struct json_node {
    const char *key; /* NULL ends a list, of at most 64. JSON_ANY_KEY may be its last */
    int id;          /* for the visitor */
    const struct json_node *members; /* of an object here; may be NULL, or lead in a circle */
    enum json_take take;
    size_t keep;       /* 0 for JSON_STREAM_KEEP_USUAL */
    const char *alias; /* another spelling of the key, in other case or with `_`; may be NULL */
};

enum json_event_kind {
    JSON_OBJECT_START,
    JSON_OBJECT_END,
    JSON_ARRAY_START,
    JSON_ARRAY_END,
    JSON_STRING,
    JSON_PIECE,
    JSON_NUMBER,
    JSON_TRUE,
    JSON_FALSE,
    JSON_NULL,
    JSON_RAW,
    /*
     * The node's key comes a second time in its object, or in a spelling that only some parsers
     * take for it: in other case, with `_` or `-`, or with a NUL and more. Its value follows as
     * usual. Repeats among the keys of JSON_ANY_KEY are the visitor's to notice.
     */
    JSON_DOUBTFUL_KEY,
};

/* It lasts for the call. */
struct json_event {
    enum json_event_kind kind;
    const struct json_node *node;
    /* Escapes are decoded. It may hold a NUL, and need not be UTF-8: half of a pair is not. */
    struct slice text;
    uint64_t length;  /* of all of the value; more than that of `text` if that is cut */
    struct slice key; /* as decoded, for a value's first event outside an array; it may be cut */
    unsigned arrays;  /* how many lie between the node's key and this value */
};

static inline bool json_event_is_scalar(const struct json_event *event)
{
    return event->kind >= JSON_STRING && event->kind <= JSON_NULL;
}

typedef void json_stream_visitor(void *context, const struct json_event *event);

enum json_stream_state {
    JSON_STREAM_OPEN,
    JSON_STREAM_COMPLETE, /* the value has ended; anything but white space makes it invalid */
    JSON_STREAM_INVALID,  /* or too deep. Nothing more is reported */
    JSON_STREAM_NO_MEMORY,
};

struct json_stream;

/* `root` selects the whole value. What is kept is charged to the budget. NULL without memory. */
MUST_CHECK struct json_stream *json_stream_new(const struct json_node *root,
                                               json_stream_visitor *visit, void *context,
                                               struct budget *budget);
void json_stream_free(struct json_stream **stream);

enum json_stream_state json_stream_feed(struct json_stream *stream, struct slice bytes);
/* At the end of the input. The result is not JSON_STREAM_OPEN. */
enum json_stream_state json_stream_finish(struct json_stream *stream);
/* Makes it ready for another value. */
void json_stream_restart(struct json_stream *stream);
