/*
 * `/POINTER=GLOB`: what a JSON body must hold. An array, on the way or at the end, stands for each
 * of its elements. Whatever a server might read otherwise than we do fails the requirement.
 */
#pragma once

#include "tokenizer/base/error.h"
#include "tokenizer/base/text_list.h"
#include "tokenizer/swap/swap.h"

MUST_CHECK bool requirement_check(const char *text, struct error *error);
MUST_CHECK bool requirements_check(const struct text_list *texts, struct error *error);

/* NULL if the message, whose body is whole, meets it. Else words that complete "The body ...". */
const char *requirement_find_fault(const char *text, const struct swap_message *message);
/* The same for a head that does not announce plain JSON. */
const char *requirement_find_fault_in_head(const struct swap_message *message);
