/* Which characters of a PEM file (RFC 7468) are private. For shape.c. */
#pragma once

#include "tokenizer/shape.h"

bool shape_pem_is_in(struct slice text);

/*
 * Visits, line by line, the characters that spell nothing but a key's private numbers. Line breaks
 * may be escaped, as in a JSON string. Parts may be of any length.
 */
void shape_pem_each_private(struct slice text, shape_visit *visit, void *context);
