#include "proxy/cli/secret_settings.h"

#include "proxy/base/clock.h"
#include "proxy/base/text.h"
#include "proxy/cli/doubts.h"
#include "proxy/cli/limits.h"
#include "proxy/cli/preset.h"
#include "proxy/cli/secret_kind.h"
#include "proxy/cli/settings.h"
#include "proxy/cli/value.h"
#include "proxy/policy/kind/kind.h"
#include "proxy/policy/model/pattern.h"
#include "proxy/policy/model/rate.h"
#include "proxy/sandbox/environment.h"
#include "proxy/state/meter.h"
#include "tokenizer/swap/placeholder.h"
#include "tokenizer/swap/slot.h"

static bool parse_host(struct text_list *items, const char *text, struct error *error)
{
    struct pattern pattern;
    return pattern_parse(slice_of(text), PATTERN_SECRET, &pattern, error) &&
           setting_keep_text(items, text, error);
}

static bool same_host(const char *a, const char *b)
{
    struct pattern first;
    struct pattern second;
    struct error ignored;
    return pattern_parse(slice_of(a), PATTERN_SECRET, &first, &ignored) &&
           pattern_parse(slice_of(b), PATTERN_SECRET, &second, &ignored) &&
           pattern_equal(&first, &second);
}

static bool parse_slot(struct text_list *items, const char *text, struct error *error)
{
    struct slot slot;
    return slot_parse(slice_of(text), &slot, error) && setting_keep_text(items, text, error);
}

static bool same_slot(const char *a, const char *b)
{
    if (slice_starts_with(slice_of(a), SLICE("header:")))
        return slice_equal_nocase(slice_of(a), slice_of(b));
    return slice_equal(slice_of(a), slice_of(b));
}

static const struct list_setting hosts = {
    .replace = {"host", "PATTERN", true, .help = "Where it may go: [SCHEME://]HOST[:PORT][/PATH]"},
    .add = {"add-host", "PATTERN", true, .help = "Add to the destinations"},
    .remove = {"remove-host", "PATTERN", true, .help = "Remove from the destinations"},
    .parse = parse_host,
    .check_new = setting_check_host,
    .same = same_host,
};

static const struct list_setting companions = {
    .replace = {"companion", "PATTERN", true, .help = "Allowed with it; takes tokens of its own"},
    .add = {"add-companion", "PATTERN", true, .help = "Add to the companions"},
    .remove = {"remove-companion", "PATTERN", true, .help = "Remove from the companions"},
    .parse = parse_host,
    .check_new = setting_check_host,
    .same = same_host,
};

static const struct list_setting slots = {
    .replace = {"in", "SLOT", true, .help = "Its place in a request; or default"},
    .add = {"add-in", "SLOT", true, .help = "Add to the slots"},
    .remove = {"remove-in", "SLOT", true, .help = "Remove from the slots"},
    .parse = parse_slot,
    .check_new = setting_check_slot,
    .same = same_slot,
    .open_word = "default",
};

static bool parse_minting(struct text_list *items, const char *text, struct error *error)
{
    return minting_check_line(text, error) && setting_keep_text(items, text, error);
}

static const struct list_setting minting = {
    .replace = {"minting", "CALL", true,
                .help = "Refuse this call, as in 'POST /v1/keys'; or none"},
    .add = {"add-minting", "CALL", true, .help = "Add to the calls that mint credentials"},
    .remove = {"remove-minting", "CALL", true, .help = "Remove from those calls"},
    .parse = parse_minting,
    .open_word = "none",
};

