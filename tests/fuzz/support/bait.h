/* Made-up secrets and placeholders. seeds/bodies.py makes the same ones, and so inputs can hold
 * them. */
#pragma once

#include "tests/fuzz/support/fuzz.h"
#include "tokenizer/scan/guard.h"

enum {
    BAIT_LENGTH = 32
};

struct bait {
    char text[BAIT_LENGTH + 1];
};

/* Letters and digits that follow from the label. */
struct bait bait_make(const char *label);

/* Whether `text` holds either of the two blocks that the matcher cuts the value into. */
bool bait_is_in(const struct bait *bait, struct slice text);

/* For one registered secret, the bait "key". */
struct scan_rules bait_rules(void);
bool bait_key_is_in(struct slice text);
