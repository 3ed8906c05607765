/*
 * The answer of POST /v1/commands: one line of JSON for each frame.
 *
 *     {"stdout":"BASE64"}  {"stderr":"BASE64"}   output, in the order in which it was written
 *     {}                                         a sign of life
 *     {"exit":0}  {"wants":"NAME"}               the last: how the command ended
 *
 * An answer without a last frame has been cut, whatever HTTP says of its end.
 */
#pragma once

#include "tokenizer/base/buffer.h"
#include "tokenizer/base/error.h"

enum frame_kind {
    FRAME_STDOUT,
    FRAME_STDERR,
    FRAME_IDLE,
    FRAME_EXIT,
    FRAME_WANTS, /* It has changed nothing, since it lacks that input. */
};

enum {
    FRAME_CONTENT_MAX = 48 * 1024,
    FRAME_LINE_MAX = 2 * FRAME_CONTENT_MAX,
};

/*
 * The server's end. From here on, what stdio writes to stdout or stderr goes out in frames. While
 * the reader holds them up, `on_wait` is called about once a second. It must print nothing.
 */
MUST_CHECK bool frames_begin(void (*on_wait)(void), struct error *error);
/* These send what stdio holds first. Nothing can be done about a reader that has gone. */
void frames_send_idle(void);
void frames_send_exit(int status);
void frames_send_wants(const char *name);

/*
 * The client's end. `line` has no line end. Output is appended to `content`, and `*status` is set
 * for FRAME_EXIT. False if it is no frame. cJSON is not used, since it would not wipe an agent's
 * key.
 */
MUST_CHECK bool frame_parse(struct slice line, enum frame_kind *kind, struct buffer *content,
                            int *status);
