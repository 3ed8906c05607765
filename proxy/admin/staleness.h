/*
 * Keeps track of synced secrets, and tells the audit log once when one goes stale and once when it
 * recovers. A stale secret is still sent, since its vault may only be down. No function here may be
 * called in a transaction.
 */
#pragma once

#include "proxy/admin/authority.h"
#include "proxy/state/sync_state.h"

/* The secret counts as synced from now on. The next round is due within `next_ms`. */
MUST_CHECK bool staleness_note_round(const struct home *home, const struct actor *actor,
                                     const struct record *secret, enum sync_problem problem,
                                     int64_t next_ms, struct error *error);
/* It no longer counts as synced. That is an error if it did not. */
MUST_CHECK bool staleness_end_sync(const struct home *home, const struct actor *actor,
                                   const struct record *secret, struct error *error);

/* Start it as {0}. */
struct stale_survey {
    size_t stale_count;
    struct text_list unsettled; /* the uids for staleness_settle */
    /* Unless NULL, it is told of each stale secret. */
    void (*tell)(void *context, const char *name, struct staleness staleness);
    void *context;
};

void stale_survey_release(struct stale_survey *survey);
/* It writes nothing. Its cost grows with the secrets that are synced, and not with the others. */
MUST_CHECK bool staleness_survey(const struct home *home, struct stale_survey *survey,
                                 struct error *error);
/* Records what no round has: a sync that fell silent, or a rotation by hand. */
MUST_CHECK bool staleness_settle(const struct home *home, const struct stale_survey *survey,
                                 struct error *error);
