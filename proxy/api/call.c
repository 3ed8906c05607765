#include "proxy/api/call.h"

#include <stdarg.h>
#include <stdio.h>

#include "tokenizer/base/duration.h"

bool api_blame(struct api_call *call, enum problem problem)
{
    call->problem = problem;
    return false;
}

bool api_fail(struct api_call *call, enum problem problem, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(call->error.text, sizeof call->error.text, format, arguments);
    va_end(arguments);
    return api_blame(call, problem);
}

bool api_add_field(struct api_call *call, const char *format, ...)
{
    char line[CONSOLE_FIELD_MAX];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    return text_list_append(&call->request->console.fields, line) || error_no_memory(&call->error);
}

bool api_write_tree(struct api_call *call, const char *key, cJSON *tree)
{
    if (!tree)
        return false;
    json_tree(&call->json, key, tree);
    cJSON_Delete(tree);
    return true;
}

void api_open_page(struct api_call *call)
{
    json_open(&call->json, NULL, '{');
    json_open(&call->json, "items", '[');
}

void api_close_page(struct api_call *call, const char *next)
{
    json_close(&call->json, ']');
    json_string(&call->json, "next", next);
    json_close(&call->json, '}');
}

bool api_read_limit(struct api_call *call, size_t *limit)
{
    const char *text = query_form_value(&call->form, "limit");
    uint64_t number = API_PAGE_USUAL;
    if (text && (!slice_to_number(slice_of(text), API_PAGE_MAX, &number) || !number))
        return api_fail(call, PROBLEM_INVALID, "limit takes a number from 1 to %d", API_PAGE_MAX);
    *limit = number;
    return true;
}

bool api_read_duration(struct api_call *call, const char *name, const char *text, int64_t *ms)
{
    return !text || duration_parse(slice_of(text), ms, &call->error) ||
           error_prefix(&call->error, "%s", name) || api_blame(call, PROBLEM_INVALID);
}

const char *api_body_text(const struct api_call *call, const char *key)
{
    return cJSON_GetStringValue(cJSON_GetObjectItemCaseSensitive(call->body, key));
}

bool api_fail_as_admin(struct api_call *call, const struct admin_error *error)
{
    static const enum problem problems[] = {
        [ADMIN_INVALID] = PROBLEM_INVALID,         [ADMIN_NOT_FOUND] = PROBLEM_NOT_FOUND,
        [ADMIN_CONFLICT] = PROBLEM_CONFLICT,       [ADMIN_DENIED] = PROBLEM_FORBIDDEN,
        [ADMIN_UNAVAILABLE] = PROBLEM_UNAVAILABLE, [ADMIN_UNEXPECTED] = PROBLEM_PRECONDITION_FAILED,
    };
    return api_fail(call, problems[error->code], "%s", error->text.text);
}

bool api_apply(struct api_call *call, const struct admin_op *ops, size_t count,
               struct admin_result *result)
{
    SCOPED(admin_result_release) struct admin_result unwanted = {0};
    result = result ? result : &unwanted;
    struct admin_error error;
    const struct admin admin = {call->home, call->only_narrows};
    if (!admin_apply(&admin, &call->actor, ops, count, false, result, &error))
        return api_fail_as_admin(call, &error);
    call->has_changed |= result->has_changed;
    return text_list_add_all(&call->warnings, &result->warnings) || error_no_memory(&call->error);
}
