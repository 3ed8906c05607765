/* The content codings that can be read (RFC 9110 section 8.4). */
#pragma once

#include "tokenizer/unpack/decoder.h"

enum {
    CODING_STACK_MAX = 5
};

/* In the order in which they were applied, without "identity". */
struct coding_list {
    size_t count;
    const struct decoder *decoders[CODING_STACK_MAX];
    bool is_framed; /* by aws-chunked, which the receiver counts on finding */
};

/* Reads a Content-Encoding value. Returns NULL, or in static words why it cannot be read. */
MUST_CHECK const char *coding_list_parse(struct coding_list *list, struct slice value);

/* Of those that a response may be asked to have. */
bool coding_is_known(struct slice name);
