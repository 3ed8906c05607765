/*
 * What the commands for secrets, agents, rules and captures share.
 *
 * A command's list of options is the table that drives `add` and `edit`: an option that names a
 * field is read according to that field's type in the record's own table. A flag takes a switch, or
 * one of the two words of "OFF|ON". A time takes a duration from now.
 */
#pragma once

#include "proxy/admin/typed.h"
#include "proxy/cli/command.h"

/* The options of a field that is a list, such as --host, --add-host and --remove-host. */
struct list_setting {
    /*
     * Only the first names the field. Its `clear_word` is for a list that means more when it is
     * empty, as `--from any` does. Such a list cannot be emptied by removing its items.
     */
    struct cli_option replace, add, remove;
    /* Adds to `items` what one value names. NULL if that is the value itself. */
    bool (*split)(struct text_list *items, const char *text, struct error *error);
    /* Refuses a likely slip in a value that is to be added. What is stored can still be removed. */
    bool (*check_new)(const char *text, struct error *error);
};

extern const struct list_setting method_setting, require_json_setting, action_setting,
    source_setting;
extern const struct cli_option ttl_option, private_option, on_leak_option, rate_option,
    tokens_option, record_option, strict_option, agent_option;

/* Sets the fields whose options the call has, and blames the call for a bad value. */
MUST_CHECK bool settings_apply(struct call *call, const struct record_type *type,
                               struct record *record);
/* The same for a list whose options name no field, since it has to be applied in its turn. */
MUST_CHECK bool setting_apply_list(struct call *call, const struct list_setting *setting,
                                   const struct record_field *field, struct record *record);

/* Says on stderr what is risky about a secret's destination. */
void setting_warn_of_host(const char *text);

/* The first operand must be a record's name. Check it before any message repeats it. */
MUST_CHECK bool setting_check_name(struct call *call, const struct record_type *type);
/* An `edit` needs at least one option of its own. */
MUST_CHECK bool setting_require_any(struct call *call);

/* Runs `pause` or `resume` on the record that the first operand names. */
MUST_CHECK bool setting_pause(struct call *call);
