/* Random ways to write a secret, for the tests that compare a scan with a reference. */
#pragma once

#include "tests/unit/support/leaks.h"

/* Any stretch of the secret, often with one bit wrong, between other characters. */
void disguise_attempt(struct buffer *out, struct slice value);

/* One spelling, and up to three layers around it, as long as a block fits a stream's context. */
void disguise_append(struct buffer *out, struct slice attempt);
