/* `operator add`, `list`, `show`, `edit`, `rotate` and `rm`. */
#include <string.h>

#include "proxy/base/clock.h"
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

static bool apply_settings(void *context, struct record *draft, struct error *error)
{
    struct call *call = context;
    struct operator_record *record = (struct operator_record *)draft;
    if (!read_role(call, draft))
        return error_set(error, "%s", call->error.text);
    /* One that is an issuer no more has nothing to grant. */
    if (record->role != OPERATOR_ISSUER)
        text_list_clear(&record->secrets);
    if (settings_apply(call, &operator_record_type, draft) &&
        (operator_record_check(record, &call->error) || call_blame(call, NULL)))
        return true;
    *error = call->error;
    return false;
}

static bool print_token(struct call *call, const char *token)
{
    if (!call->as_json)
        return output_line(token, &call->error);
    json_open(&call->json, NULL, '{');
    json_string(&call->json, "name", call->operands[0]);
    json_string(&call->json, "token", token);
    json_close(&call->json, '}');
    return output_json(&call->json, &call->error);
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
        operator_token_new(token, &call->error) &&
        operator_record_set_token(&added, token, &call->error) &&
        apply_settings(call, &added.record, &call->error) &&
        call_apply_one(call, (struct admin_op){ADMIN_ADD, type, .record = &added.record}, NULL) &&
        print_token(call, token);
    explicit_bzero(token, sizeof token);
    return is_added;
}

const struct command operator_add_command = {
    .name = "operator add",
    .operands = "NAME",
    .summary = "Add someone who may use the API, and print their token, once",
    .details = "An auditor reads the log and the policy. An approver also decides on waiting\n"
               "requests. An issuer only adds and removes agents of its own, which expire within\n"
               "24 hours. An admin does all but read a secret's value.",
    .example = "coatcheck operator add scheduler --role issuer --secret API_KEY",
    .options = OPTIONS(&role_option, &grants.replace, &ttl_option, &json_option),
    .run = run_add,
    .remote = {PLACE_SERVER, .needs = PERMIT_ADMIN},
};

static bool run_list(struct call *call)
{
    static const char *const columns[] = {"name", "status", "role", "expires", "secrets", NULL};
    SCOPED(home_close) struct home *home = call_open_home(call);
    return listing_print_records(call, home, &operator_record_type, columns, NULL);
}

const struct command operator_list_command = {
    .name = "operator list",
    .summary = "List the operators",
    .example = "coatcheck operator list",
    .options = OPTIONS(&json_option),
    .run = run_list,
    .remote = {PLACE_SERVER, .needs = PERMIT_READ},
};

static bool run_show(struct call *call)
{
    return setting_check_name(call, call->command->type) && run_show_record(call);
}

const struct command operator_show_command = {
    .name = "operator show",
    .operands = "NAME",
    .summary = "Show an operator's role and settings, never its token",
    .example = "coatcheck operator show scheduler",
    .options = OPTIONS(&json_option),
    .run = run_show,
    .type = &operator_record_type,
    .remote = {PLACE_SERVER, .needs = PERMIT_READ},
};

static bool run_edit(struct call *call)
{
    const struct admin_op op = {ADMIN_EDIT, &operator_record_type, call->operands[0],
                                .edit = apply_settings, .context = call};
    return setting_check_name(call, op.type) && setting_require_any(call) &&
           call_apply_one(call, op, NULL);
}

const struct command operator_edit_command = {
    .name = "operator edit",
    .operands = "NAME",
    .summary = "Change an operator's role, secrets or expiry",
    .details = "An issuer's agents lose the secrets that it loses, and expire no later than it\n"
               "does. They end if it gets another role.",
    .example = "coatcheck operator edit scheduler --remove-secret API_KEY",
    .options = OPTIONS(&role_option, &grants.replace, &grants.add, &grants.remove, &ttl_option),
    .run = run_edit,
    .remote = {PLACE_SERVER, .needs = PERMIT_ADMIN},
};

static bool run_rotate(struct call *call)
{
    char token[OPERATOR_TOKEN_SIZE];
    const struct admin_op op = {ADMIN_ROTATE, &operator_record_type, call->operands[0],
                                .token = token};
    bool is_rotated = setting_check_name(call, op.type) &&
                      operator_token_new(token, &call->error) && call_apply_one(call, op, NULL) &&
                      print_token(call, token);
    explicit_bzero(token, sizeof token);
    return is_rotated;
}

const struct command operator_rotate_command = {
    .name = "operator rotate",
    .operands = "NAME",
    .summary = "Give an operator a new token, and print it, once",
    .details = "The old token stops working at once. An issuer's agents go on.",
    .example = "coatcheck operator rotate scheduler",
    .options = OPTIONS(&json_option),
    .run = run_rotate,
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
