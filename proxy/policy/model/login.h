/*
 * The variables that a secret sets for an agent: its own, whose name must be free, and those that
 * its tools need beside that to be logged in, which come from a preset.
 */
#pragma once

#include "tokenizer/base/buffer.h"
#include "tokenizer/base/error.h"
#include "tokenizer/base/text_list.h"

/* Owns its strings. The lists hold NAME=TEMPLATE, where NAME is a variable. */
struct login {
    struct text_list usual_hosts; /* the vendor's, where the tools go unless told otherwise */
    char *git_user;               /* NULL if git has no use for the secret */
    struct text_list env;
    struct text_list env_elsewhere; /* added if no usual host is a destination */
    struct text_list files;         /* the variable names a file with this line */
};

/* What {placeholder}, {host} and {origin} stand for in a template. */
struct login_words {
    const char *placeholder;
    const char *host;   /* example.com:8443 */
    const char *origin; /* https://example.com:8443 */
};

/* False for any other word in braces. */
MUST_CHECK bool login_expand(struct buffer *out, struct slice template,
                             const struct login_words *words, struct error *error);
MUST_CHECK bool login_check_template(const char *template, struct error *error);

/* Whether a shell can export it. The error does not quote it. */
MUST_CHECK bool variable_check_name(struct slice name, struct error *error);
/* Whether coatcheck sets this variable for every agent, to name the proxy or the CA. */
bool variable_is_reserved(const char *name);
MUST_CHECK bool variable_check_free(const char *name, struct error *error);

/* Checks each NAME=TEMPLATE line. */
MUST_CHECK bool login_check(const struct login *login, struct error *error);
