/* What all of a reader's tracks share: the files, and the period that is being read. */
#pragma once

#include "proxy/audit/catalog.h"
#include "proxy/audit/query.h"
#include "proxy/audit/stamp.h"

struct audit_survey {
    const struct home *home;
    const struct audit_query *query;
    struct audit_catalog files; /* in the folder; what is written after this is not read */
    char since[AUDIT_TIME_SIZE], until[AUDIT_TIME_SIZE];
    uint64_t damaged_lines;
};

void audit_survey_set_period(struct audit_survey *survey, int64_t since_ms, int64_t until_ms);
bool audit_survey_wants(const struct audit_survey *survey, const char *id, const char *time);
/* Moves `*time_ms` back: by about `stride` bytes of log if it can tell, or else to 0. */
MUST_CHECK bool audit_survey_step_back(const struct audit_survey *survey, uint64_t stride,
                                       int64_t *time_ms, struct error *error);
