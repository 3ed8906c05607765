/* Logging an agent's tools in: the variables, files and git settings of its secrets' presets. */
#pragma once

#include "proxy/sandbox/environment.h"

/*
 * Call it last, for it replaces no variable: of two secrets that want one, the first that goes to
 * its vendor's own host has it. The files that the variables name are written into `folder`.
 */
MUST_CHECK bool logins_add(struct environment *environment, const struct secret_records *secrets,
                           const char *folder, struct error *error);
/* The same for another computer: each line of a file goes to `listing`, after its path and a space.
 */
MUST_CHECK bool logins_add_listed(struct environment *environment,
                                  const struct secret_records *secrets, const char *folder,
                                  struct buffer *listing, struct error *error);

/*
 * Whether a variable of the secret's preset must stay unset. Clients send ANTHROPIC_API_KEY in
 * X-Api-Key, where a bearer token fails, and they prefer it to the token's own variable.
 */
bool logins_withhold(const struct secret_record *secret, struct slice variable);
