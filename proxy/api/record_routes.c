/* Agents, secrets, rules, captures, operators and identities: one set of routes for all six. */
#include <string.h>

#include "proxy/api/record.h"

/* Reading */

static bool list_records(struct api_call *call)
{
    const struct record_type *type = call->route->type;
    size_t limit = 0;
    if (!api_read_limit(call, &limit))
        return false;
    /* One more is loaded, to know whether another page follows. */
    struct record_array records = {0};
    struct store_txn *txn = store_begin(home_store(call->home), STORE_READ, &call->error);
    bool is_listed = txn && record_load_page(type, txn, query_form_value(&call->form, "after"),
                                             limit + 1, &records, &call->error);
    store_abort(&txn);
    api_open_page(call);
    for (size_t i = 0; is_listed && i < records.count && i < limit; i++)
        is_listed = api_write_item(call, record_at(type, records, i));
    api_close_page(call, records.count > limit ? record_at(type, records, limit - 1)->name : NULL);
    record_release_all(type, &records);
    return is_listed;
}

static bool check_name(struct api_call *call)
{
    return record_check_name(call->route->type->noun, call->name, &call->error) ||
           api_blame(call, PROBLEM_NOT_FOUND);
}

/* The record is to be released in any case. */
static bool load_record(struct api_call *call, struct record *record)
{
    const struct record_type *type = call->route->type;
    bool is_found = false;
    memset(record, 0, type->size);
    SCOPED(store_abort)
    struct store_txn *txn = store_begin(home_store(call->home), STORE_READ, &call->error);
    return txn && check_name(call) &&
           record_find(type, txn, call->name, record, &is_found, &call->error) &&
           (is_found ||
            api_fail(call, PROBLEM_NOT_FOUND, "there is no %s %s", type->noun, call->name));
}

static bool show_record(struct api_call *call)
{
    union any_record found;
    bool is_shown =
        load_record(call, &found.record) && api_answer_record(call, &found.record, NULL);
    record_release(call->route->type, &found.record);
    return is_shown;
}

/* Writing */

/* One change, and the context of its operation's functions. */
struct record_change {
    struct api_call *call;
    struct admin_op op;
    struct secret *value;
    char token[OPERATOR_TOKEN_SIZE]; /* empty unless an operator gets one */
    union any_record draft;
    struct admin_result result;
};

static void record_change_release(struct record_change *change)
{
    secret_free(&change->value);
    explicit_bzero(change->token, sizeof change->token);
    record_release(change->call->route->type, &change->draft.record);
    admin_result_release(&change->result);
}

static bool is_expected(void *context, const struct record *stored)
{
    return api_meets_conditions(((const struct record_change *)context)->call, stored);
}

/* Makes the change, and answers with the record if that is still there. */
static bool apply(struct record_change *change)
{
    struct api_call *call = change->call;
    struct admin_op *op = &change->op;
    op->type = call->route->type;
    op->value = change->value;
    op->context = change;
    if (!op->record) {
        op->name = call->name;
        op->is_expected = api_is_conditional(call) ? is_expected : NULL;
    }
    return (op->record || check_name(call)) && api_apply(call, op, 1, &change->result) &&
           (!change->result.record ||
            api_answer_record(call, change->result.record, *change->token ? change->token : NULL));
}

static bool read_new_record(struct record_change *change)
{
    struct api_call *call = change->call;
    if (call->route->type == &secret_record_type)
        return api_read_value(call, &change->value) &&
               api_read_new_secret(call, &change->value, &change->draft.secret);
    return api_read_new_record(call, &change->draft) &&
           (call->route->type != &operator_record_type ||
            (operator_token_new(change->token, &call->error) &&
             operator_record_set_token(&change->draft.operator_record, change->token,
                                       &call->error)));
}

static bool add_record(struct api_call *call)
{
    SCOPED(record_change_release)
    struct record_change change = {call, .op = {ADMIN_ADD, .record = &change.draft.record}};
    if (call->request->console.if_match)
        return api_fail(call, PROBLEM_PRECONDITION_FAILED, "a list has no ETag for If-Match");
    if (!read_new_record(&change))
        return api_blame(call, PROBLEM_INVALID);
    /* A rule or a capture that is there already lends its id, as on the command line. */
    return apply(&change) &&
           api_add_field(call, "Location: %s/%s", call->route->path, change.result.record->name);
}

static bool patch_draft(void *context, struct record *draft, struct error *error)
{
    struct record_change *change = context;
    struct api_call *call = change->call;
    bool is_patched = call->route->type == &secret_record_type
                          ? api_patch_secret(call, &change->value, (struct secret_record *)draft)
                          : api_patch_record(call, draft);
    change->op.value = change->value;
    return is_patched || error_set(error, "%s", call->error.text);
}

