/* Guessing whether a setting is a secret. A wrong yes costs a line, and a wrong no leaks a key. */
#pragma once

#include "tokenizer/base/slice.h"

/* By its name, as in DB_PASSWORD, unless the value is plainly harmless. */
bool suspicion_of_setting(struct slice name, struct slice value);
/* By its content: a random-looking word, a URL with credentials, or such a setting within it. */
bool suspicion_of_text(struct slice text);
