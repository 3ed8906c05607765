/*
 * Taking secrets out of what a command is given: variables, arguments and files.
 *
 * Only registered values count. Agents' keys do not, so one agent's part of the policy is enough.
 *
 * Only values that are long enough to guard are searched for. A command can write files and see in
 * the next run what became of them, which would let it test guesses at a short one.
 */
#pragma once

#include "proxy/policy/snapshot/snapshot.h"
#include "proxy/preset/secret_guess.h"

enum redaction {
    REDACTION_NONE,
    REDACTION_MADE,
    REDACTION_FAILED, /* no memory, or the buffer's cap: the text may hold anything */
};

/* A registered secret becomes its placeholder, or a mask where it is encoded or out of date. */
MUST_CHECK enum redaction redact_registered(const struct snapshot *snapshot, struct buffer *text);

/* The static secret whose whole value, or whose placeholder, this is; or NULL. */
const struct secret_record *redact_find_secret(const struct snapshot *snapshot, struct slice text);

/*
 * Tells which settings of one file or one environment look secret. Start `suspects` with its
 * `preset_list`.
 */
struct setting_filter {
    const struct snapshot *snapshot;
    struct suspects suspects;
};

void setting_filter_release(struct setting_filter *filter);
/* First for every setting, so that a value which is secret by its name is known in the others. */
void setting_filter_note(struct setting_filter *filter, struct slice name, struct slice value);
/* Whether `secret import` would leave it out, but for registered secrets. `name` may be empty. */
bool setting_filter_is_secret(const struct setting_filter *filter, struct slice name,
                              struct slice value);

/* Whether a file's name is that of a dotenv file. */
bool redact_is_dotenv(const char *name);
/*
 * Masks the unregistered secrets of such a file, which has been made UTF-8 with LF. In a template,
 * such as .env.example, only what has the shape of a vendor's key counts. A NULL `name` is no
 * template's.
 */
MUST_CHECK enum redaction redact_dotenv(const struct snapshot *snapshot,
                                        const struct preset_list *preset_list, const char *name,
                                        struct buffer *text);
