/* Taking a secret's value from the operator. It is never an argument, and no message quotes it. */
#pragma once

#include "proxy/admin/secret_value.h"
#include "proxy/cli/input.h"
#include "proxy/policy/model/kind.h"

enum {
    /* The longest value in UTF-16, with a byte order mark and CRLF. */
    VALUE_INPUT_MAX = 2 * (SECRET_LENGTH_MAX + 3)
};

extern const struct cli_option from_env_option, from_file_option, as_is_option;

/* From where the options say, else from stdin. A prompt names the first operand, if there is one.
 */
extern const struct input value_input;

/* Gets that input. NULL, with the call's error set, on failure. */
MUST_CHECK struct secret *value_read(struct call *call);

/* Applies mistake_check_secret(), which may replace `*value`, unless the call has --as-is. */
MUST_CHECK bool value_check(struct call *call, struct secret **value, const char *name,
                            const struct secret_record *secret, unsigned excused);

/* Says on stderr if a value that was accepted cannot be guarded. A key that signs never `travels`.
 */
void value_warn(const struct secret *value, bool travels);
