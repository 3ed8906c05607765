/* Guessing whether a setting is a secret. A wrong yes costs a line, and a wrong no leaks a key. */
#pragma once

#include "proxy/preset/preset_list.h"

/* By its name, as in DB_PASSWORD, unless the value is plainly harmless. */
bool suspicion_of_setting(struct slice name, struct slice value);
/* By its content: a random-looking word, a URL with credentials, or such a setting within it. */
bool suspicion_of_text(struct slice text);

/* ${NAME}, which holds nothing itself. */
bool suspicion_is_reference(struct slice value);

/* Such guesses among the settings of one file, where one may repeat the secret of another. */
struct suspects {
    const struct preset_list *preset_list; /* borrowed */
    struct text_list values;
    bool failed; /* there was no memory for a value, so every text looks secret */
};

void suspects_release(struct suspects *suspects);
/* By its name, which may also be a variable of a preset. */
bool suspects_name_is_secret(const struct suspects *suspects, struct slice name,
                             struct slice value);
/* Remembers the value of such a setting. */
void suspects_add(struct suspects *suspects, struct slice value);
/* By its content, or by holding one of those values. */
bool suspects_text_is_secret(const struct suspects *suspects, struct slice text);
