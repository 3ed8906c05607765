/* Finds the patterns and globs of a policy that parse, but are unlikely to mean what their writer
 * meant. */
#include "proxy/admin/internal.h"
#include "proxy/admin/policy_file.h"
#include "proxy/audit/json.h"
#include "proxy/policy/model/action.h"
#include "proxy/policy/model/pattern.h"

struct policy_linter {
    struct text_list *problems, *warnings;
    bool failed;
    const struct policy_section *section;
    size_t index;
    const cJSON *item;
};

/* A rule's list closes each of its items, so only those must be sound. */
static bool closes_nothing(const char *text, bool is_rule)
{
    struct pattern pattern;
    struct error ignored;
    if (!pattern_parse(slice_of(text), PATTERN_DENY, &pattern, &ignored))
        return false;
    if (!pattern_check_variable_names(&pattern, &ignored))
        return true;
    if (pattern_check_literal(&pattern, &ignored))
        return false;
    /* A comma and a semicolon are taken as they are, if they do not part such a list. */
    for (struct slice rest = pattern.path; is_rule && rest.length;) {
        pattern.path = slice_cut_at_any(&rest, ",;");
        if (!pattern_check_literal(&pattern, &ignored))
            return true;
    }
    return !is_rule || slice_ends_with(slice_of(text), SLICE(",")) ||
           slice_ends_with(slice_of(text), SLICE(";"));
}

static void examine(struct policy_linter *linter, const char *text, enum pattern_use use)
{
    bool is_rule = linter->section == &policy_sections[RECORD_RULE];
    struct error error;
    if (!text || (use == PATTERN_DENY && !is_rule ? pattern_check_endpoint(text, &error)
                                                  : pattern_check_typed(text, use, &error)))
        return;
    /* The error quotes a rule's or a capture's pattern already. */
    char place[POLICY_PLACE_SIZE];
    policy_name_place(linter->section, linter->index,
                      linter->section->is_named ? linter->item : NULL, place);
    error_prefix(&error, "%s", place);
    bool is_problem = use == PATTERN_DENY && closes_nothing(text, is_rule);
    linter->failed |=
        !text_list_append(is_problem ? linter->problems : linter->warnings, error.text);
}

/* No command stores such a glob, so even in an export it is somebody's slip. */
static void examine_action(struct policy_linter *linter, const char *glob)
{
    struct error error;
    if (!glob || action_glob_check(glob, &error))
        return;
    char place[POLICY_PLACE_SIZE];
    policy_name_place(linter->section, linter->index, linter->item, place);
    error_prefix(&error, "%s: the action \"%.64s\"", place, glob);
    linter->failed |= !text_list_append(linter->problems, error.text);
}

static void examine_item(struct policy_linter *linter)
{
    static const char *const lists[] = {"hosts", "companions"};
    const cJSON *item = linter->item;
    bool allows =
        slice_equal(audit_json_text(item, "action"), slice_of(rule_action_name(RULE_ALLOW)));
    if (!cJSON_IsTrue(cJSON_GetObjectItemCaseSensitive(item, "tunnel")))
        examine(linter, audit_json_text(item, "pattern").data,
                allows ? PATTERN_ALLOW : PATTERN_DENY);
    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        const cJSON *host = NULL;
        cJSON_ArrayForEach (host, cJSON_GetObjectItemCaseSensitive(item, lists[i]))
            examine(linter, cJSON_GetStringValue(host), PATTERN_SECRET);
    }
    const cJSON *glob = NULL;
    cJSON_ArrayForEach (glob, cJSON_GetObjectItemCaseSensitive(item, "actions"))
        examine_action(linter, cJSON_GetStringValue(glob));
}

bool policy_lint(const cJSON *document, struct text_list *problems, struct text_list *warnings,
                 struct error *error)
{
    struct policy_linter linter = {.problems = problems, .warnings = warnings};
    for (size_t id = 0; id < RECORD_TYPE_COUNT; id++) {
        linter.section = &policy_sections[id];
        linter.index = 0;
        cJSON_ArrayForEach (linter.item,
                            cJSON_GetObjectItemCaseSensitive(document, linter.section->key)) {
            examine_item(&linter);
            linter.index++;
        }
    }
    return !linter.failed || error_no_memory(error);
}

/*
 * A file with a "version" and every list may be an export, and must load as its home did, so there
 * a warning stays one. In any other file it is an error.
 */
bool lint_policy(struct batch *batch, const struct admin_op *op)
{
    struct error *error = &batch->error->text;
    SCOPED(text_list_clear) struct text_list problems = {0};
    bool may_be_export = cJSON_GetObjectItemCaseSensitive(op->document, "version") != NULL;
    for (size_t id = 0; id < RECORD_SNAPSHOT_TYPES; id++)
        may_be_export &=
            cJSON_GetObjectItemCaseSensitive(op->document, policy_sections[id].key) != NULL;
    return policy_lint(op->document, &problems,
                       may_be_export ? &batch->result->warnings : &problems, error) &&
           (!problems.count || error_set(error, "%s", problems.items[0]));
}
