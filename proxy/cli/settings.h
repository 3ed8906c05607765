/* The kinds of option with which `add` and `edit` set the fields of a record. */
#pragma once

#include "proxy/cli/command.h"
#include "tokenizer/base/text_list.h"

/* A list with its three options, such as --host, --add-host and --remove-host. */
struct list_setting {
    struct cli_option replace, add, remove;
    /* Checks one value of an option, and adds to `items` what it names. */
    bool (*parse)(struct text_list *items, const char *text, struct error *error);
    /* Refuses a likely slip in a value that is to be added. What is stored can still be removed. */
    bool (*check_new)(struct call *call, const char *text);
    /* Whether two items mean the same. NULL if they must be spelled the same. */
    bool (*same)(const char *a, const char *b);
    /*
     * Where an empty list means more than a full one: the word that asks for that, as in
     * `--from any`. Such a list cannot be emptied by removing its items.
     */
    const char *open_word;
};

extern const struct list_setting method_setting;
extern const struct cli_option ttl_option, private_option, on_leak_option;

/* Each leaves its field alone if the call lacks the option, and blames the call for a bad value. */
MUST_CHECK bool setting_apply_list(struct call *call, const struct list_setting *setting,
                                   struct text_list *list);
MUST_CHECK bool setting_apply_ttl(struct call *call, int64_t now_ms, int64_t *expires_ms);
MUST_CHECK bool setting_apply_on_leak(struct call *call, bool *mask_leaks);

/* Whether `after` covers nothing that `before` did not. */
bool setting_list_narrows(const struct list_setting *setting, const struct text_list *before,
                          const struct text_list *after);
bool setting_ttl_narrows(int64_t before_ms, int64_t after_ms);

/* For a `check_new`: of where a secret may go, and of its place in a request. */
MUST_CHECK bool setting_check_host(struct call *call, const char *text);
MUST_CHECK bool setting_check_slot(struct call *call, const char *text);

/* For a `parse` whose item is its text. */
MUST_CHECK bool setting_keep_text(struct text_list *items, const char *text, struct error *error);

/* The first operand must be a record's name. Check it before any message repeats it. */
MUST_CHECK bool setting_check_name(struct call *call, const char *noun);
/* An `edit` needs at least one option of its own. */
MUST_CHECK bool setting_require_any(struct call *call);

const char *setting_on_leak_name(bool mask_leaks);
