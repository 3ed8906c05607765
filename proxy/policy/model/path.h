/*
 * A request's path, in each of the ways that servers read one. A glob decides a request only if it
 * gives the same answer for all of them. Nothing is worked out until a glob asks.
 */
#pragma once

#include "tokenizer/base/buffer.h"
#include "tokenizer/base/glob.h"

enum path_reading {
    PATH_AS_SENT,
    PATH_SEGMENTS_DECODED, /* all escapes but those of a slash */
    PATH_DECODED,
    PATH_DECODED_TWICE,      /* behind a gateway that decodes too */
    PATH_WITHOUT_PARAMETERS, /* decoded, after `;name=value` is dropped from each segment */
    PATH_PARSED_TWICE,       /* the same, behind a gateway that decodes: `%3f` starts a query */
    PATH_READINGS,
};

enum match {
    MATCH_NO,
    MATCH_AMBIGUOUS,
    MATCH_YES,
};

/* Start it as {.sent = ...}, without the query. */
struct path {
    struct slice sent;
    bool overridden; /* the request names another path too */

    bool examined;
    bool ambiguous;
    size_t reading_count;
    struct buffer readings[PATH_READINGS];
    /* Each reading without the padding of its segments; empty if it has none. */
    struct buffer unpadded[PATH_READINGS];
};

void path_release(struct path *path);

/* Dot segments in any spelling, backslashes, doubled slashes, NUL. Also true without memory. */
bool path_is_ambiguous(struct path *path);
/* Of a path that is not ambiguous. */
struct slice path_read(struct path *path, enum path_reading reading);

/* The glob with a wildcard for each variable, such as {id}, <id>, [id], :id or $ID, in `space`. */
struct slice path_fill_variables(struct slice glob, char space[static GLOB_LENGTH_MAX]);

/*
 * An empty glob matches every path. A broad match is that of a `deny`: it covers what
 * path_match_endpoint does, and all that lies below.
 */
enum match path_match(struct path *path, struct slice glob, bool broadly);
/*
 * Whether a server may give the path to the handler that the glob names. This overlooks case, a
 * final slash, a format suffix, and the dots and white space that pad a segment. A variable in the
 * glob, such as {id}, stands for `*`.
 */
enum match path_match_endpoint(struct path *path, struct slice glob);

/* What the glob itself names, in any case and with or without a final slash. */
enum match path_match_written(struct path *path, struct slice glob);
