/*
 * What an agent's secrets add to its environment: placeholders, and the variables, files and git
 * settings by which their presets log tools in.
 */
#pragma once

#include "proxy/environment/environment.h"
#include "proxy/policy/model/secret_record.h"

/*
 * A placeholder whose variable is taken is an error. Of two logins that want one variable, the
 * first that goes to its vendor's own host has it. Files are named in `folder`, and not written.
 */
MUST_CHECK bool environment_add_secrets(struct environment *environment,
                                        const struct secret_records *secrets, const char *folder,
                                        struct error *error);
/* Adds a warning for each that has expired. */
MUST_CHECK bool environment_note_expired(const struct secret_records *secrets,
                                         struct text_list *warnings, struct error *error);

/*
 * Whether a variable of the secret's preset must stay unset. Clients send ANTHROPIC_API_KEY in
 * X-Api-Key, where a bearer token fails, and they prefer it to the token's own variable.
 */
bool environment_withholds(const struct secret_record *secret, struct slice variable);
