#include "proxy/cli/secret_settings.h"

#include <stdlib.h>

#include "proxy/base/text.h"
#include "proxy/cli/preset.h"
#include "proxy/cli/settings.h"
#include "proxy/cli/value.h"
#include "proxy/policy/model/kind.h"
#include "proxy/policy/model/pattern.h"
#include "tokenizer/swap/placeholder.h"
#include "tokenizer/swap/slot.h"

static bool check_host(const char *text, struct error *error)
{
    struct pattern pattern;
    return pattern_parse(slice_of(text), PATTERN_SECRET, &pattern, error);
}

static bool check_slot(const char *text, struct error *error)
{
    struct slot slot;
    return slot_parse(slice_of(text), &slot, error);
}

static bool check_placeholder(const char *text, struct error *error)
{
    return placeholder_check(slice_of(text), error);
}

/* These three depend on each other and on the kind's options, so apply_destinations sets them. */
static const struct list_setting hosts = {
    {"host", "PATTERN", true, .help = "Where it may go: [SCHEME://]HOST[:PORT][/PATH]",
     .check = check_host},
    {"add-host", "PATTERN", true, .help = "Add to the destinations"},
    {"remove-host", "PATTERN", true, .help = "Remove from the destinations"},
    .check_new = setting_check_host,
};
static const struct list_setting companions = {
    {"companion", "PATTERN", true, .help = "Allowed with it; takes tokens of its own",
     .check = check_host},
    {"add-companion", "PATTERN", true, .help = "Add to the companions"},
    {"remove-companion", "PATTERN", true, .help = "Remove from the companions"},
    .check_new = setting_check_host,
};
static const struct list_setting slots = {
    {"in", "SLOT", true, .help = "Its place in a request; or default", .clear_word = "default",
     check_slot},
    {"add-in", "SLOT", true, .help = "Add to the slots"},
    {"remove-in", "SLOT", true, .help = "Remove from the slots"},
    .check_new = setting_check_slot,
};

static const struct list_setting minting = {
    .replace = {"minting", "CALL", true, .help = "Refuse this call, as in 'POST /v1/keys'; or none",
                "minting", "none", minting_check_line},
    .add = {"add-minting", "CALL", true, .help = "Add to the calls that mint credentials"},
    .remove = {"remove-minting", "CALL", true, .help = "Remove from those calls"},
};
static const struct cli_option env_option = {
    "env", "VAR", .help = "The agent's variable for it; by default its name", "env"};
static const struct cli_option placeholder_option = {
    "placeholder", "TEXT", .help = "Use this placeholder in place of a random one", "placeholder",
    .check = check_placeholder};
static const struct cli_option allow_foreign_option = {
    "allow-foreign", .help = "Let other credentials go to its destinations", "allow_foreign"};
static const struct cli_option keep_cookies_option = {
    "keep-cookies", .help = "Keep Set-Cookie in responses to requests with it", "keep_cookies"};
static const struct cli_option guard_only_option = {
    "guard-only", .help = "Never send it; only keep it from leaving", "guard_only"};
static const struct cli_option uses_option = {
    "uses", "N", .help = "At most N requests in all; or unlimited", "uses", "unlimited"};

static const struct cli_option preset_option = {"preset", "NAME",
                                                .help = "Start from this preset; or none"};
static const struct cli_option forget_returns_option = {
    "forget-returns", .help = "Let its placeholder be written to the hosts that returned it"};
static const struct cli_option forget_realms_option = {
    "forget-realms", .help = "Forget where registries said that their tokens are issued"};
static const struct cli_option kind_option = {
    "kind", "KIND", .help = "static (the default), hmac, aws, oauth2, github-app or google"};

/* Each has the name of a `struct kind_option`. Kinds may share one. */
static const struct cli_option hash_option = {
    "hash", "NAME", .help = "hmac: sha256 (the default), sha1, sha384, sha512"};
static const struct cli_option signature_option = {
    "signature", "FORMAT", .help = "hmac: the header's value, with {hex} or {base64}"};
static const struct cli_option region_option = {"region", "NAME", true,
                                                .help = "aws: sign only for these regions; or any",
                                                .clear_word = "any"};
static const struct cli_option service_option = {
    "service", "NAME", true, .help = "aws: sign only for these services; or any",
    .clear_word = "any"};
static const struct cli_option bucket_option = {
    "bucket", "NAME", true, .help = "aws: open these S3 buckets; or none", .clear_word = "none"};
static const struct cli_option mask_toward_option = {
    "mask-toward", "SERVICE", true, .help = "aws: mask leaks toward these services; or none",
    .clear_word = "none"};
static const struct cli_option token_url_option = {"token-url", "URL",
                                                   .help = "oauth2: the token endpoint"};
