#include "proxy/cli/settings.h"

#include <string.h>

#include "proxy/base/clock.h"
#include "proxy/base/text.h"
#include "proxy/policy/model/action.h"
#include "proxy/policy/model/cidr.h"
#include "proxy/policy/model/methods.h"
#include "proxy/policy/model/rate.h"
#include "proxy/policy/model/requirement.h"
#include "tokenizer/base/duration.h"

static bool check_rate(const char *text, struct error *error)
{
    return rate_parse(text, &(struct rate){0}, error);
}

static bool check_token_budget(const char *text, struct error *error)
{
    return token_budget_parse(text, &(struct rate){0}, error);
}

static bool check_source(const char *text, struct error *error)
{
    struct cidr cidr;
    return cidr_parse(slice_of(text), &cidr, error);
}

const struct list_setting source_setting = {
    .replace = {"from", "CIDR", true, .help = "Accept it only from these addresses; or any", "from",
                "any", check_source},
    .add = {"add-from", "CIDR", true, .help = "Add to the addresses"},
    .remove = {"remove-from", "CIDR", true, .help = "Remove from the addresses"},
};
const struct list_setting method_setting = {
    {"method", "LIST", true, .help = "Only these methods, as in GET,POST; or any", "methods",
     "any"},
    {"add-method", "LIST", true, .help = "Add to the methods"},
    {"remove-method", "LIST", true, .help = "Remove from the methods"},
    .split = methods_parse,
};
const struct list_setting require_json_setting = {
    {"require-json", "/POINTER=GLOB", true, .help = "What the body must hold; or none",
     "require_json", "none", requirement_check},
    {"add-require-json", "/POINTER=GLOB", true, .help = "Add to what it must hold"},
    {"remove-require-json", "/POINTER=GLOB", true, .help = "Remove from that"},
    .check_new = typed_check_requirement,
};
const struct list_setting action_setting = {
    {"action", "KIND:GLOB", true, .help = "Only these actions, as in 'push:agent/*'; or none",
     "actions", "none"},
    {"add-action", "KIND:GLOB", true, .help = "Add to the actions"},
    {"remove-action", "KIND:GLOB", true, .help = "Remove from the actions"},
    .check_new = action_glob_check,
};
const struct cli_option ttl_option = {
    "ttl", "DURATION", .help = "Expire after 90s, 15m, 12h, 30d; or never", "expires", "never"};
const struct cli_option private_option = {
    "private", .help = "Let it reach loopback and private addresses", "private"};
const struct cli_option on_leak_option = {
    "on-leak", "refuse|mask", .help = "What to do with a real secret in a request's body",
    "mask_leaks"};
const struct cli_option rate_option = {
    "rate", "N/DURATION", .help = "At most N requests in any DURATION; or unlimited",
    "rate", "unlimited",  check_rate};
const struct cli_option tokens_option = {
    "tokens", "N/DURATION", .help = "At most N model tokens in any DURATION; or unlimited",
    "tokens", "unlimited",  check_token_budget};
const struct cli_option record_option = {
    "record", "none|steps", .help = "With steps, log the arguments of the model's tool calls",
    "record_steps"};
const struct cli_option strict_option = {
    "strict", .help = "Also refuse unregistered tokens and private keys", "strict"};
const struct cli_option agent_option = {
    "agent", "NAME", .help = "For this agent alone; by default for all", "agent"};

static bool is_clear_word(const struct list_setting *setting, const char *text)
{
    const char *word = setting->replace.clear_word;
    return word && slice_equal_nocase(slice_of(text), slice_of(word));
}

static bool parse_items(struct call *call, const struct list_setting *setting,
                        const struct cli_option *option, struct text_list *items)
{
    const char *text = NULL;
    for (size_t i = 0; (text = call_value_at(call, option, i)); i++) {
        if (is_clear_word(setting, text))
            return call_misuse(call, "'%s' can only stand alone, as --%s %s", text,
                               setting->replace.name, setting->replace.clear_word);
        if ((setting->replace.check && !setting->replace.check(text, &call->error)) ||
            (setting->split && !setting->split(items, text, &call->error)) ||
            (option != &setting->remove && setting->check_new &&
             !setting->check_new(text, &call->error)))
            return call_blame(call, option);
        if (!setting->split && !text_list_add(items, text))
            return error_no_memory(&call->error);
    }
    return true;
}

static bool add_items(struct call *call, const struct list_setting *setting,
                      const struct cli_option *option, const struct record_field *field,
                      struct text_list *list)
{
    SCOPED(text_list_clear) struct text_list items = {0};
    if (!parse_items(call, setting, option, &items))
        return false;
    for (size_t i = 0; i < items.count; i++) {
        if (!record_find_item(field, list, items.items[i]) &&
            !text_list_append(list, items.items[i]))
            return error_no_memory(&call->error);
    }
    return true;
}