static bool edit_record(struct api_call *call)
{
    SCOPED(record_change_release)
    struct record_change change = {call, .op = {ADMIN_EDIT, .edit = patch_draft}};
    if (!api_read_value(call, &change.value))
        return api_blame(call, PROBLEM_INVALID);
    /* A pause by itself is not checked, so nothing else that is wrong can stop it. */
    const cJSON *paused = api_body_member(call, "paused");
    if (paused && cJSON_GetArraySize(call->body) == 1)
        change.op.verb = cJSON_IsTrue(paused) ? ADMIN_PAUSE : ADMIN_RESUME;
    else if (change.value)
        change.op.verb = ADMIN_ROTATE;
    return apply(&change);
}

static bool rotate_record(struct api_call *call)
{
    SCOPED(record_change_release)
    struct record_change change = {call, .op = {ADMIN_ROTATE, .token = change.token}};
    return (call->route->type != &operator_record_type ||
            operator_token_new(change.token, &call->error)) &&
           apply(&change);
}

static bool remove_record(struct api_call *call)
{
    SCOPED(record_change_release) struct record_change change = {call, .op.verb = ADMIN_REMOVE};
    return apply(&change);
}

/* Schemas. A body may have all that an answer has, so that one can be sent back. */

/* clang-format off */
#define NAME(required) {"name", API_TEXT, .is_required = (required)}
#define ID(required) {"id", API_TEXT, .is_required = (required)}
#define NEEDED(key) {key, API_TEXT, .is_required = true}
#define NEEDED_LIST(key) {key, API_TEXT, .is_list = true, .is_required = true}
#define KEY_SET {"jwks", API_JSON, "The keys, if they are not to be fetched", .may_be_null = true}
#define TTL(text) {"ttl", API_DURATION, text, .may_be_null = true}
#define EXPIRY TTL("Sets `expires` to this long from now")
#define LIFETIME TTL("Another name for `lifetime`")
#define STATUS(words) {"status", API_TEXT, .about = "Read only: " words}
#define PAUSED {"paused", API_FLAG, .may_be_null = true}
#define TOLD(key, kind, text) {key, kind, "Read only: " text, .may_be_null = true}
#define TOLD_LIST(key, text) {key, API_TEXT, "Read only: " text, .is_list = true}
#define SPENT TOLD("tokens_spent", API_NUMBER, "what is used of `tokens`")
#define ROTATED TOLD("rotated", API_TIME, "when it was last rotated")
#define COMMON \
    {"created", API_TIME, .about = "Read only"}, \
    TOLD_LIST("warnings", "what is odd about the change. Not in a list")

#define AGENT STATUS("active, paused or expired"), PAUSED, SPENT, \
    TOLD("issued_by", API_TEXT, "the issuer that added it"), \
    TOLD("identity", API_TEXT, "the identity that it enrolled by"), \
    TOLD("subject", API_TEXT, "of the token that it enrolled with"), COMMON
#define SECRET STATUS("active, paused, expired, exhausted, stale or guard-only"), PAUSED, \
    {"placeholder", API_TEXT, .about = "What agents get. By default it is random"}, SPENT, \
    TOLD("uses_left", API_NUMBER, "what is left of `uses`"), ROTATED, \
    TOLD("synced", API_FLAG, "whether `secret sync` keeps its value"), \
    TOLD("stale_since", API_TIME, "since when its value may be out of date"), \
    TOLD("stale_cause", API_TEXT, "why it is stale"), \
    TOLD("captured_for", API_TEXT, "the agent whose token it is"), \
    TOLD_LIST("returned_by", "the hosts that have returned its value"), \
    TOLD_LIST("realms", "where registries issue their tokens"), \
    TOLD_LIST("agents", "those that are granted it. Not in a list"), \
    TOLD_LIST("issuers", "those that may grant it. Not in a list"), \
    TOLD_LIST("identities", "those that grant it. Not in a list"), COMMON
#define VALUE(required) \
    {"value", API_SECRET, "No route returns it. A later one rotates the secret", \
     .is_required = (required)}, \
    {"as_is", API_FLAG, .about = "Accept a value that looks like a mistake"}
#define OPERATOR STATUS("active or expired"), ROTATED, COMMON

static const struct api_schema answers[RECORD_TYPE_COUNT] = {
    [RECORD_AGENT] = {"Agent", &agent_record_type, .members = MEMBERS(NAME(true), AGENT)},
    [RECORD_SECRET] = {"Secret", &secret_record_type, .members = MEMBERS(NAME(true), SECRET)},
    [RECORD_RULE] = {"Rule", &rule_record_type, .members = MEMBERS(ID(true), COMMON)},
    [RECORD_CAPTURE] = {"Capture", &capture_record_type, .members = MEMBERS(ID(true), COMMON)},
    [RECORD_OPERATOR] = {"Operator", &operator_record_type, .members = MEMBERS(NAME(true), OPERATOR,
        {"token", API_TEXT, .about = "Only in the answer that makes it"})},
    [RECORD_IDENTITY] = {"Identity", &identity_record_type, .members = MEMBERS(NAME(true), COMMON)},
};

