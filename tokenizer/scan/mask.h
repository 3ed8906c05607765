/*
 * Painting over the secrets in a text.
 *
 * Once one block has matched, what is painted depends on the secret's length and on the text, and
 * on the secret's other bytes only through further whole blocks. So a mask tests no shorter guess.
 */
#pragma once

#include "tokenizer/scan/scan.h"

/* `copy` starts as a copy of `text`, and gets the masks. False without memory. */
MUST_CHECK bool mask_paint(const struct scan_rules *rules, struct slice text, char *copy);
