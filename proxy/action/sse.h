/*
 * Finds the data in a stream of server-sent events (HTML section 9.2.6), and holds none of it.
 * Comments and the other fields are passed over.
 */
#pragma once

#include "tokenizer/base/slice.h"

/* Start it as {0}, after any BOM. */
struct sse_reader {
    enum {
        SSE_IN_NAME,
        SSE_AFTER_COLON,
        SSE_IN_DATA,
        SSE_IN_OTHER_LINE,
    } place;
    size_t matched; /* of "data:" */
    bool is_after_cr;
};

enum sse_part {
    SSE_NOTHING,
    SSE_DATA,      /* some of a line of data */
    SSE_DATA_END,  /* the rest of that line, which may be empty */
    SSE_EVENT_END, /* an empty line */
};

/* Takes the next part off `rest`, which is not empty. `data` is set to a piece of it. */
enum sse_part sse_read(struct sse_reader *reader, struct slice *rest, struct slice *data);