static const struct cli_option preset_option = {
    .name = "preset",
    .value = "NAME",
    .help = "Start from this preset; or none",
};
static const struct cli_option env_option = {
    .name = "env",
    .value = "VAR",
    .help = "The agent's variable for it; by default its name",
};
static const struct cli_option placeholder_option = {
    .name = "placeholder",
    .value = "TEXT",
    .help = "Use this placeholder in place of a random one",
};
static const struct cli_option allow_foreign_option = {
    .name = "allow-foreign",
    .help = "Let other credentials go to its destinations",
};
static const struct cli_option forget_returns_option = {
    .name = "forget-returns",
    .help = "Let its placeholder be written to the hosts that returned it",
};
static const struct cli_option forget_realms_option = {
    .name = "forget-realms",
    .help = "Forget where registries said that their tokens are issued",
};
static const struct cli_option keep_cookies_option = {
    .name = "keep-cookies",
    .help = "Keep Set-Cookie in responses to requests with it",
};
static const struct cli_option guard_only_option = {
    .name = "guard-only",
    .help = "Never send it; only keep it from leaving",
};

#define SHARED_OPTIONS                                                                             \
    &hosts.replace, &companions.replace, &slots.replace, &method_setting.replace, &env_option,     \
        &ttl_option, &placeholder_option, &private_option, &on_leak_option, &allow_foreign_option, \
        &keep_cookies_option, &guard_only_option, &rate_option, &uses_option,                      \
        &require_json_setting.replace, &minting.replace, KIND_OPTIONS

const struct cli_option *const secret_add_options[] = {
    &preset_option,    &kind_option,  SHARED_OPTIONS, &from_env_option,
    &from_file_option, &as_is_option, NULL,
};

const struct cli_option *const secret_edit_options[] = {
    SHARED_OPTIONS,
    &hosts.add,
    &hosts.remove,
    &slots.add,
    &slots.remove,
    &method_setting.add,
    &method_setting.remove,
    &companions.add,
    &companions.remove,
    &require_json_setting.add,
    &require_json_setting.remove,
    &forget_returns_option,
    &forget_realms_option,
    &minting.add,
    &minting.remove,
    NULL,
};

static bool apply_texts(struct call *call, struct secret_record *secret)
{
    const char *env = call_value(call, &env_option);
    if (env && !record_set_text(&secret->env, env, &call->error))
        return false;
    if (secret->env && environment_is_reserved(secret->env))
        return call_misuse(call, "coatcheck sets %s itself; choose another variable with --env",
                           secret->env);

    const char *placeholder = call_value(call, &placeholder_option);
    if (!placeholder)
        return true;
    if (!placeholder_check(slice_of(placeholder), &call->error))
        return call_blame(call, &placeholder_option);
    return record_set_text(&secret->placeholder, placeholder, &call->error);
}

static bool apply_slots(struct call *call, struct secret_record *secret)
{
    /* To adjust the default slots, which an empty list stands for, spell them out first. */
    bool adjusts = call_has(call, &slots.add) || call_has(call, &slots.remove);
    size_t count = 0;
    const struct slot *defaults = adjusts && !secret->slots.count ? slot_defaults(&count) : NULL;
    for (size_t i = 0; i < count; i++) {
        SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(OUTPUT_MAX);
        buffer_printf(&text, "header:%.*s", SLICE_ARGS(defaults[i].name));
        if (!parse_slot(&secret->slots, buffer_string(&text), &call->error))
            return false;
    }
    return setting_apply_list(call, &slots, &secret->slots);
}

bool secret_choose_preset(struct call *call, struct preset_list *preset_list,
                          const struct preset **preset)
{
    *preset = NULL;
    const char *name = call_value(call, &preset_option);
    if (slice_equal(slice_of(name), SLICE("none")))
        return true;
    if (call_switch(call, &guard_only_option, false))
        return !name ||
               call_misuse(call, "a secret that is --guard-only is never sent: drop --preset");
    if (!preset_load_list(call, preset_list))
        return false;
    name = name ? name : secret_preset_of_kind(call);
    if (!name) {
        const char *variable = call_value(call, &env_option);
        *preset = preset_list_find_variable(preset_list, variable ? variable : call->operands[0]);
        return !*preset || doubts_check_preset(*preset, &call->error);
    }
    *preset = preset_require(call, preset_list, name);
    return *preset && doubts_check_preset(*preset, &call->error) &&
           ((*preset)->has_secret ||
            call_misuse(call, "that preset is for rules: 'coatcheck allow --preset %s'", name));
}

