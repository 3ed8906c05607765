#include "proxy/audit/survey.h"

#include <string.h>

void audit_survey_set_period(struct audit_survey *survey, int64_t since_ms, int64_t until_ms)
{
    audit_stamp_time(since_ms, survey->since);
    audit_stamp_time(until_ms, survey->until);
}

bool audit_survey_wants(const struct audit_survey *survey, const char *id, const char *time)
{
    return strcmp(time, survey->since) >= 0 && strcmp(time, survey->until) < 0 &&
           (!survey->query->id || slice_equal_nocase(slice_of(id), slice_of(survey->query->id)));
}

bool audit_survey_step_back(const struct audit_survey *survey, uint64_t stride, int64_t *time_ms,
                            struct error *error)
{
    (void)survey, (void)stride, (void)error;
    *time_ms = 0;
    return true;
}
