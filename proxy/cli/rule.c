/* `allow`, `deny`, `ask`, `rule list` and `rule rm`. */

#include "proxy/base/clock.h"
#include "proxy/base/text.h"
#include "proxy/cli/commands.h"
#include "proxy/cli/log_filter.h"
#include "proxy/cli/preset.h"
#include "proxy/cli/property.h"
#include "proxy/cli/settings.h"
#include "proxy/cli/user_settings.h"
#include "proxy/policy/model/pattern.h"
#include "proxy/preset/registry.h"
#include <stdlib.h>

static const struct cli_option listed_agent_option = {
    "agent", "NAME", .help = "Only those that apply to this agent: its own, and those for all"};
static const struct cli_option tunnel_option = {
    "tunnel", .help = "Relay CONNECT to this exact HOST:PORT without looking inside", "tunnel"};
static const struct cli_option preset_option = {"preset", "NAME",
                                                .help = "Add this preset's rules"};

/* NULL, with the call's error set, for a failure. */
static struct rule_record *begin_rule(struct call *call, struct rule_records *rules,
                                      enum rule_action action, const char *pattern)
{
    struct rule_record *rule = (void *)record_array_grow(&rule_record_type, &rules->all);
    if (!rule)
        error_no_memory(&call->error);
    return rule && rule_record_init(rule, action, pattern, clock_wall_ms(), &call->error) ? rule
                                                                                          : NULL;
}

static bool apply_settings(struct call *call, struct rule_record *rule)
{
    struct pattern pattern;
    return settings_apply(call, &rule_record_type, &rule->record) &&
           (rule_record_read_pattern(rule, &pattern, &call->error) || call_blame(call, NULL));
}

/* Stores them in one change, gives each the id that it has there, and prints those of the rules. */
static bool store_rules(struct call *call, struct rule_records *rules,
                        struct capture_records *captures)
{
    size_t count = rules->count + captures->count;
    struct admin_op *ops = calloc(count + 1, sizeof *ops);
    if (!ops)
        return error_no_memory(&call->error);
    for (size_t i = 0; i < rules->count; i++)
        ops[i] = (struct admin_op){ADMIN_ADD, &rule_record_type, .record = &rules->items[i].record};
    for (size_t i = 0; i < captures->count; i++)
        ops[rules->count + i] = (struct admin_op){ADMIN_ADD_SAFEGUARD, &capture_record_type,
                                                  .record = &captures->items[i].record};
    SCOPED(home_close) struct home *home = call_open_home(call);
    SCOPED(admin_result_release) struct admin_result result = {0};
    bool is_done = call_apply(call, home, ops, count, &result);
    free(ops);
    if (is_done && !result.has_changed)
        text_notice("%s there already", rules->count == 1 ? "that rule is" : "those rules are");
    for (size_t i = 0; is_done && i < count; i++)
        is_done = i < rules->count ? output_line(result.names.items[i], &call->error)
                                   : record_set_text(&captures->items[i - rules->count].record.name,
                                                     result.names.items[i], &call->error);
    return is_done;
}

static bool append_rule(struct call *call, struct rule_records *rules,
                        const struct preset_rule *wanted)
{
    if (call_switch(call, &tunnel_option, false))
        return call_misuse(call, "--tunnel needs a PATTERN");
    struct rule_record *rule = begin_rule(call, rules, RULE_ALLOW, wanted->pattern);
    if (!rule)
        return false;
    rule->mask_leaks = wanted->mask_leaks;
    return (text_list_add_all(&rule->methods, &wanted->methods) || error_no_memory(&call->error)) &&
           apply_settings(call, rule);
}

/* They are for the same agents as the preset's rules. No other option of `allow` applies to them.
 */
static bool append_safeguards(struct call *call, const struct preset_run *run,
                              struct rule_records *rules, struct capture_records *captures)
{
    const char *agent = call_value(call, &agent_option);
    for (size_t i = 0; i < run->deny.count; i++) {
        struct rule_record *rule = begin_rule(call, rules, RULE_DENY, run->deny.items[i]);
        if (!rule || !record_set_text(&rule->agent, agent, &call->error))
            return false;
    }
    for (size_t i = 0; i < run->capture_count; i++) {
        struct capture_record *capture =
            (void *)record_array_grow(&capture_record_type, &captures->all);
        if (!capture)
            return error_no_memory(&call->error);
        if (!preset_make_login(&run->captures[i], agent, capture, &call->error))
            return false;
    }
    return true;
}

