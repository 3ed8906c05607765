/* `agent add`, `list`, `show`, `edit`, `rotate` and `rm`. */
#include "proxy/admin/change.h"
#include "proxy/base/clock.h"
#include "proxy/cli/commands.h"
#include "proxy/cli/limits.h"
#include "proxy/cli/property.h"
#include "proxy/cli/settings.h"
#include "proxy/policy/model/agent_record.h"
#include "proxy/policy/model/cidr.h"
#include "proxy/policy/model/rate.h"

static bool parse_source(struct text_list *items, const char *text, struct error *error)
{
    struct cidr cidr;
    return cidr_parse(slice_of(text), &cidr, error) && setting_keep_text(items, text, error);
}

static bool same_source(const char *a, const char *b)
{
    struct cidr first;
    struct cidr second;
    struct error ignored;
    return cidr_parse(slice_of(a), &first, &ignored) &&
           cidr_parse(slice_of(b), &second, &ignored) && first.bits == second.bits &&
           ip_equal(&first.first, &second.first);
}

static const struct list_setting grants = {
    .replace = {"secret", "NAME", true, .help = "Grant this secret, and with it its destinations"},
    .add = {"add-secret", "NAME", true, .help = "Grant one more secret"},
    .remove = {"remove-secret", "NAME", true, .help = "Withdraw a secret"},
    .parse = setting_keep_text,
};

static const struct list_setting sources = {
    .replace = {"from", "CIDR", true, .help = "Accept it only from these addresses; or any"},
    .add = {"add-from", "CIDR", true, .help = "Add to the addresses"},
    .remove = {"remove-from", "CIDR", true, .help = "Remove from the addresses"},
    .parse = parse_source,
    .same = same_source,
    .open_word = "any",
};

static const struct cli_option keyless_option = {
    .name = "keyless",
    .help = "Know it by --from alone, with no key",
};

static const struct cli_option strict_option = {
    .name = "strict",
    .help = "Also refuse unregistered tokens and private keys",
};

static const struct cli_option watch_option = {
    .name = "watch",
    .help = "Let it reach unlisted public hosts, for 'log suggest'",
};

static const struct cli_option ask_unlisted_option = {
    .name = "ask-unlisted",
    .help = "Hold what no rule covers for a person to approve",
};

static bool apply_settings(struct call *call, struct agent_record *agent, int64_t now_ms)
{
    agent->keyless = call_switch(call, &keyless_option, agent->keyless);
    agent->strict = call_switch(call, &strict_option, agent->strict);
    agent->watch = call_switch(call, &watch_option, agent->watch);
    agent->ask_unlisted = call_switch(call, &ask_unlisted_option, agent->ask_unlisted);
    /* --no-ask-unlisted ends the timed approvals, so that none comes back with the switch. */
    if (!call_switch(call, &ask_unlisted_option, true))
        text_list_clear(&agent->passes);
    if (!limits_apply_rate(call, &agent->rate) ||
        !setting_apply_list(call, &grants, &agent->secrets) ||
        !setting_apply_list(call, &sources, &agent->sources) ||
        !setting_apply_ttl(call, now_ms, &agent->expires_ms))
        return false;
    return !agent->keyless || agent->sources.count ||
           call_misuse(call, "--keyless needs --from, which alone then identifies the agent");
}

static bool only_narrows(const struct agent_record *before, const struct agent_record *after)
{
    return setting_list_narrows(&grants, &before->secrets, &after->secrets) &&
           setting_list_narrows(&sources, &before->sources, &after->sources) &&
           setting_ttl_narrows(before->expires_ms, after->expires_ms) &&
           after->keyless <= before->keyless && after->strict >= before->strict &&
           after->watch <= before->watch &&
           agent_record_unlisted(after) <= agent_record_unlisted(before) &&
           rate_narrows(before->rate, after->rate);
}

