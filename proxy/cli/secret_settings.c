#include "proxy/cli/secret_settings.h"

#include "proxy/admin/secret_draft.h"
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
    .check_new = typed_check_host,
};
static const struct list_setting companions = {
    {"companion", "PATTERN", true, .help = "Allowed with it; takes tokens of its own",
     .check = check_host},
    {"add-companion", "PATTERN", true, .help = "Add to the companions"},
    {"remove-companion", "PATTERN", true, .help = "Remove from the companions"},
    .check_new = typed_check_host,
};
static const struct list_setting slots = {
    {"in", "SLOT", true, .help = "Its place in a request; or default", .clear_word = "default",
     check_slot},
    {"add-in", "SLOT", true, .help = "Add to the slots"},
    {"remove-in", "SLOT", true, .help = "Remove from the slots"},
    .check_new = typed_check_slot,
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

/*
 * Each option that the call gives replaces all of its values. Hosts that the kind made follow its
 * options, unless the call has hosts of its own.
 */
static bool apply_kind_options(struct call *call, struct secret_record *secret)
{
    SCOPED(secret_record_release) struct secret_record earlier = {0};
    if (!record_copy(&secret_record_type, &earlier.record, &secret->record))
        return error_no_memory(&call->error);
    if (call_has(call, &on_leak_option))
        drop_values(&secret->kind_options, mask_toward_option.name);
    for (const struct cli_option *const *option = OPTIONS(KIND_OPTIONS); *option; option++) {
        if (call_has(call, *option) && !apply_kind_option(call, *option, secret))
            return false;
    }
    enum draft_hosts source = call_has(call, &service_option) ? HOSTS_RENEWED : HOSTS_UNTOUCHED;
    return secret_draft_follow_kind(secret, &earlier,
                                    call_has(call, &hosts.replace) ? HOSTS_GIVEN : source,
                                    &call->error) ||
           call_blame(call, NULL);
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

bool secret_choose_start(struct call *call, struct preset_list *preset_list,
                         const struct preset **preset, const char **kind)
{
    const char *variable = call_value(call, &env_option);
    const struct secret_start start = {
        call_value(call, &preset_option), call_value(call, &kind_option),
        variable ? variable : call->operands[0], call_switch(call, &guard_only_option, false)};
    if (secret_start_needs_presets(&start) && !preset_load_list(call, preset_list))
        return false;
    return (secret_start_choose_preset(&start, preset_list, preset, &call->error) ||
            call_blame(call, NULL)) &&
           (!*preset || preset_check_patterns(*preset, &call->error)) &&
           (secret_start_choose_kind(&start, *preset, kind, &call->error) ||
            call_blame(call, kind_find(start.kind, ERROR_IGNORED) ? NULL : &kind_option));
}

bool secret_is_told_destination(const struct call *call)
{
    return call_has(call, &hosts.replace) || call_has(call, &preset_option);
}

static bool apply_destinations(struct call *call, struct secret_record *secret)
{
    bool is_replacing = call_has(call, &hosts.replace);
    if (!apply_list(call, &hosts, "hosts", secret))
        return false;
    if ((is_replacing || call_has(call, &hosts.remove)) &&
        !secret_draft_move_companions(secret, is_replacing))
        return error_no_memory(&call->error);
    return apply_list(call, &companions, "companions", secret) && apply_slots(call, secret);
}

bool secret_apply_settings(struct call *call, struct secret_record *secret)
{
    if (call_switch(call, &guard_only_option, false)) {
        if (call_has(call, &hosts.replace) || call_has(call, &hosts.add))
            return call_misuse(call, "a secret that is --guard-only is never sent: drop --host");
        secret_draft_drop_destinations(secret);
    }
    if (call_switch(call, &forget_returns_option, false))
        text_list_clear(&secret->returned_by);
    if (call_switch(call, &forget_realms_option, false))
        text_list_clear(&secret->realms);
    return settings_apply(call, &secret_record_type, &secret->record) &&
           apply_kind_options(call, secret) && apply_destinations(call, secret) &&
           (secret_draft_check(secret, &call->error) || call_blame(call, NULL));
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
    struct error warning;
    if (!secret_value_is_guardable(secret, value, &warning))
        text_notice("warning: %s", warning.text);
}

bool secret_load(struct call *call, struct home *home, struct secret_record *secret)
{
    SCOPED(store_abort) struct store_txn *txn = call_begin_reading(call, home);
    return txn && secret_record_get(txn, call->operands[0], secret, &call->error);
}
