#include "proxy/cli/rule_set.h"

#include <stdlib.h>

#include "proxy/base/clock.h"
#include "proxy/base/text.h"
#include "proxy/cli/doubts.h"
#include "proxy/cli/preset.h"
#include "proxy/cli/rule.h"
#include "proxy/cli/settings.h"
#include "proxy/preset/registry.h"
#include "proxy/sandbox/programs.h"

const struct cli_option rule_preset_option = {
    .name = "preset",
    .value = "NAME",
    .help = "Add this preset's rules",
};
const struct cli_option registry_option = {
    .name = "registry-of",
    .value = "TOOL",
    .help = "Allow fetching by " REGISTRY_TOOLS,
};

static bool make_room(struct rule_records *rules, size_t count, struct error *error)
{
    rules->items = calloc(count, sizeof *rules->items);
    return rules->items || error_set(error, "out of memory");
}

static bool append_rule(struct call *call, struct rule_records *rules,
                        const struct preset_rule *wanted)
{
    struct rule_record *rule = &rules->items[rules->count++];
    if (!rule_read(call, RULE_ALLOW, wanted->pattern, rule))
        return false;
    if (rule->tunnel)
        return call_misuse(call, "--tunnel needs a PATTERN");
    if (!call_has(call, &on_leak_option))
        rule->mask_leaks = wanted->mask_leaks;
    for (size_t i = 0; i < wanted->methods.count; i++) {
        if (!setting_keep_text(&rule->methods, wanted->methods.items[i], &call->error))
            return false;
    }
    return true;
}

/* They are for whom the preset's first rule is. No other option of `allow` applies to them. */
static bool append_safeguards(const struct preset_run *run, struct rule_records *rules,
                              struct capture_records *captures, struct error *error)
{
    const char *agent = rules->items[0].agent;
    for (size_t i = 0; i < run->deny.count; i++) {
        struct rule_record *rule = &rules->items[rules->count++];
        if (!rule_record_init(rule, RULE_DENY, run->deny.items[i], clock_wall_ms(), error) ||
            !record_set_text(&rule->agent, agent, error))
            return false;
    }
    captures->items = calloc(run->capture_count + 1, sizeof *captures->items);
    if (!captures->items)
        return error_set(error, "out of memory");
    for (size_t i = 0; i < run->capture_count; i++) {
        if (!preset_make_login(&run->captures[i], agent, &captures->items[captures->count++],
                               error))
            return false;
    }
    return true;
}

static bool store_and_announce(struct call *call, struct rule_records *rules,
                               struct capture_records *captures)
{
    if (!rule_store(call, rules, captures))
        return false;
    for (size_t i = 0; i < rules->count; i++) {
        const struct rule_record *rule = &rules->items[i];
        if (rule->action == RULE_DENY)
            text_notice("denied %s", rule->pattern);
        else
            preset_announce_rule(
                &(struct preset_rule){rule->pattern, rule->methods, rule->mask_leaks});
    }
    for (size_t i = 0; i < captures->count; i++)
        text_notice("the capture %s keeps the tokens of %s", captures->items[i].record.name,
                    captures->items[i].pattern);
    if (captures->count)
        text_notice("an agent that is logged in already still holds that real login: log it out "
                    "and in again");
    return true;
}

static bool allow_preset(struct call *call, const char *name)
{
    SCOPED(preset_list_release) struct preset_list preset_list = {0};
    const struct preset *preset =
        preset_load_list(call, &preset_list) ? preset_require(call, &preset_list, name) : NULL;
    if (!preset || !doubts_check_preset(preset, &call->error))
        return false;
    if (!preset->rule_count)
        return call_misuse(
            call, "that preset is for secrets: 'coatcheck secret add NAME --preset %s'", name);
    SCOPED(rule_records_release) struct rule_records rules = {0};
    if (!make_room(&rules, preset->rule_count + preset->run.deny.count, &call->error))
        return false;
    for (size_t i = 0; i < preset->rule_count; i++) {
        if (!append_rule(call, &rules, &preset->rules[i]))
            return false;
    }
    SCOPED(capture_records_release) struct capture_records captures = {0};
    return append_safeguards(&preset->run, &rules, &captures, &call->error) &&
           store_and_announce(call, &rules, &captures);
}

/* Every one of these tools fetches with GET, and publishes with PUT or POST. */
static bool allow_registries(struct call *call, const char *name)
{
    const struct registry_tool *tool = registry_tool(name);
    if (!tool)
        return call_misuse(call, "--registry-of takes " REGISTRY_TOOLS);
    SCOPED(text_list_clear) struct text_list origins = {0};
    SCOPED(text_list_clear) struct text_list methods = {0};
    if (!programs_drop_writable(&call->error) || !registry_find(tool, &origins, &call->error) ||
        !setting_keep_text(&methods, "GET", &call->error))
        return false;
    SCOPED(rule_records_release) struct rule_records rules = {0};
    if (!make_room(&rules, origins.count, &call->error))
        return false;
    for (size_t i = 0; i < origins.count; i++) {
        if (!append_rule(call, &rules, &(struct preset_rule){origins.items[i], methods, false}))
            return false;
    }
    return store_and_announce(call, &rules, &(struct capture_records){0});
}

bool rule_set_is_meant(const struct call *call)
{
    return !call->operand_count || call_has(call, &rule_preset_option) ||
           call_has(call, &registry_option);
}

bool rule_set_allow(struct call *call)
{
    const char *preset = call_value(call, &rule_preset_option);
    const char *tool = call_value(call, &registry_option);
    if (!preset && !tool)
        return call_misuse(call, "missing PATTERN, --preset or --registry-of");
    if (call->operand_count || (preset && tool))
        return call_misuse(call, "give only one of PATTERN, --preset and --registry-of");
    if (call_has(call, &method_setting.replace))
        return call_misuse(call, "--preset and --registry-of choose the methods: drop --method");
    return preset ? allow_preset(call, preset) : allow_registries(call, tool);
}
