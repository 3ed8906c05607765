/* `allow`, `deny`, `ask`, `rule list` and `rule rm`. */
#include "proxy/cli/rule.h"

#include "proxy/admin/change.h"
#include "proxy/base/clock.h"
#include "proxy/base/text.h"
#include "proxy/cli/commands.h"
#include "proxy/cli/last_run.h"
#include "proxy/cli/limits.h"
#include "proxy/cli/property.h"
#include "proxy/cli/rule_set.h"
#include "proxy/cli/settings.h"
#include "proxy/policy/model/agent_record.h"
#include "proxy/policy/model/pattern_typed.h"
#include "proxy/policy/model/rule_record.h"

static const struct cli_option agent_option = {
    .name = "agent",
    .value = "NAME",
    .help = "For this agent alone; by default for all",
};

static const struct cli_option listed_agent_option = {
    .name = "agent",
    .value = "NAME",
    .help = "Only those that apply to this agent: its own, and those for all",
};

static const struct cli_option tunnel_option = {
    .name = "tunnel",
    .help = "Relay CONNECT to this exact HOST:PORT without looking inside",
};

static struct properties describe(const struct rule_record *rule)
{
    const char *on_leak =
        rule->action == RULE_ALLOW ? setting_on_leak_name(rule->mask_leaks) : NULL;
    return (struct properties){{
        {"id", PROPERTY_TEXT, .text = rule->record.name, .incidental = true},
        {"action", PROPERTY_TEXT, .text = rule_action_name(rule->action)},
        {"pattern", PROPERTY_TEXT, .text = rule->pattern},
        {"agent", PROPERTY_TEXT, .text = rule->agent, .absent = "(all)"},
        {"methods", PROPERTY_LIST, .list = &rule->methods, .absent = "any"},
        {"private", PROPERTY_SWITCH, .on = rule->allow_private},
        {"on_leak", PROPERTY_TEXT, .text = on_leak},
        {"tunnel", PROPERTY_SWITCH, .on = rule->tunnel},
        {"require_json", PROPERTY_LIST, .list = &rule->require_json},
        {"created", PROPERTY_MOMENT, .wall_ms = rule->record.created_ms, .incidental = true},
    }};
}

static void summarise(struct change *change, const struct rule_record *rule)
{
    const struct properties properties = describe(rule);
    properties_append_summary(&change->detail, &properties);
}

static void warn_if_closed(const struct rule_record *tunnel, const struct rule_record *deny)
{
    if (rule_record_closes_tunnel(deny, tunnel))
        text_notice("warning: the tunnel to %s is refused wherever '%s %s' applies, since it "
                    "could not keep to that rule",
                    tunnel->pattern, rule_action_name(deny->action), deny->pattern);
}

struct addition {
    struct rule_records *wanted;
    struct capture_records *captures;
    struct buffer new_ids;
};

static void note_new(struct change *change, const struct record *record)
{
    struct addition *addition = change->context;
    buffer_printf(&addition->new_ids, "%s%s", change->needless ? "" : ",", record->name);
    buffer_append_text(&change->detail, change->needless ? "" : "; ");
    change->needless = false;
}

/* A rule that is there already lends its id, so that a script can be run again. */
static bool put_unless_there(struct call *call, struct store_txn *txn, struct change *change,
                             struct rule_record *rule)
{
    SCOPED(rule_records_release) struct rule_records rules = {0};
    if (!rule_records_load(txn, &rules, &call->error))
        return false;
    for (size_t i = 0; i < rules.count; i++) {
        if (rule_record_same(&rules.items[i], rule))
            return record_set_text(&rule->record.name, rules.items[i].record.name, &call->error);
    }
    for (size_t i = 0; i < rules.count; i++) {
        warn_if_closed(rule, &rules.items[i]);
        warn_if_closed(&rules.items[i], rule);
    }
    note_new(change, &rule->record);
    summarise(change, rule);
    change->only_narrows = change->only_narrows && rule->action == RULE_DENY;
    return rule_record_put(txn, rule, &call->error);
}

static bool has_all(const struct text_list *list, const struct text_list *wanted)
{
    for (size_t i = 0; i < wanted->count; i++) {
        if (!text_list_has(list, wanted->items[i]))
            return false;
    }
    return true;
}