bool secret_is_told_destination(const struct call *call)
{
    return call_has(call, &hosts.replace) || call_has(call, &preset_option);
}

static bool move_companion(const struct secret_record *secret, struct slice path,
                           struct text_list *moved)
{
    for (size_t i = 0; i < secret->hosts.count; i++) {
        const char *host = secret->hosts.items[i];
        struct pattern pattern;
        struct error ignored;
        if (!pattern_parse(slice_of(host), PATTERN_SECRET, &pattern, &ignored) ||
            pattern.path.length)
            continue;
        SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(OUTPUT_MAX);
        size_t length = slice_of(host).length - slice_ends_with(slice_of(host), SLICE("/"));
        buffer_printf(&text, "%.*s/%.*s", (int)length, host, SLICE_ARGS(path));
        const char *joined = buffer_string(&text);
        if (text.failed || !text_list_add(moved, joined))
            return false;
    }
    return true;
}

/* The path of a companion that lies on one of the vendor's own hosts; else empty. */
static struct slice path_at_vendor(const struct secret_record *secret, const char *companion,
                                   char host[static AUTHORITY_TEXT_SIZE])
{
    struct slice path = slice_of(companion);
    bool at_vendor = slice_to_string(slice_cut(&path, '/'), host, AUTHORITY_TEXT_SIZE) &&
                     text_list_has(&secret->login.usual_hosts, host);
    return at_vendor ? path : SLICE("");
}

/*
 * --host replaces the companions too. One that is a path on the vendor's own host moves to each new
 * host that is open as a whole, where it can allow nothing more. --remove-host takes it along.
 */
static bool apply_companions(struct call *call, struct secret_record *secret)
{
    bool replacing = call_has(call, &hosts.replace);
    if (replacing || call_has(call, &hosts.remove)) {
        SCOPED(text_list_clear) struct text_list old = secret->companions;
        secret->companions = (struct text_list){0};
        for (size_t i = 0; i < old.count; i++) {
            char host[AUTHORITY_TEXT_SIZE];
            struct slice path = path_at_vendor(secret, old.items[i], host);
            bool moves = replacing && path.length;
            bool stays = !replacing && (!path.length || text_list_has(&secret->hosts, host));
            if ((moves && !move_companion(secret, path, &secret->companions)) ||
                (stays && !text_list_add(&secret->companions, old.items[i])))
                return error_set(&call->error, "out of memory");
        }
    }
    return setting_apply_list(call, &companions, &secret->companions);
}

static bool apply_destinations(struct call *call, struct secret_record *secret)
{
    if (call_switch(call, &guard_only_option, false)) {
        if (call_has(call, &hosts.replace) || call_has(call, &hosts.add))
            return call_misuse(call, "a secret that is --guard-only is never sent: drop --host");
        text_list_clear(&secret->hosts);
        text_list_clear(&secret->companions);
        text_list_clear(&secret->slots);
        text_list_clear(&secret->methods);
    }
    if (!setting_apply_list(call, &hosts, &secret->hosts) || !apply_companions(call, secret) ||
        !apply_slots(call, secret) || !setting_apply_list(call, &method_setting, &secret->methods))
        return false;
    if (!secret->hosts.count && !secret->guard_only && secret->preset &&
        !secret->login.usual_hosts.count)
        return call_misuse(call, "the preset %s has no host of its own: give --host",
                           secret->preset);
    return secret->hosts.count || secret->guard_only ||
           call_misuse(
               call,
               "a secret needs a destination: give --host or --preset, or --guard-only for one "
               "that is never sent");
}

