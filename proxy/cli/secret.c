/* `secret add`, `list`, `show`, `edit`, `rotate` and `rm`. */
#include <stdlib.h>
#include <unistd.h>

#include "proxy/admin/change.h"
#include "proxy/base/clock.h"
#include "proxy/base/text.h"
#include "proxy/cli/commands.h"
#include "proxy/cli/preset.h"
#include "proxy/cli/secret_kind.h"
#include "proxy/cli/secret_settings.h"
#include "proxy/cli/settings.h"
#include "proxy/cli/value.h"
#include "proxy/policy/model/agent_record.h"
#include "proxy/preset/gateway.h"
#include "tokenizer/secret_private.h"

/* Spares the operator from typing a value for a command that is bound to fail. */
static bool check_name_is_free(struct call *call, struct home *home, const char *name)
{
    SCOPED(store_abort) struct store_txn *txn = call_begin_reading(call, home);
    struct slice found = {0};
    if (!txn || !store_get(txn, STORE_SECRETS, slice_of(name), &found, &call->error))
        return false;
    return !found.data ||
           error_set(
               &call->error,
               "the secret %s already exists; 'coatcheck secret rotate %s' replaces its value",
               name, name);
}

static bool load_secret(struct call *call, struct home *home, struct secret_record *secret)
{
    SCOPED(store_abort) struct store_txn *txn = call_begin_reading(call, home);
    return txn && secret_record_get(txn, call->operands[0], secret, &call->error);
}

static bool apply_add(struct call *call, struct store_txn *txn, struct change *change)
{
    const struct secret_record *secret = change->context;
    const struct properties properties = secret_describe(secret, change->now_ms);
    properties_append_summary(&change->detail, &properties);
    change->only_narrows = secret->guard_only;
    return secret_record_put(txn, secret, &call->error);
}

/* Options overrule the preset, which may be NULL, and the gateway, which may have no name. */
static bool configure(struct call *call, const struct preset *preset, const struct field *gateway,
                      struct secret_record *secret, int64_t now_ms)
{
    return (!preset || preset_apply(preset, secret, &call->error)) &&
           (!gateway->name.length || gateway_bind(secret, gateway, &call->error)) &&
           secret_apply_settings(call, secret, now_ms);
}

static bool is_in_environment(const struct preset *preset, const struct secret *value)
{
    for (size_t i = 0; i < preset->secret.variables.count; i++) {
        if (slice_equal(slice_of(getenv(preset->secret.variables.items[i])), secret_expose(value)))
            return true;
    }
    return false;
}

/* Sends the trial secret to the gateway that the environment names, if it names one. */
static bool follow_environment(struct call *call, const struct preset_list *preset_list,
                               const struct preset *preset, struct secret_record *trial,
                               struct field *gateway)
{
    size_t count = 0;
    while (environ[count])
        count++;
    struct field *items = calloc(count + 1, sizeof *items);
    if (!items)
        return error_set(&call->error, "out of memory");
    for (size_t i = 0; i < count; i++) {
        items[i].value = slice_of(environ[i]);
        items[i].name = slice_cut(&items[i].value, '=');
    }
    const struct field *found = NULL;
    struct error cause;
    bool known =
        gateway_find(preset_list, preset, (struct variables){items, count}, &found, &cause) &&
        (!found || gateway_bind(trial, found, &cause));
    if (found)
        *gateway = *found;
    free(items);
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
    SCOPED(secret_record_release) struct secret_record trial = {0};
    if (!setting_check_name(call, "secret") || !secret_choose_preset(call, &preset_list, &preset) ||
        !secret_choose_kind(call, preset, &kind) ||
        !record_set_text(&trial.kind, kind, &call->error) ||
        !configure(call, preset, &gateway, &trial, clock_wall_ms()))
        return false;
    SCOPED(home_close) struct home *home = call_open_home(call);
    if (!home || !check_name_is_free(call, home, name))
        return false;
    SCOPED(secret_free) struct secret *value = value_read(call, name);
    if (!value)
        return false;
    /* However it came here, the key that the environment holds is for the environment's gateway. */
    if (preset && !secret_is_told_destination(call) && is_in_environment(preset, value) &&
        !follow_environment(call, &preset_list, preset, &trial, &gateway))
        return false;
    if (!value_check(call, &value, name, &trial, 0))
        return false;

    int64_t now_ms = clock_wall_ms();
    SCOPED(secret_record_release) struct secret_record secret = {0};
    struct change change = {"add",         "secret", name, .apply = apply_add, .context = &secret,
                            .value = value};
    if (!secret_record_init(&secret, name, kind, value, now_ms, &call->error) ||
        !configure(call, preset, &gateway, &secret, now_ms) || !change_make(call, home, &change))
        return false;
    if (preset)
        preset_announce(&secret);
    if (gateway.name.length)
        secret_warn_of_host(secret.hosts.items[0]);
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
};

static bool run_list(struct call *call)
{
    static const char *const columns[] = {"name", "status", "env", "expires", "hosts", NULL};
    SCOPED(home_close) struct home *home = call_open_home(call);
    SCOPED(secret_records_release) struct secret_records secrets = {0};
    SCOPED(store_abort) struct store_txn *txn = call_begin_reading(call, home);
    if (!txn || !secret_records_load(txn, &secrets, &call->error))
        return false;
    store_abort(&txn);

    SCOPED(listing_release) struct listing listing;
    listing_start(&listing, call, columns);
    for (size_t i = 0; i < secrets.count; i++) {
        struct properties properties = secret_describe(&secrets.items[i], clock_wall_ms());
        if (!secret_describe_usage(home, &secrets.items[i], &properties, &call->error))
            return false;
        listing_add(&listing, &properties);
    }
    return listing_print(&listing);
}

