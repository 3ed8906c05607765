/* Whether a token's claims are those that an identity asks for. identity_record.h has the rules. */
#pragma once

#include "proxy/oidc/object.h"
#include "tokenizer/base/text_list.h"

/* `wanted` are NAME=GLOB. The error quotes the value of the first claim that fails, printably. */
MUST_CHECK bool claims_match(struct slice claims, const struct text_list *wanted,
                             struct error *error);

/* Sets the error to say that a claim has this value, which is not the right one. */
bool claims_blame(struct slice name, struct slice value, struct error *error);