bool secret_apply_settings(struct call *call, struct secret_record *secret, int64_t now_ms)
{
    secret->allow_private = call_switch(call, &private_option, secret->allow_private);
    secret->allow_foreign = call_switch(call, &allow_foreign_option, secret->allow_foreign);
    secret->keep_cookies = call_switch(call, &keep_cookies_option, secret->keep_cookies);
    secret->guard_only = call_switch(call, &guard_only_option, secret->guard_only);
    if (call_switch(call, &forget_returns_option, false))
        text_list_clear(&secret->returned_by);
    if (call_switch(call, &forget_realms_option, false))
        text_list_clear(&secret->realms);
    return secret_apply_kind_options(call, secret, call_has(call, &hosts.replace)) &&
           apply_destinations(call, secret) && apply_texts(call, secret) &&
           (kind_check(secret, &call->error) || call_blame(call, NULL)) &&
           setting_apply_ttl(call, now_ms, &secret->expires_ms) &&
           limits_apply_rate(call, &secret->rate) && limits_apply_uses(call, &secret->uses) &&
           setting_apply_list(call, &require_json_setting, &secret->require_json) &&
           setting_apply_list(call, &minting, &secret->minting) &&
           setting_apply_on_leak(call, &secret->mask_leaks);
}

void secret_warn_of_host(const char *text)
{
    struct pattern pattern;
    struct error ignored;
    if (!pattern_parse(slice_of(text), PATTERN_SECRET, &pattern, &ignored))
        return;
    if (pattern.hosts == PATTERN_SUBDOMAINS)
        text_notice("warning: the wildcard %s sends the secret to whoever owns a subdomain, "
                    "and strangers often can; name the hosts if you can",
                    text);
    if (pattern.has_scheme && pattern.scheme == SCHEME_HTTP)
        text_notice("warning: %s sends the secret unencrypted, to an unverified server", text);
}

static void warn_of_hosts(const struct call *call, const struct cli_option *option)
{
    for (size_t i = 0; i < call_count(call, option); i++)
        secret_warn_of_host(call_value_at(call, option, i));
}

void secret_warn_of_settings(const struct call *call)
{
    warn_of_hosts(call, &hosts.replace);
    warn_of_hosts(call, &hosts.add);
}

static bool keeps_all(const struct text_list *before, const struct text_list *after)
{
    for (size_t i = 0; i < before->count; i++) {
        if (!text_list_has(after, before->items[i]))
            return false;
    }
    return true;
}

static bool limits_narrow(const struct secret_record *before, const struct secret_record *after)
{
    return keeps_all(&before->require_json, &after->require_json) &&
           keeps_all(&before->minting, &after->minting) &&
           rate_narrows(before->rate, after->rate) &&
           (!before->uses || (after->uses && after->uses <= before->uses));
}

bool secret_only_narrows(const struct secret_record *before, const struct secret_record *after)
{
    if (after->guard_only)
        return true;
    /* A slot that is dropped is no longer checked for foreign credentials. */
    bool same_slots = setting_list_narrows(&slots, &before->slots, &after->slots) &&
                      setting_list_narrows(&slots, &after->slots, &before->slots);
    return same_slots && limits_narrow(before, after) && secret_same_kind_options(before, after) &&
           setting_list_narrows(&hosts, &before->hosts, &after->hosts) &&
           setting_list_narrows(&companions, &before->companions, &after->companions) &&
           setting_list_narrows(&method_setting, &before->methods, &after->methods) &&
           setting_ttl_narrows(before->expires_ms, after->expires_ms) &&
           after->allow_private <= before->allow_private &&
           after->allow_foreign <= before->allow_foreign &&
           after->returned_by.count == before->returned_by.count &&
           after->realms.count == before->realms.count &&
           after->keep_cookies <= before->keep_cookies && after->mask_leaks <= before->mask_leaks;
}