static const struct cli_option scope_option = {
    "scope", "SCOPE", true, .help = "oauth2, google: ask for these scopes; or none",
    .clear_word = "none"};
static const struct cli_option client_auth_option = {
    "client-auth", "HOW",
    .help = "oauth2: the client's secret goes in basic (the default) or body"};
static const struct cli_option param_option = {"param", "NAME=VALUE", true,
                                               .help = "oauth2: add to the token request; or none",
                                               .clear_word = "none"};
static const struct cli_option app_id_option = {"app-id", "ID",
                                                .help = "github-app: the app's ID or client ID"};
static const struct cli_option installation_option = {
    "installation", "ID", .help = "github-app: the installation's number"};
static const struct cli_option repository_option = {
    "repository", "NAME", true, .help = "github-app: limit tokens to these; or any",
    .clear_word = "any"};
static const struct cli_option permission_option = {
    "permission", "NAME=LEVEL", true, .help = "github-app: limit tokens to these; or any",
    .clear_word = "any"};
static const struct cli_option api_url_option = {
    "api-url", "URL", .help = "github-app: the API of an Enterprise server"};
static const struct cli_option subject_option = {"subject", "EMAIL",
                                                 .help = "google: act as this user of the domain"};
static const struct cli_option project_option = {
    "project", "ID", .help = "google: the project for the agent's tools"};

#define KIND_OPTIONS                                                                               \
    &hash_option, &signature_option, &region_option, &service_option, &bucket_option,              \
        &mask_toward_option, &token_url_option, &scope_option, &client_auth_option, &param_option, \
        &app_id_option, &installation_option, &repository_option, &permission_option,              \
        &api_url_option, &subject_option, &project_option

#define SHARED_OPTIONS                                                                             \
    &hosts.replace, &companions.replace, &slots.replace, &method_setting.replace, &env_option,     \
        &ttl_option, &placeholder_option, &private_option, &on_leak_option, &allow_foreign_option, \
        &keep_cookies_option, &guard_only_option, &rate_option, &uses_option, &tokens_option,      \
        &require_json_setting.replace, &action_setting.replace, &minting.replace, KIND_OPTIONS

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
    &action_setting.add,
    &action_setting.remove,
    &forget_returns_option,
    &forget_realms_option,
    &minting.add,
    &minting.remove,
    NULL,
};

bool secret_choose_kind(struct call *call, const struct preset *preset, const char **kind)
{
    const char *name = call_value(call, &kind_option);
    const struct kind *chosen =
        kind_find(!name && preset ? preset->secret.kind : name, &call->error);
    if (!chosen)
        return call_blame(call, &kind_option);
    /* A minted token goes wherever a static one would. */
    if (preset && chosen != kind_find(preset->secret.kind, &call->error) &&
        (preset->secret.kind || !chosen->request_token))
        return call_misuse(call, "the preset %s is for another kind of secret; add --preset none",
                           preset->name);
    *kind = chosen == &static_kind ? NULL : chosen->name;
    return true;
}

static void drop_values(struct text_list *options, const char *name)
{
    for (size_t i = options->count; i--;) {
        struct slice line = slice_of(options->items[i]);
        if (slice_equal(slice_cut(&line, '='), slice_of(name)))
            text_list_remove(options, options->items[i]);
    }
}

static bool apply_kind_option(struct call *call, const struct cli_option *option,
                              struct secret_record *secret)
{
    drop_values(&secret->kind_options, option->name);
    if (option->clear_word && call_count(call, option) == 1 &&
        text_equal(call_value(call, option), option->clear_word))
        return true;
    const char *value = NULL;
    for (size_t i = 0; (value = call_value_at(call, option, i)); i++) {
        if (!kind_add_option(secret, option->name, value))
            return error_no_memory(&call->error);
    }
    return true;
}

/* Only by the difference, so that what the operator has added or removed stays so. */
static bool move_hosts(struct call *call, struct secret_record *secret,
                       const struct text_list *before)
{
    SCOPED(text_list_clear) struct text_list after = {0};
    if (!kind_list_hosts(secret, &after, &call->error))
        return call_blame(call, NULL);
    for (size_t i = 0; i < before->count; i++) {
        if (!text_list_has(&after, before->items[i]))
            text_list_remove(&secret->hosts, before->items[i]);
    }
    for (size_t i = 0; i < after.count; i++) {
        if (!text_list_has(before, after.items[i]) &&
            !text_list_add(&secret->hosts, after.items[i]))
            return error_no_memory(&call->error);
    }
    return true;
}

/*
 * Each option that the call gives replaces all of its values. Hosts that the kind made follow its
 * options, unless the call has hosts of its own.
 */