static const struct api_schema settings[RECORD_TYPE_COUNT] = {
    [RECORD_AGENT] = {"AgentSettings", &agent_record_type,
        .members = MEMBERS({"name", API_TEXT, .about = "By default one is made up"}, EXPIRY, AGENT)},
    [RECORD_SECRET] = {"SecretSettings", &secret_record_type,
        .members = MEMBERS(NAME(false), VALUE(false), EXPIRY, SECRET)},
    [RECORD_RULE] = {"RuleSettings", &rule_record_type, .members = MEMBERS(ID(false), COMMON)},
    [RECORD_CAPTURE] = {"CaptureSettings", &capture_record_type,
        .members = MEMBERS(ID(false), LIFETIME, COMMON)},
    [RECORD_OPERATOR] = {"OperatorSettings", &operator_record_type,
        .members = MEMBERS(NAME(false), EXPIRY, OPERATOR)},
    [RECORD_IDENTITY] = {"IdentitySettings", &identity_record_type,
        .members = MEMBERS(NAME(false), KEY_SET, LIFETIME, COMMON)},
};

static const struct api_schema new_secret = {"NewSecret", &secret_record_type,
    .members = MEMBERS(NAME(true), VALUE(true), EXPIRY, SECRET)};
static const struct api_schema new_rule = {"NewRule", &rule_record_type,
    .members = MEMBERS(ID(false), NEEDED("action"), NEEDED("pattern"), COMMON)};
static const struct api_schema new_capture = {"NewCapture", &capture_record_type,
    .members = MEMBERS(ID(false), NEEDED("pattern"), NEEDED_LIST("fields"), NEEDED_LIST("hosts"),
        LIFETIME, COMMON)};
static const struct api_schema new_operator = {"NewOperator", &operator_record_type,
    .members = MEMBERS(NAME(true), NEEDED("role"), EXPIRY, OPERATOR)};
static const struct api_schema new_identity = {"NewIdentity", &identity_record_type,
    .members = MEMBERS(NAME(true), NEEDED("issuer"), NEEDED("audience"), NEEDED_LIST("claims"),
        KEY_SET, LIFETIME, COMMON)};

/* `adds` is who may add and remove one. */
#define ROUTES(id, noun, list, item, one, fresh, adds) \
    {"GET", "/v1/" list, PERMIT_READ, list_records, "List the " list, \
     .parameters = api_page_parameters, .answer = &answers[id], .is_paged = true, \
     .type = &noun##_record_type}, \
    {"POST", "/v1/" list, adds, add_record, "Add " one, .body = (fresh), .status = 201, \
     .answer = &answers[id], .type = &noun##_record_type}, \
    {"GET", "/v1/" list item, PERMIT_READ, show_record, "Show " one, .answer = &answers[id], \
     .type = &noun##_record_type}, \
    {"PATCH", "/v1/" list item, PERMIT_ADMIN, edit_record, "Change " one, .body = &settings[id], \
     .answer = &answers[id], .type = &noun##_record_type}, \
    {"DELETE", "/v1/" list item, adds, remove_record, "Remove " one, .status = 204, \
     .type = &noun##_record_type}

const struct api_route record_routes[] = {
    ROUTES(RECORD_AGENT, agent, "agents", "/{name}", "an agent", &settings[RECORD_AGENT],
           PERMIT_ISSUE),
    {"POST", "/v1/agents/{name}/rotate", PERMIT_ADMIN, rotate_record, "Give an agent a new key",
     .answer = &answers[RECORD_AGENT], .type = &agent_record_type},
    ROUTES(RECORD_SECRET, secret, "secrets", "/{name}", "a secret", &new_secret, PERMIT_ADMIN),
    ROUTES(RECORD_RULE, rule, "rules", "/{id}", "a rule", &new_rule, PERMIT_ADMIN),
    ROUTES(RECORD_CAPTURE, capture, "captures", "/{id}", "a capture", &new_capture, PERMIT_ADMIN),
    ROUTES(RECORD_OPERATOR, operator, "operators", "/{name}", "an operator", &new_operator,
           PERMIT_ADMIN),
    {"POST", "/v1/operators/{name}/rotate", PERMIT_ADMIN, rotate_record,
     "Give an operator a new token", .answer = &answers[RECORD_OPERATOR],
     .type = &operator_record_type},
    ROUTES(RECORD_IDENTITY, identity, "identities", "/{name}", "an identity", &new_identity,
           PERMIT_ADMIN),
    {0},
};
/* clang-format on */