static bool store_and_announce(struct call *call, struct rule_records *rules,
                               struct capture_records *captures)
{
    if (!store_rules(call, rules, captures))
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
    if (!preset || !preset_check_patterns(preset, &call->error))
        return false;
    if (!preset->rule_count)
        return call_misuse(
            call, "that preset is for secrets: 'coatcheck secret add NAME --preset %s'", name);
    SCOPED(rule_records_release) struct rule_records rules = {0};
    for (size_t i = 0; i < preset->rule_count; i++) {
        if (!append_rule(call, &rules, &preset->rules[i]))
            return false;
    }
    SCOPED(capture_records_release) struct capture_records captures = {0};
    return append_safeguards(call, &preset->run, &rules, &captures) &&
           store_and_announce(call, &rules, &captures);
}

/* Every one of these tools fetches with GET, and publishes with PUT or POST. */
static bool allow_registries(struct call *call, const char *name)
{
    if (!registry_tool(name))
        return call_misuse(call, "--registry-of takes " REGISTRY_TOOLS);
    SCOPED(buffer_release) struct buffer origins = {0};
    SCOPED(text_list_clear) struct text_list methods = {0};
    if (!input_get(call, &registries_input, &origins) ||
        !(text_list_append(&methods, "GET") || error_no_memory(&call->error)))
        return false;
    SCOPED(rule_records_release) struct rule_records rules = {0};
    for (struct slice rest = {buffer_string(&origins), buffer_length(&origins)}; rest.length;) {
        char *origin = (char *)slice_cut(&rest, '\0').data;
        if (!append_rule(call, &rules, &(struct preset_rule){origin, methods, false}))
            return false;
    }
    return store_and_announce(call, &rules, &(struct capture_records){0});
}

static bool add_rule(struct call *call, enum rule_action action)
{
    if (!call_switch(call, &tunnel_option, false) &&
        !pattern_check_typed(call->operands[0], action == RULE_ALLOW ? PATTERN_ALLOW : PATTERN_DENY,
                             &call->error))
        return call_blame(call, NULL);
    SCOPED(rule_records_release) struct rule_records rules = {0};
    struct rule_record *rule = begin_rule(call, &rules, action, call->operands[0]);
    struct pattern pattern;
    if (!rule || !apply_settings(call, rule) ||
        !store_rules(call, &rules, &(struct capture_records){0}) ||
        !rule_record_pattern(rule, &pattern, &call->error))
        return false;
    if (action != RULE_ALLOW && pattern.hosts == PATTERN_SUBDOMAINS)
        text_notice("this covers the subdomains; %s itself needs a rule of its own",
                    pattern.host.name);
    return true;
}

static bool run_allow(struct call *call)
{
    const char *preset = call_value(call, &preset_option);
    const char *tool = call_value(call, &registry_option);
    if (!last_run_set_agent(call, &agent_option))
        return false;
    if (!preset && !tool)
        return call->operand_count
                   ? add_rule(call, RULE_ALLOW)
                   : call_misuse(call, "missing PATTERN, --preset or --registry-of");
    if (call->operand_count || (preset && tool))
        return call_misuse(call, "give only one of PATTERN, --preset and --registry-of");
    if (call_has(call, &method_setting.replace))
        return call_misuse(call, "--preset and --registry-of choose the methods: drop --method");
    return preset ? allow_preset(call, preset) : allow_registries(call, tool);
}

const struct command allow_command = {
    .name = "allow",
    .operands = "[PATTERN]",
    .summary = "Let agents reach a destination, and print the rule's id",
    .details = "A PATTERN is [SCHEME://]HOST[:PORT][/PATH]. HOST may be *.example.com or *. In\n"
               "PATH, * stays within a segment and ** crosses them. With no scheme and no port,\n"
               "it covers HTTPS on 443 and HTTP on 80. A path opens nothing below it, so a base\n"
               "URL needs /** at its end, or exact: in front if that one path is meant.\n"
               "--action limits each family of actions that it names, and no other.",
    .example = "coatcheck allow 'docs.example.com/guide/**' --method GET",
    .options = OPTIONS(&preset_option, &registry_option, &agent_option, &last_run_option,
                       &method_setting.replace, &private_option, &on_leak_option, &tunnel_option,
                       &require_json_setting.replace, &action_setting.replace),
    .run = run_allow,
    .remote = {PLACE_SERVER, .needs = PERMIT_ADMIN, .inputs = INPUTS(&registries_input)},
};

