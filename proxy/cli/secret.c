/* `secret add`, `list`, `show`, `edit`, `rotate`, `rm`, `pause` and `resume`. */
#include "proxy/admin/usage.h"
#include "proxy/base/clock.h"
#include "proxy/base/text.h"
#include "proxy/cli/commands.h"
#include "proxy/cli/preset.h"
#include "proxy/cli/property.h"
#include "proxy/cli/secret_settings.h"
#include "proxy/cli/settings.h"
#include "proxy/cli/user_settings.h"
#include "proxy/cli/value.h"
#include "proxy/preset/gateway.h"

/* Spares the operator from typing a value for a command that is bound to fail. */
static bool check_name_is_free(struct call *call, struct home *home, const char *name)
{
    SCOPED(store_abort) struct store_txn *txn = call_begin_reading(call, home);
    bool is_taken = false;
    if (!txn || !store_has(txn, STORE_SECRETS, slice_of(name), &is_taken, &call->error))
        return false;
    return !is_taken ||
           error_set(
               &call->error,
               "the secret %s already exists; 'coatcheck secret rotate %s' replaces its value",
               name, name);
}

/* Options overrule the preset, which may be NULL, and the gateway, which may have no name. */
static bool configure(struct call *call, const struct preset *preset, const struct field *gateway,
                      struct secret_record *secret)
{
    return (!preset || preset_apply(preset, secret, &call->error)) &&
           (!gateway->name.length || gateway_bind(secret, gateway, &call->error)) &&
           secret_apply_settings(call, secret);
}

/*
 * However it came here, the key that the environment holds is for the environment's gateway. This
 * sends the draft secret there, if there is one. `gateway` then borrows from `environment`.
 */
static bool follow_environment(struct call *call, const struct preset_list *preset_list,
                               const struct preset *preset, const struct secret *value,
                               struct slice environment, struct secret_record *draft,
                               struct field *gateway)
{
    SCOPED(variables_release) struct variables variables = {0};
    if (!variables_split(environment, &variables, &call->error))
        return false;
    if (!gateway_has_key(preset, variables, value))
        return true;
    const struct field *found = NULL;
    struct error cause;
    bool known = gateway_find(preset_list, preset, variables, &found, &cause);
    if (known && found) {
        *gateway = *found;
        known = call->served && slice_equal(found->value, SLICE(VALUE_WITHHELD))
                    ? error_set(&cause, "%.*s may name a gateway, and is not sent to a server",
                                SLICE_ARGS(found->name))
                    : gateway_bind(draft, found, &cause);
    }
    return known || error_set(&call->error,
                              "%s; say where the key goes with --host, or with --preset %s if it "
                              "is the vendor's",
                              cause.text, preset->name);
}

static bool run_add(struct call *call)
{
    const char *name = call->operands[0];
    SCOPED(preset_list_release) struct preset_list preset_list = {0};
    const struct preset *preset = NULL;
    const char *kind = NULL;
    struct field gateway = {0};
    SCOPED(secret_record_release) struct secret_record draft = {0};
    if (!setting_check_name(call, &secret_record_type) ||
        !secret_choose_start(call, &preset_list, &preset, &kind) ||
        !record_set_text(&draft.kind, kind, &call->error) ||
        !configure(call, preset, &gateway, &draft))
        return false;
    SCOPED(home_close) struct home *home = call_open_home(call);
    if (!home || !check_name_is_free(call, home, name))
        return false;
    SCOPED(secret_free) struct secret *value = value_read(call);
    if (!value)
        return false;
    SCOPED(buffer_release) struct buffer environment = {0};
    if (preset && !secret_is_told_destination(call) &&
        !(input_get(call, &environment_input, &environment) &&
          follow_environment(call, &preset_list, preset, value, buffer_view(&environment), &draft,
                             &gateway)))
        return false;
    if (!value_check(call, &value, name, &draft, 0))
        return false;

    SCOPED(secret_record_release) struct secret_record secret = {0};
    const struct admin_op op = {ADMIN_ADD, &secret_record_type, .record = &secret.record,
                                .value = value};
    if (!secret_record_init(&secret, name, kind, value, clock_wall_ms(), &call->error) ||
        !configure(call, preset, &gateway, &secret) || !call_apply(call, home, &op, 1, NULL))
        return false;
    if (preset)
        preset_announce(&secret);
    if (gateway.name.length)
        setting_warn_of_host(secret.hosts.items[0]);
    secret_warn_of_settings(call);
    secret_warn_of_value(&secret, value);
    return output_line(secret.placeholder, &call->error);
}

const struct command secret_add_command = {
    .name = "secret add",
    .operands = "NAME",
    .summary = "Store a secret, and print its placeholder",
    .details = "The value is read from stdin, with a hidden prompt on a terminal. One final line\n"
               "end is dropped. A secret needs a destination, or --guard-only. A usual name,\n"
               "such as OPENAI_API_KEY, chooses a preset, which other options overrule.\n"
               "A value with a label or quotes, a reference and a masked key are refused.\n"
               "\n"
               "A SLOT is header:NAME, query:NAME, path:/bot{}/**, form:NAME or json:/POINTER.\n"
               "The default is the credential headers, such as Authorization and X-Api-Key.",
    .example = "coatcheck secret add API_KEY --host api.example.com",
    .options = secret_add_options,
    .run = run_add,
    .remote = {PLACE_SERVER, .needs = PERMIT_ADMIN,
               .inputs = INPUTS(&value_input, &environment_input)},
};

static bool run_list(struct call *call)
{
    static const char *const columns[] = {"name", "status", "env", "expires", "hosts", NULL};
    SCOPED(home_close) struct home *home = call_open_home(call);
    return listing_print_records(call, home, &secret_record_type, columns, NULL);
}

