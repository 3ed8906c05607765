/* What all of a reader's tracks share: the files, and where in them a period is to be found. */
#pragma once

#include "proxy/audit/files/query.h"
#include "proxy/audit/files/source.h"
#include "proxy/audit/line.h"

enum {
    /* How far the time in an id may be from its record's. */
    AUDIT_ID_SLACK_MS = 1000
};

struct audit_survey {
    const struct home *home;
    const struct audit_query *query;
    struct audit_catalog files; /* in the folder; what is written after this is not read */
    struct audit_catalog known; /* in the store, for their spans */
    int64_t since_ms, until_ms;
    char since[AUDIT_TIME_SIZE], until[AUDIT_TIME_SIZE];
    uint64_t damaged_lines;
    size_t bytes_copied; /* that all tracks hold */
    struct audit_progress progress;
    uint64_t bytes_done, bytes_due; /* of the period's files */
};

void audit_survey_release(struct audit_survey *survey);
void audit_survey_set_period(struct audit_survey *survey, int64_t since_ms, int64_t until_ms);

/* Whether a record is of the period, and has the id if one is asked for. */
bool audit_survey_wants(const struct audit_survey *survey, const char *id, const char *time);
/* Whether a file may hold a record of the period, or, if `awaits_ends`, the end of one. */
bool audit_survey_needs(const struct audit_survey *survey, const struct audit_entry *file,
                        bool awaits_ends);
/* The start of a line before which the file holds no record of the period. */
uint64_t audit_survey_entrance(const struct audit_survey *survey, struct audit_source *source,
                               const struct audit_entry *file);
/* An earlier time than `time_ms`, by about `stride` bytes of log; 0 if there are not so many. */
int64_t audit_survey_step_back(const struct audit_survey *survey, int64_t time_ms, uint64_t stride);
