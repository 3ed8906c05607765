/*
 * Checks for likely slips in what an operator has just typed or sent. What is stored already is not
 * put to them, so that a stricter version never stands in the way of another change to its record.
 */
#pragma once

#include "proxy/policy/model/record.h"

/* Of where a secret may go, of its place in a request, and of what a body must hold. */
MUST_CHECK bool typed_check_host(const char *text, struct error *error);
MUST_CHECK bool typed_check_slot(const char *text, struct error *error);
MUST_CHECK bool typed_check_requirement(const char *text, struct error *error);
/* Adds what is risky about a secret's destination. False without memory. */
MUST_CHECK bool typed_warn_of_host(const char *text, struct text_list *warnings);

/* Does all that, and checks the pattern and the actions, for what `draft` has and `earlier` lacks.
 */
MUST_CHECK bool typed_check_record(const struct record_type *type, const struct record *earlier,
                                   const struct record *draft, struct text_list *warnings,
                                   struct error *error);
