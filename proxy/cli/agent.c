/* `agent add`, `list`, `show`, `edit`, `rotate`, `rm`, `pause` and `resume`. */
#include "proxy/base/clock.h"
#include "proxy/cli/commands.h"
#include "proxy/cli/property.h"
#include "proxy/cli/settings.h"

static const struct list_setting grants = {
    .replace = {"secret", "NAME", true, .help = "Grant this secret, and with it its destinations",
                "secrets"},
    .add = {"add-secret", "NAME", true, .help = "Grant one more secret"},
    .remove = {"remove-secret", "NAME", true, .help = "Withdraw a secret"},
};
static const struct cli_option keyless_option = {
    "keyless", .help = "Know it by --from alone, with no key", "keyless"};
static const struct cli_option watch_option = {
    "watch", .help = "Let it reach unlisted public hosts, for 'log suggest'", "watch"};
static const struct cli_option ask_unlisted_option = {
    "ask-unlisted", .help = "Hold what no rule covers for a person to approve", "ask_unlisted"};

#define SETTINGS                                                                              \
    &grants.replace, &source_setting.replace, &keyless_option, &strict_option, &watch_option, \
        &ask_unlisted_option, &action_setting.replace, &rate_option, &tokens_option,          \
        &record_option, &ttl_option

static bool apply_settings(void *context, struct record *draft, struct error *error)
{
    struct call *call = context;
    struct agent_record *agent = (struct agent_record *)draft;
    /* --no-ask-unlisted ends the timed approvals, so that none comes back with the switch. */
    if (!call_switch(call, &ask_unlisted_option, true))
        text_list_clear(&agent->exemptions);
    if (settings_apply(call, &agent_record_type, draft) &&
        (agent_record_check(agent, &call->error) || call_blame(call, NULL)))
        return true;
    *error = call->error;
    return false;
}

static bool run_add(struct call *call)
{
    const struct record_type *type = &agent_record_type;
    SCOPED(agent_record_release) struct agent_record agent = {0};
    return setting_check_name(call, type) &&
           agent_record_init(&agent, call->operands[0], clock_wall_ms(), &call->error) &&
           apply_settings(call, &agent.record, &call->error) &&
           call_apply_one(call, (struct admin_op){ADMIN_ADD, type, .record = &agent.record}, NULL);
}

const struct command agent_add_command = {
    .name = "agent add",
    .operands = "NAME",
    .summary = "Add an agent, with a key of its own",
    .details = "'coatcheck env NAME' then prints what the agent needs, its key included.",
    .example = "coatcheck agent add builder --secret API_KEY --from 192.0.2.10 --ttl 30d",
    .options = OPTIONS(SETTINGS),
    .run = run_add,
    .remote = {PLACE_SERVER, .needs = PERMIT_ISSUE},
};

static bool run_list(struct call *call)
{
    static const char *const columns[] = {"name", "status", "from", "expires", "secrets", NULL};
    SCOPED(home_close) struct home *home = call_open_home(call);
    return listing_print_records(call, home, &agent_record_type, columns, NULL);
}

const struct command agent_list_command = {
    .name = "agent list",
    .summary = "List the agents",
    .example = "coatcheck agent list",
    .options = OPTIONS(&json_option),
    .run = run_list,
    .remote = {PLACE_SERVER, .needs = PERMIT_READ},
};

const struct command agent_show_command = {
    .name = "agent show",
    .operands = "NAME",
    .summary = "Show an agent's settings",
    .example = "coatcheck agent show builder",
    .options = OPTIONS(&json_option),
    .run = run_show_record,
    .type = &agent_record_type,
    .remote = {PLACE_SERVER, .needs = PERMIT_READ},
};

static bool run_edit(struct call *call)
{
    const struct admin_op op = {ADMIN_EDIT, &agent_record_type, call->operands[0],
                                .edit = apply_settings, .context = call};
    return setting_require_any(call) && call_apply_one(call, op, NULL);
}

const struct command agent_edit_command = {
    .name = "agent edit",
    .operands = "NAME",
    .summary = "Change an agent's secrets, addresses, limits or expiry",
    .details = "--secret, --from and --action replace their lists; --add-... and --remove-...\n"
               "adjust them. --no-OPTION clears a switch.",
    .example = "coatcheck agent edit builder --remove-secret API_KEY",
    .options = OPTIONS(SETTINGS, &grants.add, &grants.remove, &source_setting.add,
                       &source_setting.remove, &action_setting.add, &action_setting.remove),
    .run = run_edit,
    .remote = {PLACE_SERVER, .needs = PERMIT_ADMIN},
};

const struct command agent_rotate_command = {
    .name = "agent rotate",
    .operands = "NAME",
    .summary = "Give an agent a new key",
    .details = "The old key stops working at once. 'coatcheck env NAME' prints the new one.",
    .example = "coatcheck agent rotate builder",
    .run = call_apply_verb,
    .verb = ADMIN_ROTATE,
    .type = &agent_record_type,
    .remote = {PLACE_SERVER, .needs = PERMIT_ADMIN},
};

const struct command agent_rm_command = {
    .name = "agent rm",
    .operands = "NAME",
    .summary = "Remove an agent, and the rules that are for it alone",
    .example = "coatcheck agent rm builder",
    .run = call_apply_verb,
    .verb = ADMIN_REMOVE,
    .type = &agent_record_type,
    .remote = {PLACE_SERVER, .needs = PERMIT_ISSUE},
};

const struct command agent_pause_command = {
    .name = "agent pause",
    .operands = "NAME",
    .summary = "Refuse all of an agent's requests, until it is resumed",
    .details = "Its open streams end. It keeps its key, its secrets and its rules.",
    .example = "coatcheck agent pause builder",
    .run = setting_pause,
    .verb = ADMIN_PAUSE,
    .type = &agent_record_type,
    .remote = {PLACE_SERVER, .needs = PERMIT_ADMIN},
};

const struct command agent_resume_command = {
    .name = "agent resume",
    .operands = "NAME",
    .summary = "Let a paused agent go on",
    .example = "coatcheck agent resume builder",
    .run = setting_pause,
    .verb = ADMIN_RESUME,
    .type = &agent_record_type,
    .remote = {PLACE_SERVER, .needs = PERMIT_ADMIN},
};
