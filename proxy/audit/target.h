/* A request's target, made fit to keep: credentials that coatcheck does not hold travel in URLs. */
#pragma once

#include "tokenizer/base/buffer.h"

/*
 * Appends `target` with its user information and the values of well-known credential parameters
 * masked. Returns false if it had to be cut to fit the cap of `out`.
 */
bool audit_target_mask(struct buffer *out, struct slice target);
