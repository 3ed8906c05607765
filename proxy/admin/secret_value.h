/* A secret's value as an operator hands it over, by any front end. No message quotes it. */
#pragma once

#include "proxy/policy/model/secret_record.h"

/* Without a byte order mark or a final line end. NULL if its length does not do. */
MUST_CHECK struct secret *value_from_input(struct buffer *input, struct error *error);
/* False, with a warning, if the leak guard cannot look for all of a value that was accepted. */
bool secret_value_is_guardable(const struct secret_record *secret, const struct secret *value,
                               struct error *warning);
