/* `identity add`, `list`, `show`, `edit` and `rm`. */
#include "proxy/base/clock.h"
#include "proxy/base/text.h"
#include "proxy/cli/commands.h"
#include "proxy/cli/input.h"
#include "proxy/cli/property.h"
#include "proxy/cli/settings.h"
#include "proxy/oidc/jwks.h"

static const struct cli_option issuer_option = {
    "issuer", "URL", .help = "Who signs the tokens, exactly as in their \"iss\"", "issuer"};
static const struct cli_option audience_option = {
    "audience", "TEXT", .help = "What their \"aud\" must have", "audience"};
static const struct list_setting claims = {
    .replace = {"claim", "NAME=GLOB", true, .help = "What a claim must match", "claims"},
    .add = {"add-claim", "NAME=GLOB", true, .help = "Add to the claims"},
    .remove = {"remove-claim", "NAME=GLOB", true, .help = "Remove from the claims"},
};
static const struct cli_option jwks_option = {
    "jwks", "FILE", .help = "The issuer's public keys; or none, to have them fetched"};
static const struct list_setting grants = {
    .replace = {"secret", "NAME", true, .help = "Grant this secret to its agents", "secrets"},
    .add = {"add-secret", "NAME", true, .help = "Grant one more secret"},
    .remove = {"remove-secret", "NAME", true, .help = "Withdraw a secret"},
};
static const struct cli_option lifetime_option = {
    "ttl", "DURATION", .help = "Each agent ends after this, at most 24h; by default 1h",
    "lifetime"};
static const struct cli_option max_agents_option = {
    "max-agents", "N", .help = "At most N agents of one subject at a time; or default, for 64",
    "max_agents", "default"};

#define SETTINGS                                                                      \
    &issuer_option, &audience_option, &claims.replace, &jwks_option, &grants.replace, \
        &lifetime_option, &max_agents_option, &source_setting.replace, &rate_option,  \
        &tokens_option, &action_setting.replace, &strict_option

struct identity_settings {
    struct call *call;
    struct buffer keys; /* of --jwks, read before the home is locked */
};

static void identity_settings_release(struct identity_settings *settings)
{
    buffer_release(&settings->keys);
}

static const struct input keys_input = {"jwks", JWKS_INPUT_MAX, .is_text_file = true,
                                        .option = &jwks_option};

static bool read_keys(struct call *call, struct identity_settings *settings)
{
    *settings = (struct identity_settings){call, BUFFER_UP_TO(JWKS_INPUT_MAX)};
    const char *path = call_value(call, &jwks_option);
    return !path || text_equal(path, "none") || input_get(call, &keys_input, &settings->keys);
}

static bool apply_settings(void *context, struct record *draft, struct error *error)
{
    struct identity_settings *settings = context;
    struct call *call = settings->call;
    struct identity_record *identity = (struct identity_record *)draft;
    const char *path = call_value(call, &jwks_option);
    const char *keys = text_equal(path, "none") ? NULL : buffer_string(&settings->keys);
    if ((!path || record_set_text(&identity->jwks, keys, &call->error)) &&
        settings_apply(call, &identity_record_type, draft) &&
        (identity_record_check(identity, &call->error) || call_blame(call, NULL)))
        return true;
    *error = call->error;
    return false;
}

static bool run_add(struct call *call)
{
    const struct record_type *type = &identity_record_type;
    if (!call_has(call, &issuer_option) || !call_has(call, &audience_option) ||
        !call_has(call, &claims.replace))
        return call_misuse(call, "give --issuer, --audience and at least one --claim");
    SCOPED(identity_settings_release) struct identity_settings settings = {0};
    SCOPED(identity_record_release) struct identity_record added = {0};
    return setting_check_name(call, type) && read_keys(call, &settings) &&
           record_init(&added.record, call->operands[0], clock_wall_ms(), &call->error) &&
           apply_settings(&settings, &added.record, &call->error) &&
           call_apply_one(call, (struct admin_op){ADMIN_ADD, type, .record = &added.record}, NULL);
}

const struct command identity_add_command = {
    .name = "identity add",
    .operands = "NAME",
    .summary = "Let workloads with certain OIDC tokens enrol as agents",
    .details = "A token must match every claim that is named, and one of the globs of each.\n"
               "* stands for any text. A nested claim is named as /kubernetes.io/namespace.\n"
               "If several identities trust a token, the first by name gets it.",
    .example = "coatcheck identity add ci --issuer https://token.actions.githubusercontent.com "
               "--audience coatcheck --claim repository=acme/app --secret API_KEY",
    .options = OPTIONS(SETTINGS),
    .run = run_add,
    .remote = {PLACE_SERVER, .needs = PERMIT_ADMIN, .inputs = INPUTS(&keys_input)},
};

static bool run_list(struct call *call)
{
    static const char *const columns[] = {"name", "issuer", "claims", "ttl", "secrets", NULL};
    SCOPED(home_close) struct home *home = call_open_home(call);
    return listing_print_records(call, home, &identity_record_type, columns, NULL);
}

const struct command identity_list_command = {
    .name = "identity list",
    .summary = "List the identities",
    .example = "coatcheck identity list",
    .options = OPTIONS(&json_option),
    .run = run_list,
    .remote = {PLACE_SERVER, .needs = PERMIT_READ},
};

const struct command identity_show_command = {
    .name = "identity show",
    .operands = "NAME",
    .summary = "Show an identity's settings",
    .example = "coatcheck identity show ci",
    .options = OPTIONS(&json_option),
    .run = run_show_record,
    .type = &identity_record_type,
    .remote = {PLACE_SERVER, .needs = PERMIT_READ},
};

static bool run_edit(struct call *call)
{
    SCOPED(identity_settings_release) struct identity_settings settings = {0};
    const struct admin_op op = {ADMIN_EDIT, &identity_record_type, call->operands[0],
                                .edit = apply_settings, .context = &settings};
    return setting_require_any(call) && read_keys(call, &settings) &&
           call_apply_one(call, op, NULL);
}

const struct command identity_edit_command = {
    .name = "identity edit",
    .operands = "NAME",
    .summary = "Change which tokens an identity trusts, or what its agents get",
    .details = "--claim, --secret, --from and --action replace their lists; --add-... and\n"
               "--remove-... adjust them.",
    .example = "coatcheck identity edit ci --add-claim ref=refs/heads/main",
    .options = OPTIONS(SETTINGS, &claims.add, &claims.remove, &grants.add, &grants.remove,
                       &source_setting.add, &source_setting.remove, &action_setting.add,
                       &action_setting.remove),
    .run = run_edit,
    .remote = {PLACE_SERVER, .needs = PERMIT_ADMIN, .inputs = INPUTS(&keys_input)},
};

const struct command identity_rm_command = {
    .name = "identity rm",
    .operands = "NAME",
    .summary = "Remove an identity, and the agents that it has enrolled",
    .example = "coatcheck identity rm ci",
    .run = call_apply_verb,
    .verb = ADMIN_REMOVE,
    .type = &identity_record_type,
    .remote = {PLACE_SERVER, .needs = PERMIT_ADMIN},
};
