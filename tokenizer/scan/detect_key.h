/* Private key blocks: PEM (RFC 7468), OpenSSH and OpenPGP armour (RFC 9580 section 6.2). */
#pragma once

#include "tokenizer/scan/detect_shape.h"

/* Whether a private key's first line is at `start`, and a key follows it. A mention has none. */
MUST_CHECK bool credential_key_at(struct slice text, size_t start, struct credential *found);
