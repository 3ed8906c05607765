/* Reading one escape: percent-encoding, a JSON or C escape, or an HTML character reference. */
#pragma once

#include "tokenizer/base/slice.h"

enum {
    ESCAPE_BYTES_MAX = 4,
    ESCAPE_REFERENCE_DIGITS_MAX = 7,
    ESCAPE_NAME_MAX = sizeof "&equals;" - 1,
};

struct escape {
    uint16_t size;   /* in the text; 0 if there is no escape */
    uint16_t length; /* of `bytes`, never more than `size` */
    char bytes[ESCAPE_BYTES_MAX];
};

/* By byte: what it stands for after a backslash, or 0; and its value as a hex digit, or 16. */
extern const uint8_t ESCAPE_LETTERS[UINT8_MAX + 1];
extern const uint8_t ESCAPE_DIGITS[UINT8_MAX + 1];

/* Whether a known reference such as `&amp;` starts here. It has no branch to mispredict. */
bool escape_is_named(const char at[ESCAPE_NAME_MAX]);

/* The escape that `text`, which is not empty, starts with. */
struct escape escape_read(struct slice text);