/* The operator's own capture of the endpoint serves if it hides as much and reaches as far. */
static bool put_capture(struct call *call, struct store_txn *txn, struct change *change,
                        struct capture_record *capture)
{
    SCOPED(capture_records_release) struct capture_records all = {0};
    if (!capture_records_load(txn, &all, &call->error))
        return false;
    for (size_t i = 0; i < all.count; i++) {
        const struct capture_record *other = &all.items[i];
        if (!capture_record_rivals(other, capture))
            continue;
        if (has_all(&other->fields, &capture->fields) && has_all(&other->hosts, &capture->hosts))
            return record_set_text(&capture->record.name, other->record.name, &call->error);
        return error_set(&call->error,
                         "nothing was added: %s has a capture that lacks a field or a host of the "
                         "preset's; 'coatcheck capture rm %s' removes it, and its tokens",
                         capture->pattern, other->record.name);
    }
    note_new(change, &capture->record);
    const struct properties properties = {{
        {"capture", PROPERTY_TEXT, .text = capture->pattern},
        {"agent", PROPERTY_TEXT, .text = capture->agent, .absent = "(all)"},
        {"fields", PROPERTY_LIST, .list = &capture->fields},
        {"hosts", PROPERTY_LIST, .list = &capture->hosts},
        {"slots", PROPERTY_LIST, .list = &capture->slots, .absent = "default"},
    }};
    properties_append_summary(&change->detail, &properties);
    change->only_narrows = false;
    return capture_record_put(txn, capture, &call->error);
}

static bool apply_add(struct call *call, struct store_txn *txn, struct change *change)
{
    struct addition *addition = change->context;
    buffer_clear(&addition->new_ids);
    change->needless = change->only_narrows = true;
    for (size_t i = 0; i < addition->wanted->count; i++) {
        if (!put_unless_there(call, txn, change, &addition->wanted->items[i]))
            return false;
    }
    for (size_t i = 0; i < addition->captures->count; i++) {
        if (!put_capture(call, txn, change, &addition->captures->items[i]))
            return false;
    }
    change->name = buffer_string(&addition->new_ids);
    return !addition->new_ids.failed || error_set(&call->error, "out of memory");
}

bool rule_read(struct call *call, enum rule_action action, const char *text,
               struct rule_record *rule)
{
    struct pattern pattern;
    if (!pattern_parse(slice_of(text), action == RULE_ALLOW ? PATTERN_ALLOW : PATTERN_DENY,
                       &pattern, &call->error))
        return call_blame(call, NULL);
    if (!rule_record_init(rule, action, text, clock_wall_ms(), &call->error))
        return false;
    rule->tunnel = call_switch(call, &tunnel_option, false);
    rule->allow_private = call_switch(call, &private_option, false);
    if (rule->allow_private && pattern.hosts == PATTERN_ANY_HOST)
        return call_misuse(call, "--private cannot go with the host *: name the hosts");
    return record_set_text(&rule->agent, call_value(call, &agent_option), &call->error) &&
           setting_apply_list(call, &method_setting, &rule->methods) &&
           setting_apply_list(call, &require_json_setting, &rule->require_json) &&
           setting_apply_on_leak(call, &rule->mask_leaks);
}

bool rule_store(struct call *call, struct rule_records *rules, struct capture_records *captures)
{
    SCOPED(home_close) struct home *home = call_open_home(call);
    struct addition addition = {rules, captures, BUFFER_UP_TO(OUTPUT_MAX)};
    struct change change = {"add", "rule", "", .apply = apply_add, .context = &addition};
    bool made = home && change_make(call, home, &change);
    buffer_release(&addition.new_ids);
    if (made && change.needless)
        text_notice("%s there already", rules->count == 1 ? "that rule is" : "those rules are");
    for (size_t i = 0; made && i < rules->count; i++)
        made = output_line(rules->items[i].record.name, &call->error);
    return made;
}

static bool check_operand(struct call *call, enum rule_action action)
{
    return call_switch(call, &tunnel_option, false) ||
           pattern_check_typed(call->operands[0],
                               action == RULE_ALLOW ? PATTERN_ALLOW : PATTERN_DENY, &call->error) ||
           call_blame(call, NULL);
}

static bool add_rule(struct call *call, enum rule_action action)
{
    SCOPED(rule_record_release) struct rule_record rule = {0};
    struct pattern pattern;
    if (!check_operand(call, action) || !rule_read(call, action, call->operands[0], &rule) ||
        !rule_store(call, &(struct rule_records){.all = {&rule, 1}},
                    &(struct capture_records){0}) ||
        !rule_record_pattern(&rule, &pattern, &call->error))
        return false;
    if (action != RULE_ALLOW && pattern.hosts == PATTERN_SUBDOMAINS)
        text_notice("this covers the subdomains; %s itself needs a rule of its own",
                    pattern.host.name);
    return true;
}