static struct properties describe(const struct agent_record *agent, int64_t now_ms)
{
    const char *status = record_is_expired(agent->expires_ms, now_ms) ? "expired"
                         : agent->paused                              ? "paused"
                                                                      : "active";
    return (struct properties){{
        {"name", PROPERTY_TEXT, .text = agent->record.name, .incidental = true},
        {"status", PROPERTY_TEXT, .text = status, .incidental = true},
        {"secrets", PROPERTY_LIST, .list = &agent->secrets, .absent = "none"},
        {"from", PROPERTY_LIST, .list = &agent->sources, .absent = "any"},
        {"keyless", PROPERTY_SWITCH, .on = agent->keyless},
        {"strict", PROPERTY_SWITCH, .on = agent->strict},
        {"watch", PROPERTY_SWITCH, .on = agent->watch},
        {"ask_unlisted", PROPERTY_SWITCH, .on = agent->ask_unlisted},
        {"rate", PROPERTY_TEXT, .text = agent->rate},
        {"paused", PROPERTY_SWITCH, .on = agent->paused},
        {"created", PROPERTY_MOMENT, .wall_ms = agent->record.created_ms, .incidental = true},
        {"expires", PROPERTY_MOMENT, .wall_ms = agent->expires_ms, .absent = "never"},
    }};
}

static bool apply_add(struct call *call, struct store_txn *txn, struct change *change)
{
    SCOPED(agent_record_release) struct agent_record agent = {0};
    if (!agent_record_init(&agent, change->name, change->now_ms, &call->error) ||
        !apply_settings(call, &agent, change->now_ms))
        return false;
    const struct properties properties = describe(&agent, change->now_ms);
    properties_append_summary(&change->detail, &properties);
    return agent_record_put(txn, &agent, &call->error);
}

static bool run_add(struct call *call)
{
    if (!setting_check_name(call, "agent"))
        return false;
    SCOPED(home_close) struct home *home = call_open_home(call);
    struct change change = {"add", "agent", call->operands[0], .apply = apply_add};
    return home && change_make(call, home, &change);
}

const struct command agent_add_command = {
    .name = "agent add",
    .operands = "NAME",
    .summary = "Add an agent, with a key of its own",
    .details = "'coatcheck env NAME' then prints what the agent needs, its key included.",
    .example = "coatcheck agent add builder --secret API_KEY --from 192.0.2.10 --ttl 30d",
    .options = OPTIONS(&grants.replace, &sources.replace, &keyless_option, &strict_option,
                       &watch_option, &ask_unlisted_option, &rate_option, &ttl_option),
    .run = run_add,
};

static bool run_list(struct call *call)
{
    static const char *const columns[] = {"name", "status", "from", "expires", "secrets", NULL};
    SCOPED(home_close) struct home *home = call_open_home(call);
    SCOPED(agent_records_release) struct agent_records agents = {0};
    SCOPED(store_abort) struct store_txn *txn = call_begin_reading(call, home);
    if (!txn || !agent_records_load(txn, &agents, &call->error))
        return false;
    store_abort(&txn);

    SCOPED(listing_release) struct listing listing;
    listing_start(&listing, call, columns);
    for (size_t i = 0; i < agents.count; i++) {
        const struct properties properties = describe(&agents.items[i], clock_wall_ms());
        listing_add(&listing, &properties);
    }
    return listing_print(&listing);
}

const struct command agent_list_command = {
    .name = "agent list",
    .summary = "List the agents",
    .example = "coatcheck agent list",
    .options = OPTIONS(&json_option),
    .run = run_list,
};

static bool run_show(struct call *call)
{
    SCOPED(home_close) struct home *home = call_open_home(call);
    SCOPED(agent_record_release) struct agent_record agent = {0};
    SCOPED(store_abort) struct store_txn *txn = call_begin_reading(call, home);
    if (!txn || !agent_record_get(txn, call->operands[0], &agent, &call->error))
        return false;
    store_abort(&txn);
    const struct properties properties = describe(&agent, clock_wall_ms());
    return properties_show(call, &properties);
}

