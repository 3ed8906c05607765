#include "proxy/cli/doubts.h"

#include "proxy/admin/policy_file.h"
#include "proxy/admin/policy_read.h"
#include "proxy/base/json.h"
#include "proxy/policy/model/pattern_typed.h"
#include "proxy/policy/model/rule_record.h"

static bool check_all(const struct text_list *patterns, enum pattern_use use, struct error *error)
{
    for (size_t i = 0; i < patterns->count; i++) {
        if (!pattern_check_typed(patterns->items[i], use, error))
            return false;
    }
    return true;
}

static bool check_capture(const struct preset_capture *capture, struct error *error)
{
    return (!capture->pattern || pattern_check_endpoint(capture->pattern, error)) &&
           check_all(&capture->hosts, PATTERN_SECRET, error);
}

bool doubts_check_preset(const struct preset *preset, struct error *error)
{
    bool sound = check_all(&preset->secret.hosts, PATTERN_SECRET, error) &&
                 check_all(&preset->secret.companions, PATTERN_SECRET, error) &&
                 check_all(&preset->run.deny, PATTERN_DENY, error) &&
                 check_capture(&preset->capture, error);
    for (size_t i = 0; sound && i < preset->rule_count; i++)
        sound = pattern_check_typed(preset->rules[i].pattern, PATTERN_ALLOW, error);
    for (size_t i = 0; sound && i < preset->run.capture_count; i++)
        sound = check_capture(&preset->run.captures[i], error);
    return sound || error_prefix(error, "the preset %s", preset->name);
}

struct survey {
    struct text_list *problems, *warnings;
    bool failed;
    const struct section *section;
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
    if (!pattern_check_stand_ins(&pattern, &ignored))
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

static void examine(struct survey *survey, const char *text, enum pattern_use use)
{
    bool is_rule = survey->section == &policy_sections[SECTION_RULES];
    struct error error;
    if (!text || (use == PATTERN_DENY && !is_rule ? pattern_check_endpoint(text, &error)
                                                  : pattern_check_typed(text, use, &error)))
        return;
    if (survey->section->is_named)
        policy_blame(survey->section, survey->index, survey->item, &error);
    else
        error_prefix(&error, "%s[%zu]", survey->section->key, survey->index);
    bool is_problem = use == PATTERN_DENY && closes_nothing(text, is_rule);
    survey->failed |=
        !text_list_append(is_problem ? survey->problems : survey->warnings, error.text);
}

static void examine_item(struct survey *survey)
{
    static const char *const lists[] = {"hosts", "companions"};
    const cJSON *item = survey->item;
    bool allows =
        slice_equal(audit_json_text(item, "action"), slice_of(rule_action_name(RULE_ALLOW)));
    if (!cJSON_IsTrue(cJSON_GetObjectItemCaseSensitive(item, "tunnel")))
        examine(survey, audit_json_text(item, "pattern").data,
                allows ? PATTERN_ALLOW : PATTERN_DENY);
    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        const cJSON *host = NULL;
        cJSON_ArrayForEach (host, cJSON_GetObjectItemCaseSensitive(item, lists[i]))
            examine(survey, cJSON_GetStringValue(host), PATTERN_SECRET);
    }
}

static bool find_doubts(const cJSON *document, struct text_list *problems,
                        struct text_list *warnings, struct error *error)
{
    struct survey survey = {.problems = problems, .warnings = warnings};
    for (enum section_id id = 0; id < SECTION_COUNT; id++) {
        survey.section = &policy_sections[id];
        survey.index = 0;
        cJSON_ArrayForEach (survey.item,
                            cJSON_GetObjectItemCaseSensitive(document, survey.section->key)) {
            examine_item(&survey);
            survey.index++;
        }
    }
    return !survey.failed || error_set(error, "out of memory");
}

bool doubts_check_file(const cJSON *document, struct text_list *warnings, struct error *error)
{
    SCOPED(text_list_clear) struct text_list problems = {0};
    bool may_be_export = cJSON_GetObjectItemCaseSensitive(document, "version") != NULL;
    for (enum section_id id = 0; id < SECTION_COUNT; id++)
        may_be_export &=
            cJSON_GetObjectItemCaseSensitive(document, policy_sections[id].key) != NULL;
    return find_doubts(document, &problems, may_be_export ? warnings : &problems, error) &&
           (!problems.count || error_set(error, "%s", problems.items[0]));
}

void doubts_check_home(struct checkup *checkup, const struct home *home)
{
    static const char remedy[] = "change it in what 'coatcheck policy export' prints, and give "
                                 "that to 'coatcheck policy apply'";
    struct error error;
    SCOPED(text_list_clear) struct text_list problems = {0};
    SCOPED(text_list_clear) struct text_list warnings = {0};
    SCOPED(store_abort) struct store_txn *txn = store_begin(home_store(home), STORE_READ, &error);
    SCOPED(json_free) cJSON *document = txn ? policy_export(txn, &error) : NULL;
    if (!document || !find_doubts(document, &problems, &warnings, &error))
        checkup_note(checkup, "patterns", HEALTH_PROBLEM, NULL, "%s", error.text);
    for (size_t i = 0; i < problems.count; i++)
        checkup_note(checkup, "patterns", HEALTH_PROBLEM, remedy, "%s", problems.items[i]);
    for (size_t i = 0; i < warnings.count; i++)
        checkup_note(checkup, "patterns", HEALTH_WARNING, remedy, "%s", warnings.items[i]);
}
