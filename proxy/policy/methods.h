/* The lists of HTTP methods that narrow a rule or a secret. An empty list means every method. */
#pragma once

#include "proxy/policy/text_list.h"
#include "tokenizer/base/error.h"

/* Adds each method of a list like `get,POST`, in upper case. */
MUST_CHECK bool methods_parse(struct text_list *methods, const char *text, struct error *error);
MUST_CHECK bool methods_check(const struct text_list *methods, struct error *error);

/* GET includes HEAD. What opens minds the method's case, and what closes does not. */
bool methods_open(const struct text_list *methods, struct slice method);
bool methods_close(const struct text_list *methods, struct slice method);

/* Whether a list can name this method, in just this case. */
bool methods_know(struct slice method);