/* An item that is not there is an error: a mistyped revocation must not pass for a done one. */
static bool remove_items(struct call *call, const struct list_setting *setting,
                         const struct record_field *field, struct text_list *list)
{
    SCOPED(text_list_clear) struct text_list items = {0};
    if (!parse_items(call, setting, &setting->remove, &items))
        return false;
    for (size_t i = 0; i < items.count; i++) {
        const char *found = record_find_item(field, list, items.items[i]);
        if (!found)
            return error_set(&call->error, "--%s: %s is not in the list", setting->remove.name,
                             items.items[i]);
        text_list_remove(list, found);
    }
    if (items.count && !list->count && setting->replace.clear_word)
        return error_set(&call->error,
                         "--%s would empty the list, which then means '%s'; if you want that, "
                         "say --%s %s",
                         setting->remove.name, setting->replace.clear_word, setting->replace.name,
                         setting->replace.clear_word);
    return true;
}

/* A family with no glob has no limit, whatever else is in the list. */
static bool check_families_stay(struct call *call, const struct text_list *globs)
{
    const char *removed = NULL;
    for (size_t i = 0; (removed = call_value_at(call, &action_setting.remove, i)); i++) {
        if (!(action_glob_family(removed) & action_globs_families(globs)))
            return error_set(&call->error,
                             "--remove-action: %s is the last of its family, which would then "
                             "have no limit; if you want that, give the rest with --action",
                             removed);
    }
    return true;
}

bool setting_apply_list(struct call *call, const struct list_setting *setting,
                        const struct record_field *field, struct record *record)
{
    struct text_list *list = record_field_at(record, field);
    if (call_has(call, &setting->replace))
        text_list_clear(list);
    else if (setting == &method_setting && !list->count && call_has(call, &setting->add))
        return call_misuse(call, "--add-method: every method is allowed already; --method narrows "
                                 "that to a list");
    bool is_cleared = call_count(call, &setting->replace) == 1 &&
                      is_clear_word(setting, call_value(call, &setting->replace));
    return (is_cleared || add_items(call, setting, &setting->replace, field, list)) &&
           add_items(call, setting, &setting->add, field, list) &&
           remove_items(call, setting, field, list) &&
           (setting != &action_setting || check_families_stay(call, list));
}

static bool apply_flag(struct call *call, const struct cli_option *option, bool *flag)
{
    struct slice given = slice_of(call_value(call, option));
    struct slice on = slice_of(option->value);
    struct slice off = slice_cut(&on, '|');
    *flag = option->value ? slice_equal(given, on) : call_switch(call, option, false);
    return !option->value || *flag || slice_equal(given, off) ||
           call_misuse(call, "--%s must be %.*s or %.*s", option->name, SLICE_ARGS(off),
                       SLICE_ARGS(on));
}

static bool apply_value(struct call *call, const struct cli_option *option,
                        const struct record_field *field, struct record *record)
{
    void *place = record_field_at(record, field);
    if (field->type == FIELD_FLAG)
        return apply_flag(call, option, place);
    const char *text = call_value(call, option);
    const char *word = option->clear_word;
    if (word &&
        (text_equal(text, word) || (text_equal(word, "unlimited") && text_equal(text, "none"))))
        return record_set_field(record, field, NULL);
    if (option->check && !option->check(text, &call->error))
        return call_blame(call, option);
    if (field->type == FIELD_NUMBER) {
        uint64_t number = 0;
        if (!slice_to_number(slice_of(text), USES_MAX, &number) || !number)
            return call_misuse(call, "--%s takes a number from 1 to %d, or %s", option->name,
                               USES_MAX, word);
        *(int64_t *)place = (int64_t)number;
    } else if (field->type == FIELD_TIME || field->type == FIELD_SPAN) {
        if (!duration_parse(slice_of(text), place, &call->error))
            return call_blame(call, option);
        *(int64_t *)place += field->type == FIELD_TIME ? clock_wall_ms() : 0;
    } else {
        return record_set_text(place, text, &call->error);
    }
    return true;
}

bool settings_apply(struct call *call, const struct record_type *type, struct record *record)
{
    for (const struct cli_option *const *option = call->command->options; *option; option++) {
        const struct record_field *field = record_find_field(type, slice_of((*option)->field));
        if (field && field->type == FIELD_LIST
                ? !setting_apply_list(call, (const struct list_setting *)*option, field, record)
                : field && call_has(call, *option) && !apply_value(call, *option, field, record))
            return false;
    }
    return true;
}

void setting_warn_of_host(const char *text)
{
    SCOPED(text_list_clear) struct text_list warnings = {0};
    (void)!typed_warn_of_host(text, &warnings);
    for (size_t i = 0; i < warnings.count; i++)
        text_notice("warning: %s", warnings.items[i]);
}

bool setting_check_name(struct call *call, const struct record_type *type)
{
    return record_check_name(type->noun, call->operands[0], &call->error) || call_blame(call, NULL);
}

bool setting_require_any(struct call *call)
{
    for (const struct cli_option *const *option = call->command->options; *option; option++) {
        if (call_has(call, *option))
            return true;
    }
    return call_misuse(call, "nothing to change: give at least one option");
}

bool setting_pause(struct call *call)
{
    const struct record_type *type = call->command->type;
    enum admin_verb verb = call->command->verb;
    const char *name = call->operands[0];
    SCOPED(admin_result_release) struct admin_result result = {0};
    if (!setting_check_name(call, type) ||
        !call_apply_one(call, (struct admin_op){verb, type, .name = name}, &result))
        return false;
    if (!result.has_changed)
        text_notice("%s is %s", name, verb == ADMIN_PAUSE ? "paused already" : "not paused");
    return true;
}