static bool apply_kind_options(struct call *call, struct secret_record *secret, bool has_hosts)
{
    bool hosts_follow = kind_has_hosts(kind_of(secret)) && !has_hosts && !secret->guard_only &&
                        (!secret->hosts.count || secret->hosts_follow_kind);
    secret->hosts_follow_kind = hosts_follow;
    SCOPED(text_list_clear) struct text_list before = {0};
    if (hosts_follow && secret->hosts.count && !kind_list_hosts(secret, &before, &call->error))
        return false;
    /* A new secret has no hosts yet, and the options of its preset are as new as those typed. */
    SCOPED(text_list_clear) struct text_list stored = {0};
    if (secret->hosts.count && !text_list_add_all(&stored, &secret->kind_options))
        return error_no_memory(&call->error);

    if (call_has(call, &on_leak_option))
        drop_values(&secret->kind_options, mask_toward_option.name);
    for (const struct cli_option *const *option = OPTIONS(KIND_OPTIONS); *option; option++) {
        if (call_has(call, *option) && !apply_kind_option(call, *option, secret))
            return false;
    }
    if (!kind_check_options(secret, &call->error))
        return call_blame(call, NULL);
    /* To name the same services again is to ask for the hosts that they have by now. */
    if (call_has(call, &service_option) && text_list_same(&stored, &secret->kind_options))
        text_list_clear(&before);
    return (!hosts_follow || move_hosts(call, secret, &before)) &&
           (kind_check_new_options(secret, &stored, &call->error) || call_blame(call, NULL));
}

static bool apply_list(struct call *call, const struct list_setting *setting, const char *key,
                       struct secret_record *secret)
{
    return setting_apply_list(call, setting, record_find_field(&secret_record_type, slice_of(key)),
                              &secret->record);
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
        if (!text_list_add(&secret->slots, buffer_string(&text)) || text.failed)
            return error_no_memory(&call->error);
    }
    return apply_list(call, &slots, "slots", secret);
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
    const struct kind *kind = kind_find(call_value(call, &kind_option), ERROR_IGNORED);
    name = !name && kind ? kind->preset : name;
    if (!name) {
        const char *variable = call_value(call, &env_option);
        *preset = preset_list_find_variable(preset_list, variable ? variable : call->operands[0]);
        return !*preset || preset_check_patterns(*preset, &call->error);
    }
    *preset = preset_require(call, preset_list, name);
    return *preset && preset_check_patterns(*preset, &call->error) &&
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
        if (!pattern_parse(slice_of(host), PATTERN_SECRET, &pattern, ERROR_IGNORED) ||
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
                return error_no_memory(&call->error);
        }
    }
    return apply_list(call, &companions, "companions", secret);
}

static bool apply_destinations(struct call *call, struct secret_record *secret)
{
    if (!apply_list(call, &hosts, "hosts", secret) || !apply_companions(call, secret) ||
        !apply_slots(call, secret))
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

bool secret_apply_settings(struct call *call, struct secret_record *secret)
{
    if (call_switch(call, &guard_only_option, false)) {
        if (call_has(call, &hosts.replace) || call_has(call, &hosts.add))
            return call_misuse(call, "a secret that is --guard-only is never sent: drop --host");
        text_list_clear(&secret->hosts);
        text_list_clear(&secret->companions);
        text_list_clear(&secret->slots);
        text_list_clear(&secret->methods);
        text_list_clear(&secret->actions);
        free(secret->token_budget);
        secret->token_budget = NULL;
    }
    if (call_switch(call, &forget_returns_option, false))
        text_list_clear(&secret->returned_by);
    if (call_switch(call, &forget_realms_option, false))
        text_list_clear(&secret->realms);
    return settings_apply(call, &secret_record_type, &secret->record) &&
           apply_kind_options(call, secret, call_has(call, &hosts.replace)) &&
           apply_destinations(call, secret) &&
           (((!secret->env || variable_check_free(secret->env, &call->error)) &&
             kind_check(secret, &call->error)) ||
            call_blame(call, NULL));
}

void secret_warn_of_settings(const struct call *call)
{
    for (const struct cli_option *const *option = OPTIONS(&hosts.replace, &hosts.add); *option;
         option++) {
        for (size_t i = 0; i < call_count(call, *option); i++)
            setting_warn_of_host(call_value_at(call, *option, i));
    }
}

void secret_warn_of_value(const struct secret_record *secret, const struct secret *value)
{
    SCOPED(kind_key_release) struct kind_key key = {0};
    /* White space around a document, or in a key file, is no mistake. */
    if (kind_key_read(&key, secret, value, ERROR_IGNORED) && !key.kind->read)
        value_warn(value, key.kind == &static_kind && !secret->guard_only);
}

bool secret_load(struct call *call, struct home *home, struct secret_record *secret)
{
    SCOPED(store_abort) struct store_txn *txn = call_begin_reading(call, home);
    return txn && secret_record_get(txn, call->operands[0], secret, &call->error);
}