static bool run_deny(struct call *call)
{
    return last_run_set_agent(call, &agent_option) && add_rule(call, RULE_DENY);
}

const struct command deny_command = {
    .name = "deny",
    .operands = "PATTERN",
    .summary = "Keep agents from a destination, and print the rule's id",
    .details = "It beats every allow and every granted secret. It covers plain HTTP too, every\n"
               "port unless it names one, all that lies below its path, and the other spellings\n"
               "of that path, such as /Admin/ and /admin.json for /admin. With --action it\n"
               "covers only the requests that have such an action.",
    .example = "coatcheck deny 'api.example.com/admin/**' --agent builder",
    .options =
        OPTIONS(&agent_option, &last_run_option, &method_setting.replace, &action_setting.replace),
    .run = run_deny,
    .remote = {PLACE_SERVER, .needs = PERMIT_ADMIN},
};

static bool run_ask(struct call *call)
{
    return last_run_set_agent(call, &agent_option) && add_rule(call, RULE_ASK);
}

const struct command ask_command = {
    .name = "ask",
    .operands = "PATTERN",
    .summary = "Hold requests for a person to decide, and print the rule's id",
    .details = "It matches as broadly as deny, which beats it, and it beats every allow and\n"
               "every granted secret. 'coatcheck approval list' shows what is waiting. With\n"
               "--action it holds only requests with such an action, and opens nothing.",
    .example = "coatcheck ask 'api.example.com/v1/payments/**' --method POST",
    .options =
        OPTIONS(&agent_option, &last_run_option, &method_setting.replace, &action_setting.replace),
    .run = run_ask,
    .remote = {PLACE_SERVER, .needs = PERMIT_ADMIN},
};

static bool hide_others(struct call *call, const struct home *home, const struct record *rule,
                        struct properties *properties)
{
    (void)home;
    const char *agent = record_agent(&rule_record_type, rule);
    if (agent && !text_equal(agent, call_value(call, &listed_agent_option)))
        *properties = (struct properties){0};
    return true;
}

static bool run_list(struct call *call)
{
    static const char *const columns[] = {"id",           "action",  "pattern", "agent",
                                          "methods",      "private", "on_leak", "tunnel",
                                          "require_json", "actions", NULL};
    if (!last_run_set_agent(call, &listed_agent_option))
        return false;
    const char *name = call_value(call, &listed_agent_option);
    SCOPED(home_close) struct home *home = call_open_home(call);
    struct store_txn *txn = call_begin_reading(call, home);
    bool is_known = txn && (!name || record_require(&agent_record_type, txn, name, &call->error));
    store_abort(&txn);
    return is_known &&
           listing_print_records(call, home, &rule_record_type, columns, name ? hide_others : NULL);
}

const struct command rule_list_command = {
    .name = "rule list",
    .summary = "List the rules, oldest first",
    .example = "coatcheck rule list",
    .options = OPTIONS(&listed_agent_option, &last_run_option, &json_option),
    .run = run_list,
    .remote = {PLACE_SERVER, .needs = PERMIT_READ},
};

static bool run_rm(struct call *call)
{
    /* `check` and the log write an id as "rule:ID". */
    const char *id = call->operands[0];
    if (slice_starts_with(slice_of(id), SLICE("rule:")))
        id += SLICE("rule:").length;
    return call_apply_one(call, (struct admin_op){ADMIN_REMOVE, &rule_record_type, .name = id},
                          NULL);
}

const struct command rule_rm_command = {
    .name = "rule rm",
    .operands = "ID",
    .summary = "Remove a rule",
    .example = "coatcheck rule rm 3f9a1c2e07",
    .run = run_rm,
    .remote = {PLACE_SERVER, .needs = PERMIT_ADMIN},
};
