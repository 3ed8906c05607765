#include "proxy/cli/settings.h"

#include <string.h>

#include "proxy/base/duration.h"
#include "proxy/policy/model/methods.h"
#include "proxy/policy/model/path.h"
#include "proxy/policy/model/pattern_typed.h"
#include "proxy/policy/model/record.h"
#include "tokenizer/swap/slot.h"

const struct list_setting method_setting = {
    .replace = {"method", "LIST", true, .help = "Only these methods, as in GET,POST; or any"},
    .add = {"add-method", "LIST", true, .help = "Add to the methods"},
    .remove = {"remove-method", "LIST", true, .help = "Remove from the methods"},
    .parse = methods_parse,
    .open_word = "any",
};

const struct cli_option ttl_option = {
    .name = "ttl",
    .value = "DURATION",
    .help = "Expire after 90s, 15m, 12h, 30d; or never",
};
const struct cli_option private_option = {
    .name = "private",
    .help = "Let it reach loopback and private addresses",
};
const struct cli_option on_leak_option = {
    .name = "on-leak",
    .value = "refuse|mask",
    .help = "What to do with a real secret in a request's body",
};

/* NULL if the list has nothing that means the same. */
static const char *find_item(const struct list_setting *setting, const struct text_list *list,
                             const char *item)
{
    for (size_t i = 0; i < list->count; i++) {
        if (setting->same ? setting->same(list->items[i], item) : strcmp(list->items[i], item) == 0)
            return list->items[i];
    }
    return NULL;
}

static bool is_open_word(const struct list_setting *setting, const char *text)
{
    return setting->open_word && slice_equal_nocase(slice_of(text), slice_of(setting->open_word));
}

static bool parse_items(struct call *call, const struct list_setting *setting,
                        const struct cli_option *option, struct text_list *items)
{
    const char *text = NULL;
    for (size_t i = 0; (text = call_value_at(call, option, i)); i++) {
        if (is_open_word(setting, text))
            return call_misuse(call, "'%s' can only stand alone, as --%s %s", text,
                               setting->replace.name, setting->open_word);
        if (!setting->parse(items, text, &call->error) ||
            (option != &setting->remove && setting->check_new && !setting->check_new(call, text)))
            return call_blame(call, option);
    }
    return true;
}

static bool add_items(struct call *call, const struct list_setting *setting,
                      const struct cli_option *option, struct text_list *list)
{
    SCOPED(text_list_clear) struct text_list items = {0};
    if (!parse_items(call, setting, option, &items))
        return false;
    for (size_t i = 0; i < items.count; i++) {
        if (!find_item(setting, list, items.items[i]) && !text_list_append(list, items.items[i]))
            return error_set(&call->error, "out of memory");
    }
    return true;
}

/* An item that is not there is an error: a mistyped revocation must not pass for a done one. */
static bool remove_items(struct call *call, const struct list_setting *setting,
                         struct text_list *list)
{
    SCOPED(text_list_clear) struct text_list items = {0};
    if (!parse_items(call, setting, &setting->remove, &items))
        return false;
    for (size_t i = 0; i < items.count; i++) {
        const char *found = find_item(setting, list, items.items[i]);
        if (!found)
            return error_set(&call->error, "--%s: %s is not in the list", setting->remove.name,
                             items.items[i]);
        text_list_remove(list, found);
    }
    if (items.count && !list->count && setting->open_word)
        return error_set(&call->error,
                         "--%s would empty the list, which then means '%s'; if you want that, "
                         "say --%s %s",
                         setting->remove.name, setting->open_word, setting->replace.name,
                         setting->open_word);
    return true;
}

bool setting_apply_list(struct call *call, const struct list_setting *setting,
                        struct text_list *list)
{
    if (call_has(call, &setting->replace))
        text_list_clear(list);
    if (setting == &method_setting && !list->count && call_has(call, &setting->add) &&
        !call_has(call, &setting->replace))
        return call_misuse(call, "--add-method: every method is allowed already; --method narrows "
                                 "that to a list");
    bool opened = call_count(call, &setting->replace) == 1 &&
                  is_open_word(setting, call_value(call, &setting->replace));
    return (opened || add_items(call, setting, &setting->replace, list)) &&
           add_items(call, setting, &setting->add, list) && remove_items(call, setting, list);
}

bool setting_apply_ttl(struct call *call, int64_t now_ms, int64_t *expires_ms)
{
    const char *text = call_value(call, &ttl_option);
    if (!text)
        return true;
    int64_t ttl_ms = 0;
    if (strcmp(text, "never") != 0 && !duration_parse(slice_of(text), &ttl_ms, &call->error))
        return call_blame(call, &ttl_option);
    *expires_ms = ttl_ms ? now_ms + ttl_ms : 0;
    return true;
}

const char *setting_on_leak_name(bool mask_leaks)
{
    return mask_leaks ? "mask" : "refuse";
}

bool setting_apply_on_leak(struct call *call, bool *mask_leaks)
{
    const char *text = call_value(call, &on_leak_option);
    if (!text)
        return true;
    *mask_leaks = strcmp(text, setting_on_leak_name(true)) == 0;
    return strcmp(text, setting_on_leak_name(*mask_leaks)) == 0 ||
           call_misuse(call, "--on-leak must be refuse or mask");
}

bool setting_list_narrows(const struct list_setting *setting, const struct text_list *before,
                          const struct text_list *after)
{
    if (setting->open_word && (!before->count || !after->count))
        return !before->count;
    for (size_t i = 0; i < after->count; i++) {
        if (!find_item(setting, before, after->items[i]))
            return false;
    }
    return true;
}

bool setting_ttl_narrows(int64_t before_ms, int64_t after_ms)
{
    return !before_ms || (after_ms && after_ms <= before_ms);
}

bool setting_check_host(struct call *call, const char *text)
{
    return pattern_check_typed(text, PATTERN_SECRET, &call->error);
}

bool setting_check_slot(struct call *call, const char *text)
{
    struct slot slot;
    if (!slot_parse(slice_of(text), &slot, &call->error))
        return false;
    struct slice rest = slot.name;
    if (slot.kind == SLOT_QUERY || slot.kind == SLOT_FORM)
        return slice_cut_at_any(&rest, "?#, '\"{<").length == slot.name.length ||
               error_set(&call->error, "give one parameter's name alone, as in query:key");
    if (slot.kind != SLOT_PATH)
        return true;
    rest = slice_drop(rest, slice_find(rest, SLICE("{}")) + strlen("{}"));
    char space[GLOB_LENGTH_MAX];
    return slice_equal(path_fill_variables(rest, space), rest) ||
           error_set(&call->error, "write * for a variable in a path, as in path:/bot{}/*");
}

bool setting_keep_text(struct text_list *items, const char *text, struct error *error)
{
    return text_list_add(items, text) || error_set(error, "out of memory");
}

bool setting_check_name(struct call *call, const char *noun)
{
    return record_check_name(noun, call->operands[0], &call->error) || call_blame(call, NULL);
}

bool setting_require_any(struct call *call)
{
    for (const struct cli_option *const *option = call->command->options; *option; option++) {
        if (call_has(call, *option))
            return true;
    }
    return call_misuse(call, "nothing to change: give at least one option");
}