const struct command agent_show_command = {
    .name = "agent show",
    .operands = "NAME",
    .summary = "Show an agent's settings",
    .example = "coatcheck agent show builder",
    .options = OPTIONS(&json_option),
    .run = run_show,
};

static bool apply_edit(struct call *call, struct store_txn *txn, struct change *change)
{
    SCOPED(agent_record_release) struct agent_record before = {0};
    SCOPED(agent_record_release) struct agent_record after = {0};
    if (!agent_record_get(txn, change->name, &before, &call->error) ||
        !agent_record_get(txn, change->name, &after, &call->error) ||
        !apply_settings(call, &after, change->now_ms))
        return false;
    const struct properties old = describe(&before, change->now_ms);
    const struct properties new = describe(&after, change->now_ms);
    change->needless = !properties_append_changes(&change->detail, &old, &new);
    if (after.passes.count < before.passes.count) {
        buffer_printf(&change->detail, "%spasses=ended", change->needless ? "" : " ");
        change->needless = false;
    }
    change->only_narrows = only_narrows(&before, &after);
    return agent_record_put(txn, &after, &call->error);
}

static bool run_edit(struct call *call)
{
    if (!setting_require_any(call))
        return false;
    SCOPED(home_close) struct home *home = call_open_home(call);
    struct change change = {"edit", "agent", call->operands[0], .apply = apply_edit};
    return home && change_make(call, home, &change);
}

const struct command agent_edit_command = {
    .name = "agent edit",
    .operands = "NAME",
    .summary = "Change an agent's secrets, addresses, limits or expiry",
    .details = "--secret and --from replace their lists; --add-... and --remove-... adjust them.\n"
               "--no-OPTION clears a switch.",
    .example = "coatcheck agent edit builder --remove-secret API_KEY",
    .options = OPTIONS(&grants.replace, &sources.replace, &keyless_option, &strict_option,
                       &watch_option, &ask_unlisted_option, &rate_option, &ttl_option, &grants.add,
                       &grants.remove, &sources.add, &sources.remove),
    .run = run_edit,
};

static bool apply_rotate(struct call *call, struct store_txn *txn, struct change *change)
{
    SCOPED(agent_record_release) struct agent_record agent = {0};
    if (!agent_record_get(txn, change->name, &agent, &call->error))
        return false;
    if (agent.keyless)
        return error_set(&call->error,
                         "%s is keyless, so a new key would shut no one out; change its --from, "
                         "or remove it",
                         change->name);
    change->only_narrows = true;
    return agent_record_rotate(&agent, &call->error) && agent_record_put(txn, &agent, &call->error);
}

static bool run_rotate(struct call *call)
{
    SCOPED(home_close) struct home *home = call_open_home(call);
    struct change change = {"rotate", "agent", call->operands[0], .apply = apply_rotate};
    return home && change_make(call, home, &change);
}

const struct command agent_rotate_command = {
    .name = "agent rotate",
    .operands = "NAME",
    .summary = "Give an agent a new key",
    .details = "The old key stops working at once. 'coatcheck env NAME' prints the new one.",
    .example = "coatcheck agent rotate builder",
    .run = run_rotate,
};

static bool apply_rm(struct call *call, struct store_txn *txn, struct change *change)
{
    change->only_narrows = true;
    return agent_record_delete(txn, change->name, &call->error);
}

static bool run_rm(struct call *call)
{
    SCOPED(home_close) struct home *home = call_open_home(call);
    struct change change = {"remove", "agent", call->operands[0], .apply = apply_rm};
    return home && change_make(call, home, &change);
}

const struct command agent_rm_command = {
    .name = "agent rm",
    .operands = "NAME",
    .summary = "Remove an agent, and the rules that are for it alone",
    .example = "coatcheck agent rm builder",
    .run = run_rm,
};
