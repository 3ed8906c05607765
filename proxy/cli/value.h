/* Taking a secret's value from the operator. It is never an argument, and no message quotes it. */
#pragma once

#include "proxy/cli/command.h"

enum {
    /* The longest value in UTF-16, with a byte order mark and CRLF. */
    VALUE_INPUT_MAX = 2 * (SECRET_LENGTH_MAX + 3)
};

extern const struct cli_option from_env_option, from_file_option;

/* From where the options say, else from stdin. NULL, with the call's error set, on failure. */
MUST_CHECK struct secret *value_read(struct call *call, const char *name);
/* The same for input that is read already. */
MUST_CHECK struct secret *value_from_input(struct buffer *input, struct error *error);

/* Says on stderr what is odd about a value that was accepted. A key that signs never `travels`. */
void value_warn(const struct secret *value, const char *name, bool travels);
