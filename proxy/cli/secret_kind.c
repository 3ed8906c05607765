#include "proxy/cli/secret_kind.h"

#include <string.h>

#include "proxy/cli/output.h"
#include "proxy/cli/settings.h"
#include "proxy/cli/value.h"
#include "proxy/policy/kind/kind.h"

const struct cli_option kind_option = {
    .name = "kind",
    .value = "KIND",
    .help = "static (the default), hmac, aws, oauth2, github-app or google",
};
const struct cli_option hash_option = {
    .name = "hash",
    .value = "NAME",
    .help = "hmac: sha256 (the default), sha1, sha384, sha512",
};
const struct cli_option signature_option = {
    .name = "signature",
    .value = "FORMAT",
    .help = "hmac: the header's value, with {hex} or {base64}",
};
const struct cli_option region_option = {
    .name = "region",
    .value = "NAME",
    .repeats = true,
    .help = "aws: sign only for these regions; or any",
};
const struct cli_option service_option = {
    .name = "service",
    .value = "NAME",
    .repeats = true,
    .help = "aws: sign only for these services; or any",
};
const struct cli_option bucket_option = {
    .name = "bucket",
    .value = "NAME",
    .repeats = true,
    .help = "aws: open these S3 buckets; or none",
};
const struct cli_option mask_toward_option = {
    .name = "mask-toward",
    .value = "SERVICE",
    .repeats = true,
    .help = "aws: mask leaks toward these services; or none",
};
const struct cli_option token_url_option = {
    .name = "token-url",
    .value = "URL",
    .help = "oauth2: the token endpoint",
};
const struct cli_option scope_option = {
    .name = "scope",
    .value = "SCOPE",
    .repeats = true,
    .help = "oauth2, google: ask for these scopes; or none",
};
const struct cli_option client_auth_option = {
    .name = "client-auth",
    .value = "HOW",
    .help = "oauth2: the client's secret goes in basic (the default) or body",
};
const struct cli_option param_option = {
    .name = "param",
    .value = "NAME=VALUE",
    .repeats = true,
    .help = "oauth2: add to the token request; or none",
};
const struct cli_option app_id_option = {
    .name = "app-id",
    .value = "ID",
    .help = "github-app: the app's ID or client ID",
};
const struct cli_option installation_option = {
    .name = "installation",
    .value = "ID",
    .help = "github-app: the installation's number",
};
const struct cli_option repository_option = {
    .name = "repository",
    .value = "NAME",
    .repeats = true,
    .help = "github-app: limit tokens to these; or any",
};
const struct cli_option permission_option = {
    .name = "permission",
    .value = "NAME=LEVEL",
    .repeats = true,
    .help = "github-app: limit tokens to these; or any",
};
const struct cli_option api_url_option = {
    .name = "api-url",
    .value = "URL",
    .help = "github-app: the API of an Enterprise server",
};
const struct cli_option subject_option = {
    .name = "subject",
    .value = "EMAIL",
    .help = "google: act as this user of the domain",
};
const struct cli_option project_option = {
    .name = "project",
    .value = "ID",
    .help = "google: the project for the agent's tools",
};

const char *secret_preset_of_kind(const struct call *call)
{
    struct error ignored;
    const struct kind *kind = kind_find(call_value(call, &kind_option), &ignored);
    return kind ? kind->preset : NULL;
}

bool secret_choose_kind(struct call *call, const struct preset *preset, const char **kind)
{
    const char *name = call_value(call, &kind_option);
    const struct kind *chosen =
        kind_find(!name && preset ? preset->secret.kind : name, &call->error);
    if (!chosen)
        return call_blame(call, &kind_option);
    /* A minted token goes wherever a static one would. */
    if (preset && chosen != kind_find(preset->secret.kind, &call->error) &&
        (preset->secret.kind || !chosen->minter))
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

/* Only the word that ends the option's help, since `none` must not lift a limit. */
static bool clears(const struct cli_option *option, const char *value)
{
    return strcmp(strrchr(option->help, ' ') + 1, value) == 0;
}

static bool apply_option(struct call *call, const struct cli_option *option,
                         struct secret_record *secret)
{
    drop_values(&secret->kind_options, option->name);
    if (option->repeats && call_count(call, option) == 1 &&
        clears(option, call_value(call, option)))
        return true;
    const char *value = NULL;
    for (size_t i = 0; (value = call_value_at(call, option, i)); i++) {
        if (!kind_add_option(secret, option->name, value))
            return error_set(&call->error, "out of memory");
    }
    return true;
}

/* Only by the difference, so that what the operator has added or removed stays so. */
static bool move_hosts(struct call *call, struct secret_record *secret,
                       const struct text_list *before)
{
    SCOPED(text_list_clear) struct text_list after = {0};
    if (!kind_of(secret)->list_hosts(secret, &after, &call->error))
        return call_blame(call, NULL);
    for (size_t i = 0; i < before->count; i++) {
        if (!text_list_has(&after, before->items[i]))
            text_list_remove(&secret->hosts, before->items[i]);
    }
    for (size_t i = 0; i < after.count; i++) {
        if (!text_list_has(before, after.items[i]) &&
            !text_list_add(&secret->hosts, after.items[i]))
            return error_set(&call->error, "out of memory");
    }
    return true;
}

bool secret_apply_kind_options(struct call *call, struct secret_record *secret, bool has_hosts)
{
    const struct kind *kind = kind_of(secret);
    bool hosts_follow = kind->list_hosts && !has_hosts && !secret->guard_only &&
                        (!secret->hosts.count || secret->hosts_follow_kind);
    secret->hosts_follow_kind = hosts_follow;
    SCOPED(text_list_clear) struct text_list before = {0};
    if (hosts_follow && secret->hosts.count && !kind->list_hosts(secret, &before, &call->error))
        return false;
    /* A new secret has no hosts yet, and the options of its preset are as new as those typed. */
    SCOPED(text_list_clear) struct text_list stored = {0};
    if (secret->hosts.count && !text_list_add_all(&stored, &secret->kind_options))
        return error_set(&call->error, "out of memory");

    if (call_has(call, &on_leak_option))
        drop_values(&secret->kind_options, mask_toward_option.name);
    for (const struct cli_option *const *option = OPTIONS(KIND_OPTIONS); *option; option++) {
        if (call_has(call, *option) && !apply_option(call, *option, secret))
            return false;
    }
    if (kind_of(secret)->minter)
        minted_void(&secret->minted);
    if (!kind_check_options(secret, &call->error))
        return call_blame(call, NULL);
    /* To name the same services again is to ask for the hosts that they have by now. */
    if (call_has(call, &service_option) && text_list_same(&stored, &secret->kind_options))
        text_list_clear(&before);
    return (!hosts_follow || move_hosts(call, secret, &before)) &&
           (kind_check_new_options(secret, &stored, &call->error) || call_blame(call, NULL));
}

bool secret_same_kind_options(const struct secret_record *a, const struct secret_record *b)
{
    bool same = a->kind_options.count == b->kind_options.count;
    for (size_t i = 0; same && i < a->kind_options.count; i++)
        same = text_list_has(&b->kind_options, a->kind_options.items[i]);
    return same;
}

void secret_warn_of_value(const struct secret_record *secret, const struct secret *value)
{
    SCOPED(kind_key_release) struct kind_key key = {0};
    struct error ignored;
    /* White space around a document, or in a key file, is no slip. */
    if (kind_key_read(&key, secret, value, &ignored) && !key.kind->read)
        value_warn(value, key.kind == &static_kind && !secret->guard_only);
}
