/*
 * One chain's records in order of time, each request with the place of its end. It holds a
 * bounded batch at a time, and looks ahead for the ends that lie beyond that.
 */
#pragma once

#include "proxy/audit/files/file_set.h"

struct audit_place {
    uint32_t file; /* 0 for no place */
    uint64_t offset;
};

/* A line, with a copy of it if that spares unpacking it again and there was room. */
struct audit_spot {
    struct audit_place place;
    char *copy;
    size_t length;
};

struct audit_item {
    char id[AUDIT_ID_LENGTH + 1];
    char time[AUDIT_TIME_SIZE];
    bool awaits_end;
    struct audit_spot start, end;
};

struct audit_track;

/* The survey must outlive the track. */
MUST_CHECK struct audit_track *audit_track_new(struct audit_survey *survey, const char *chain);
void audit_track_free(struct audit_track **track);
const char *audit_track_chain(const struct audit_track *track);

/* `*item` is NULL if none is ready. It lives until the next call on this track. */
MUST_CHECK bool audit_track_peek(struct audit_track *track, const struct audit_item **item,
                                 struct error *error);
void audit_track_pop(struct audit_track *track);
/* Makes a track that has run out look again, once the survey's files have been listed anew. */
void audit_track_resume(struct audit_track *track);
/* Makes it start over, once the survey's period has changed. */
void audit_track_rewind(struct audit_track *track);
