/*
 * Guessing whether a setting is a secret. A false positive withholds one setting, while a false
 * negative leaks a key, so the guesses lean to yes.
 */
#pragma once

#include "proxy/preset/dotenv.h"
#include "proxy/preset/preset.h"

/* By its name, as in DB_PASSWORD, unless the value is plainly harmless. */
bool secret_guess_by_setting(struct slice name, struct slice value);
/* By its content: a random-looking word, a URL with credentials, or such a setting within it. */
bool secret_guess_by_text(struct slice text);

/* ${NAME}, which holds nothing itself. */
bool secret_guess_is_reference(struct slice value);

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

/*
 * Choosing what to guard of a setting that looks secret.
 *
 * Withholding a setting by mistake costs a line. Guarding one by mistake refuses or overwrites all
 * traffic that holds it, so ids, public keys, paths and sample values are told apart here.
 */

/* `value` lives during the call, and is of a length that a secret may have. */
typedef void guarding_visit(void *context, struct slice value);

/*
 * Visits what is to be guarded: the value in each way that programs read it, or else the secrets
 * among its words. `has_preset` says that a preset knows the name as that of a key. Returns NULL if
 * it visited any, and otherwise the reason why not.
 */
const char *guarding_of_setting(const struct dotenv_entry *entry, bool has_preset,
                                guarding_visit *visit, void *context);

/* The same for a comment, which may be a setting that was switched off, or for other free text. */
const char *guarding_of_text(struct slice text, guarding_visit *visit, void *context);