static const char *status_of(const struct secret_record *secret, int64_t now_ms)
{
    if (secret->guard_only)
        return "guard-only";
    if (secret->paused)
        return "paused";
    return record_is_expired(secret->expires_ms, now_ms) ? "expired" : "active";
}

bool secret_describe_usage(const struct home *home, const struct secret_record *secret,
                           struct properties *properties, struct error *error)
{
    int64_t used = 0;
    if (secret->uses && !meter_read_uses(home, &secret->record, &used, error))
        return false;
    int64_t left = used < secret->uses ? secret->uses - used : 0;
    properties_add(properties, (struct property){"uses_left", PROPERTY_NUMBER,
                                                 .number = secret->uses ? left : -1});
    int64_t value_expires_ms = kind_value_expiry_ms(secret);
    for (struct property *property = properties->items; property->key; property++) {
        struct slice key = slice_of(property->key);
        if (slice_equal(key, SLICE("expires")) && value_expires_ms &&
            setting_ttl_narrows(property->wall_ms, value_expires_ms))
            property->wall_ms = value_expires_ms;
        if (!slice_equal(key, SLICE("status")) || !text_equal(property->text, "active"))
            continue;
        if (record_is_expired(value_expires_ms, clock_wall_ms()))
            property->text = "expired";
        else if (secret->uses && !left)
            property->text = "exhausted";
    }
    return true;
}

struct properties secret_describe(const struct secret_record *secret, int64_t now_ms)
{
    return (struct properties){{
        {"name", PROPERTY_TEXT, .text = secret->record.name, .incidental = true},
        {"status", PROPERTY_TEXT, .text = status_of(secret, now_ms), .incidental = true},
        {"kind", PROPERTY_TEXT, .text = kind_of(secret)->name, .incidental = !secret->kind},
        {"kind_options", PROPERTY_LIST, .list = &secret->kind_options},
        {"env", PROPERTY_TEXT, .text = secret->env},
        {"placeholder", PROPERTY_TEXT, .text = secret->placeholder, .incidental = true},
        {"hosts", PROPERTY_LIST, .list = &secret->hosts, .absent = "none"},
        {"companions", PROPERTY_LIST, .list = &secret->companions},
        {"slots", PROPERTY_LIST, .list = &secret->slots, .absent = "default"},
        {"methods", PROPERTY_LIST, .list = &secret->methods, .absent = "any"},
        {"private", PROPERTY_SWITCH, .on = secret->allow_private},
        {"on_leak", PROPERTY_TEXT, .text = setting_on_leak_name(secret->mask_leaks)},
        {"allow_foreign", PROPERTY_SWITCH, .on = secret->allow_foreign && !secret->captured.agent},
        {"keep_cookies", PROPERTY_SWITCH, .on = secret->keep_cookies},
        {"guard_only", PROPERTY_SWITCH, .on = secret->guard_only},
        {"require_json", PROPERTY_LIST, .list = &secret->require_json},
        {"minting", PROPERTY_LIST, .list = &secret->minting},
        {"rate", PROPERTY_TEXT, .text = secret->rate},
        {"uses", PROPERTY_NUMBER, .number = secret->uses ? secret->uses : -1},
        {"paused", PROPERTY_SWITCH, .on = secret->paused},
        {"preset", PROPERTY_TEXT, .text = secret->preset},
        {"returned_by", PROPERTY_LIST, .list = &secret->returned_by},
        {"realms", PROPERTY_LIST, .list = &secret->realms},
        {"captured_for", PROPERTY_TEXT, .text = secret->captured.agent},
        {"created", PROPERTY_MOMENT, .wall_ms = secret->record.created_ms, .incidental = true},
        {"rotated", PROPERTY_MOMENT, .wall_ms = secret->rotated_ms, .absent = "never"},
        {"expires", PROPERTY_MOMENT, .wall_ms = secret->expires_ms, .absent = "never"},
    }};
}
