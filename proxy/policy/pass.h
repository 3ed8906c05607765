/*
 * A pass is a person's yes that lasts for a time. An `ask` rule keeps a list of them, in which the
 * subject is an agent's uid. An agent keeps one for --ask-unlisted, in which it is a destination.
 */
#pragma once

#include "proxy/base/address.h"
#include "proxy/policy/text_list.h"
#include "tokenizer/base/error.h"

enum {
    PASS_SUBJECT_SIZE = sizeof "https://" + AUTHORITY_TEXT_SIZE
};

/* The subject for exactly this scheme, host and port. It also reads as a pattern. */
void pass_name_destination(const struct destination *destination,
                           char subject[static PASS_SUBJECT_SIZE]);

bool pass_is_held(const struct text_list *passes, const char *subject, int64_t now_ms);
/* Replaces the subject's pass, and drops those that have run out. */
MUST_CHECK bool pass_issue(struct text_list *passes, const char *subject, int64_t now_ms,
                           int64_t duration_ms, struct error *error);