const struct command secret_list_command = {
    .name = "secret list",
    .summary = "List the secrets",
    .example = "coatcheck secret list",
    .options = OPTIONS(&json_option),
    .run = run_list,
};

static bool find_holders(struct store_txn *txn, const char *name, struct text_list *holders,
                         struct error *error)
{
    SCOPED(agent_records_release) struct agent_records agents = {0};
    if (!agent_records_load(txn, &agents, error))
        return false;
    for (size_t i = 0; i < agents.count; i++) {
        const struct agent_record *agent = &agents.items[i];
        if (text_list_has(&agent->secrets, name) && !text_list_append(holders, agent->record.name))
            return error_set(error, "out of memory");
    }
    return true;
}

static bool run_show(struct call *call)
{
    SCOPED(home_close) struct home *home = call_open_home(call);
    SCOPED(secret_record_release) struct secret_record secret = {0};
    SCOPED(text_list_clear) struct text_list holders = {0};
    SCOPED(store_abort) struct store_txn *txn = call_begin_reading(call, home);
    if (!txn || !secret_record_get(txn, call->operands[0], &secret, &call->error) ||
        !find_holders(txn, secret.record.name, &holders, &call->error))
        return false;
    store_abort(&txn);

    if (secret.captured.agent && !text_list_append(&holders, secret.captured.agent))
        return error_set(&call->error, "out of memory");
    struct properties properties = secret_describe(&secret, clock_wall_ms());
    properties_add(&properties,
                   (struct property){"agents", PROPERTY_LIST, .list = &holders, .absent = "none"});
    return secret_describe_usage(home, &secret, &properties, &call->error) &&
           properties_show(call, &properties);
}

const struct command secret_show_command = {
    .name = "secret show",
    .operands = "NAME",
    .summary = "Show a secret's settings and agents, never its value",
    .example = "coatcheck secret show API_KEY",
    .options = OPTIONS(&json_option),
    .run = run_show,
};

/* An edit, or with a value, a rotation. */
static bool apply_update(struct call *call, struct store_txn *txn, struct change *change)
{
    const struct secret *value = change->value;
    SCOPED(secret_record_release) struct secret_record before = {0};
    SCOPED(secret_record_release) struct secret_record after = {0};
    if (!secret_record_get(txn, change->name, &before, &call->error) ||
        !secret_record_get(txn, change->name, &after, &call->error) ||
        !secret_apply_settings(call, &after, change->now_ms))
        return false;
    if (value && !secret_record_rotate(&after, value, change->now_ms, &call->error))
        return false;

    const struct properties old = secret_describe(&before, change->now_ms);
    const struct properties new = secret_describe(&after, change->now_ms);
    change->needless = !properties_append_changes(&change->detail, &old, &new) && !value;
    change->only_narrows = secret_only_narrows(&before, &after);
    return secret_record_put(txn, &after, &call->error);
}

static bool run_edit(struct call *call)
{
    if (!setting_check_name(call, "secret") || !setting_require_any(call))
        return false;
    SCOPED(home_close) struct home *home = call_open_home(call);
    struct change change = {"edit", "secret", call->operands[0], .apply = apply_update};
    if (!home || !change_make(call, home, &change))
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
};

static bool run_rotate(struct call *call)
{
    if (!setting_check_name(call, "secret"))
        return false;
    const char *name = call->operands[0];
    SCOPED(home_close) struct home *home = call_open_home(call);
    SCOPED(secret_record_release) struct secret_record secret = {0};
    if (!home || !load_secret(call, home, &secret) ||
        !setting_apply_ttl(call, clock_wall_ms(), &secret.expires_ms))
        return false;
    SCOPED(secret_free) struct secret *value = value_read(call, name);
    if (!value || !value_check(call, &value, name, &secret, 0))
        return false;
    struct change change = {"rotate", "secret", name, .apply = apply_update, .value = value};
    if (!change_make(call, home, &change))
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
};

static bool apply_rm(struct call *call, struct store_txn *txn, struct change *change)
{
    SCOPED(text_list_clear) struct text_list holders = {0};
    if (!find_holders(txn, change->name, &holders, &call->error))
        return false;
    const struct properties withdrawn = {{{"withdrawn_from", PROPERTY_LIST, .list = &holders}}};
    properties_append_summary(&change->detail, &withdrawn);

    /* Removing one that is only guarded revokes nothing, and lets its value leave. A record too
     * damaged to read can still be removed. */
    SCOPED(secret_record_release) struct secret_record secret = {0};
    struct error ignored;
    change->only_narrows =
        !secret_record_get(txn, change->name, &secret, &ignored) || !secret.guard_only;
    return secret_record_delete(txn, change->name, &call->error);
}

static bool run_rm(struct call *call)
{
    SCOPED(home_close) struct home *home = call_open_home(call);
    struct change change = {"remove", "secret", call->operands[0], .apply = apply_rm};
    return home && change_make(call, home, &change);
}

const struct command secret_rm_command = {
    .name = "secret rm",
    .operands = "NAME",
    .summary = "Remove a secret, and withdraw it from every agent",
    .details = "Its value is no longer looked for in traffic. To go on guarding it, withdraw it\n"
               "from its agents and use 'secret edit NAME --guard-only' instead.",
    .example = "coatcheck secret rm API_KEY",
    .run = run_rm,
};
