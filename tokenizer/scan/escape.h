/* Reading one escape: percent-encoding, a JSON or C escape, or an HTML character reference. */
#pragma once

#include "tokenizer/base/slice.h"

enum {
    ESCAPE_BYTES_MAX = 4
};

struct escape {
    uint16_t size;   /* in the text; 0 if there is no escape */
    uint16_t length; /* of `bytes`, never more than `size` */
    char bytes[ESCAPE_BYTES_MAX];
};

/* The escape that `text`, which is not empty, starts with. */
struct escape escape_read(struct slice text);
