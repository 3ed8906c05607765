/* `operator add`, `list`, `show`, `edit`, `rotate` and `rm`. */
#include <string.h>

#include "proxy/base/clock.h"
#include "proxy/base/text.h"
#include "proxy/cli/commands.h"
#include "proxy/cli/property.h"
#include "proxy/cli/settings.h"

static const struct cli_option role_option = {"role", "ROLE",
                                              .help = "admin, issuer, approver or auditor"};
static const struct list_setting grants = {
    .replace = {"secret", "NAME", true, .help = "An issuer may grant this secret", "secrets"},
    .add = {"add-secret", "NAME", true, .help = "Let it grant one more"},
    .remove = {"remove-secret", "NAME", true, .help = "Withdraw one, from its agents too"},
};

static bool read_role(struct call *call, struct record *draft)
{
    const char *name = call_value(call, &role_option);
    SCOPED(json_free) cJSON *role = name ? cJSON_CreateString(name) : NULL;
    return !name ||
           record_set_field(draft, record_find_field(&operator_record_type, SLICE("role")), role) ||
           call_misuse(call, "--role must be %s", role_option.help);
}

static bool run_add(struct call *call)
{
    const struct record_type *type = &operator_record_type;
    if (!call_has(call, &role_option))
        return call_misuse(call, "give --role: %s", role_option.help);
    char token[OPERATOR_TOKEN_SIZE];
    SCOPED(operator_record_release) struct operator_record added = {0};
    bool is_added =
        setting_check_name(call, type) &&
        record_init(&added.record, call->operands[0], clock_wall_ms(), &call->error) &&
        read_role(call, &added.record) && settings_apply(call, type, &added.record) &&
        operator_token_new(token, &call->error) &&
        operator_record_set_token(&added, token, &call->error) &&
        call_apply_one(call, (struct admin_op){ADMIN_ADD, type, .record = &added.record}, NULL) &&
        output_line(token, &call->error);
    explicit_bzero(token, sizeof token);
    return is_added;
}

const struct command operator_add_command = {
    .name = "operator add",
    .operands = "NAME",
    .summary = "Add someone who may use the API, and print their token, once",
    .example = "coatcheck operator add scheduler --role issuer --secret API_KEY",
    .options = OPTIONS(&role_option, &grants.replace, &ttl_option),
    .run = run_add,
    .remote = {PLACE_SERVER, .needs = PERMIT_ADMIN},
};

const struct command operator_rm_command = {
    .name = "operator rm",
    .operands = "NAME",
    .summary = "Remove an operator, and the agents that it has issued",
    .example = "coatcheck operator rm scheduler",
    .run = call_apply_verb,
    .verb = ADMIN_REMOVE,
    .type = &operator_record_type,
    .remote = {PLACE_SERVER, .needs = PERMIT_ADMIN},
};