static bool run_allow(struct call *call)
{
    return last_run_set_agent(call, &agent_option) &&
           (rule_set_is_meant(call) ? rule_set_allow(call) : add_rule(call, RULE_ALLOW));
}

const struct command allow_command = {
    .name = "allow",
    .operands = "[PATTERN]",
    .summary = "Let agents reach a destination, and print the rule's id",
    .details = "A PATTERN is [SCHEME://]HOST[:PORT][/PATH]. HOST may be *.example.com or *. In\n"
               "PATH, * stays within a segment and ** crosses them. With no scheme and no port,\n"
               "it covers HTTPS on 443 and HTTP on 80. A path opens nothing below it, so a base\n"
               "URL needs /** at its end, or exact: in front if that one path is meant.",
    .example = "coatcheck allow 'docs.example.com/guide/**' --method GET",
    .options = OPTIONS(&rule_preset_option, &registry_option, &agent_option, &last_run_option,
                       &method_setting.replace, &private_option, &on_leak_option, &tunnel_option,
                       &require_json_setting.replace),
    .run = run_allow,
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
               "of that path, such as /Admin/ and /admin.json for /admin.",
    .example = "coatcheck deny 'api.example.com/admin/**' --agent builder",
    .options = OPTIONS(&agent_option, &last_run_option, &method_setting.replace),
    .run = run_deny,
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
               "every granted secret. 'coatcheck approval list' shows what is waiting.",
    .example = "coatcheck ask 'api.example.com/v1/payments/**' --method POST",
    .options = OPTIONS(&agent_option, &last_run_option, &method_setting.replace),
    .run = run_ask,
};

static bool run_list(struct call *call)
{
    static const char *const columns[] = {"id",           "action",  "pattern", "agent",
                                          "methods",      "private", "on_leak", "tunnel",
                                          "require_json", NULL};
    if (!last_run_set_agent(call, &listed_agent_option))
        return false;
    const char *name = call_value(call, &listed_agent_option);
    SCOPED(home_close) struct home *home = call_open_home(call);
    SCOPED(rule_records_release) struct rule_records rules = {0};
    SCOPED(agent_record_release) struct agent_record agent = {0};
    SCOPED(store_abort) struct store_txn *txn = call_begin_reading(call, home);
    if (!txn || (name && !agent_record_get(txn, name, &agent, &call->error)) ||
        !rule_records_load(txn, &rules, &call->error))
        return false;
    store_abort(&txn);

    SCOPED(listing_release) struct listing listing;
    listing_start(&listing, call, columns);
    for (size_t i = 0; i < rules.count; i++) {
        if (name && rules.items[i].agent && !text_equal(rules.items[i].agent, name))
            continue;
        const struct properties properties = describe(&rules.items[i]);
        listing_add(&listing, &properties);
    }
    return listing_print(&listing);
}

const struct command rule_list_command = {
    .name = "rule list",
    .summary = "List the rules, oldest first",
    .example = "coatcheck rule list",
    .options = OPTIONS(&listed_agent_option, &last_run_option, &json_option),
    .run = run_list,
};

static bool apply_rm(struct call *call, struct store_txn *txn, struct change *change)
{
    /* A record too damaged to read can still be removed. */
    SCOPED(rule_record_release) struct rule_record rule = {0};
    struct error ignored;
    if (rule_record_get(txn, change->name, &rule, &ignored)) {
        summarise(change, &rule);
        change->only_narrows = rule.action == RULE_ALLOW && !rule.require_json.count;
    }
    return rule_record_delete(txn, change->name, &call->error);
}

static bool run_rm(struct call *call)
{
    /* `check` and the log write an id as "rule:ID". */
    const char *id = call->operands[0];
    if (slice_starts_with(slice_of(id), SLICE("rule:")))
        id += SLICE("rule:").length;
    SCOPED(home_close) struct home *home = call_open_home(call);
    struct change change = {"remove", "rule", id, .apply = apply_rm};
    return home && change_make(call, home, &change);
}

const struct command rule_rm_command = {
    .name = "rule rm",
    .operands = "ID",
    .summary = "Remove a rule",
    .example = "coatcheck rule rm 3f9a1c2e07",
    .run = run_rm,
};