const struct command secret_list_command = {
    .name = "secret list",
    .summary = "List the secrets",
    .example = "coatcheck secret list",
    .options = OPTIONS(&json_option),
    .run = run_list,
    .remote = {PLACE_SERVER, .needs = PERMIT_READ},
};

static bool run_show(struct call *call)
{
    const char *name = call->operands[0];
    SCOPED(home_close) struct home *home = call_open_home(call);
    SCOPED(secret_record_release) struct secret_record secret = {0};
    SCOPED(secret_holders_release) struct secret_holders holders = {0};
    SCOPED(store_abort) struct store_txn *txn = call_begin_reading(call, home);
    if (!txn || !secret_record_get(txn, name, &secret, &call->error))
        return false;
    struct properties properties =
        describe_record(&secret_record_type, &secret.record, clock_wall_ms());
    if (!describe_holders(txn, &secret, &holders, &properties, &call->error))
        return false;
    store_abort(&txn);
    return describe_usage(home, &secret_record_type, &secret.record, &properties, &call->error) &&
           properties_show(call, &properties);
}

const struct command secret_show_command = {
    .name = "secret show",
    .operands = "NAME",
    .summary = "Show a secret's settings and agents, never its value",
    .example = "coatcheck secret show API_KEY",
    .options = OPTIONS(&json_option),
    .run = run_show,
    .remote = {PLACE_SERVER, .needs = PERMIT_READ},
};

static bool edit_secret(void *context, struct record *draft, struct error *error)
{
    struct call *call = context;
    return secret_apply_settings(call, (struct secret_record *)draft) ||
           error_set(error, "%s", call->error.text);
}

static bool run_edit(struct call *call)
{
    const struct admin_op op = {ADMIN_EDIT, &secret_record_type, call->operands[0],
                                .edit = edit_secret, .context = call};
    if (!setting_check_name(call, op.type) || !setting_require_any(call) ||
        !call_apply_one(call, op, NULL))
        return false;
    secret_warn_of_settings(call);
    return true;
}

const struct command secret_edit_command = {
    .name = "secret edit",
    .operands = "NAME",
    .summary = "Change a secret's settings",
    .details = "--host, --in and --method replace their lists; --add-... and --remove-... adjust\n"
               "them. --no-OPTION clears a switch. 'secret rotate' changes the value.",
    .example = "coatcheck secret edit API_KEY --add-host uploads.example.com --ttl 30d",
    .options = secret_edit_options,
    .run = run_edit,
    .remote = {PLACE_SERVER, .needs = PERMIT_ADMIN},
};

static bool run_rotate(struct call *call)
{
    if (!setting_check_name(call, &secret_record_type))
        return false;
    const char *name = call->operands[0];
    SCOPED(home_close) struct home *home = call_open_home(call);
    SCOPED(secret_record_release) struct secret_record secret = {0};
    if (!home || !secret_load(call, home, &secret) ||
        !settings_apply(call, &secret_record_type, &secret.record))
        return false;
    SCOPED(secret_free) struct secret *value = value_read(call);
    if (!value || !value_check(call, &value, name, &secret, 0))
        return false;
    const struct admin_op op = {ADMIN_ROTATE,        &secret_record_type, name,
                                .edit = edit_secret, .context = call,     .value = value};
    if (!call_apply(call, home, &op, 1, NULL))
        return false;
    secret_warn_of_value(&secret, value);
    if (record_is_expired(secret.expires_ms, clock_wall_ms()))
        text_notice("warning: %s is still expired; 'coatcheck secret edit %s --ttl 30d' renews it",
                    name, name);
    return output_line(secret.placeholder, &call->error);
}

const struct command secret_rotate_command = {
    .name = "secret rotate",
    .operands = "NAME",
    .summary = "Replace a secret's value, keeping its placeholder",
    .details = "The value is read as for 'secret add'. The 12 values before it stay\n"
               "guarded.",
    .example = "coatcheck secret rotate API_KEY --from-file new-key.txt",
    .options = OPTIONS(&ttl_option, &from_env_option, &from_file_option, &as_is_option),
    .run = run_rotate,
    .remote = {PLACE_SERVER, .needs = PERMIT_ADMIN, .inputs = INPUTS(&value_input)},
};

const struct command secret_rm_command = {
    .name = "secret rm",
    .operands = "NAME",
    .summary = "Remove a secret, and withdraw it from every agent",
    .details = "Its value is no longer looked for in traffic. To go on guarding it, withdraw it\n"
               "from its agents and use 'secret edit NAME --guard-only' instead.",
    .example = "coatcheck secret rm API_KEY",
    .run = call_apply_verb,
    .verb = ADMIN_REMOVE,
    .type = &secret_record_type,
    .remote = {PLACE_SERVER, .needs = PERMIT_ADMIN},
};

const struct command secret_pause_command = {
    .name = "secret pause",
    .operands = "NAME",
    .summary = "Stop sending a secret, until it is resumed",
    .details = "The streams that depend on it end. Its value is still kept from leaving.",
    .example = "coatcheck secret pause API_KEY",
    .run = setting_pause,
    .verb = ADMIN_PAUSE,
    .type = &secret_record_type,
    .remote = {PLACE_SERVER, .needs = PERMIT_ADMIN},
};

const struct command secret_resume_command = {
    .name = "secret resume",
    .operands = "NAME",
    .summary = "Send a paused secret again",
    .example = "coatcheck secret resume API_KEY",
    .run = setting_pause,
    .verb = ADMIN_RESUME,
    .type = &secret_record_type,
    .remote = {PLACE_SERVER, .needs = PERMIT_ADMIN},
};
