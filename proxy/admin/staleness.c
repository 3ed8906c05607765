#include "proxy/admin/staleness.h"

#include "proxy/audit/files/open.h"
#include "proxy/base/clock.h"
#include "proxy/base/text.h"
#include "proxy/store/records.h"

enum {
    /* A commit syncs the disk, so good rounds in quick succession are not all stored. */
    CONFIRM_INTERVAL_MS = 5 * 1000,
    /* For those, and for storing a value or sending it to a server. */
    GRACE_MS = 2 * CONFIRM_INTERVAL_MS,
};

/* `*rotated_ms` is -1 if the secret has been removed, even if another has taken its name. */
static bool find_rotation(struct store_txn *txn, const struct sync_state *state,
                          int64_t *rotated_ms, struct error *error)
{
    SCOPED(secret_record_release) struct secret_record secret = {0};
    bool is_found = false;
    if (!record_find(&secret_record_type, txn, state->name, &secret.record, &is_found, error))
        return false;
    *rotated_ms = is_found && text_equal(secret.record.uid, state->uid) ? secret.rotated_ms : -1;
    return true;
}

static bool load_rotation(const struct home *home, const struct sync_state *state,
                          int64_t *rotated_ms, struct error *error)
{
    SCOPED(store_abort) struct store_txn *txn = store_begin(home_store(home), STORE_READ, error);
    return txn && find_rotation(txn, state, rotated_ms, error);
}

static bool log_change(const struct home *home, const struct actor *actor, const char *action,
                       const char *name, const char *detail, struct error *error)
{
    const struct audit_change change = {action, "secret", name, detail, actor->name};
    return audit_record_changes(home, &change, 1, error) ||
           error_prefix(error, "the audit log cannot record it");
}

/*
 * Under the home's lock, which keeps two processes from recording the same. The store comes first,
 * so that one which cannot be written does not have the log told again and again. If it is the log
 * that fails, the record stays owed.
 */
static bool store_and_log(const struct home *home, const struct actor *actor,
                          struct sync_state state, int64_t rotated_ms, struct error *error)
{
    const struct sync_state owing = state;
    const struct staleness staleness = sync_state_judge(&state, rotated_ms, clock_wall_ms());
    state.is_logged_stale = staleness.since_ms != 0;
    if (!sync_state_put(home, &state, error))
        return false;
    if (state.is_logged_stale == owing.is_logged_stale ||
        log_change(home, actor, state.is_logged_stale ? "stale" : "recover", state.name,
                   sync_problem_text(staleness.problem), error))
        return true;
    (void)!sync_state_put(home, &owing, ERROR_IGNORED);
    return false;
}

/* Whether the round has changed anything that must be stored. */
static bool apply_round(struct sync_state *state, enum sync_problem problem, int64_t patience_ms,
                        int64_t rotated_ms)
{
    const struct sync_state before = *state;
    int64_t now_ms = clock_wall_ms();
    bool is_recent =
        now_ms >= state->confirmed_ms && now_ms < state->confirmed_ms + CONFIRM_INTERVAL_MS;
    if (!state->confirmed_ms || (!problem && !is_recent))
        state->confirmed_ms = now_ms;
    if (!problem)
        state->failed_ms = 0;
    else if (state->failed_ms <= rotated_ms)
        state->failed_ms = now_ms > rotated_ms ? now_ms : rotated_ms + 1;
    state->problem = problem;
    state->patience_ms = patience_ms;
    return state->confirmed_ms != before.confirmed_ms || state->failed_ms != before.failed_ms ||
           problem != before.problem || patience_ms != before.patience_ms ||
           state->is_logged_stale != (problem != SYNC_FINE);
}

bool staleness_note_round(const struct home *home, const struct actor *actor,
                          const struct record *secret, enum sync_problem problem, int64_t next_ms,
                          struct error *error)
{
    BLOCK_STOP_SIGNALS();
    SCOPED(file_close) int lock = folder_lock(home_path(home), error);
    struct sync_state state;
    int64_t rotated_ms = 0;
    if (lock < 0 || !actor_check_current(home, actor, error) ||
        !sync_state_get(home, secret->uid, &state, error))
        return false;
    if (!slice_to_string(slice_of(secret->uid), state.uid, sizeof state.uid) ||
        !slice_to_string(slice_of(secret->name), state.name, sizeof state.name))
        return error_set(error, "no secret has so long a name");
    if (!load_rotation(home, &state, &rotated_ms, error))
        return false;
    if (rotated_ms < 0)
        return true;
    /* A lapse that no server has seen is still recorded, before the round ends it. */
    bool has_lapsed = !problem && state.confirmed_ms && !state.is_logged_stale &&
                      sync_state_judge(&state, rotated_ms, clock_wall_ms()).since_ms;
    if (has_lapsed)
        state.is_logged_stale = store_and_log(home, actor, state, rotated_ms, ERROR_IGNORED);
    return !apply_round(&state, problem, next_ms + GRACE_MS, rotated_ms) ||
           store_and_log(home, actor, state, rotated_ms, error);
}

/* It silences an alarm, so it is recorded first, as a change that widens access is. */
bool staleness_end_sync(const struct home *home, const struct actor *actor,
                        const struct record *secret, struct error *error)
{
    BLOCK_STOP_SIGNALS();
    SCOPED(file_close) int lock = folder_lock(home_path(home), error);
    struct sync_state state;
    return lock >= 0 && actor_check_current(home, actor, error) &&
           sync_state_get(home, secret->uid, &state, error) &&
           (state.uid[0] || error_set(error, "the secret %s is not synced", secret->name)) &&
           log_change(home, actor, "unsync", secret->name, NULL, error) &&
           sync_state_remove(home, secret->uid, error);
}

/* Surveying */

void stale_survey_release(struct stale_survey *survey)
{
    text_list_clear(&survey->unsettled);
}

struct survey_walk {
    struct stale_survey *survey;
    struct store_txn *txn;
    int64_t now_ms;
};

/* A rotation can only make a secret fresher, so the record of a fresh one need not be opened. */
static bool survey_one(void *context, const struct sync_state *state, struct error *error)
{
    const struct survey_walk *walk = context;
    struct stale_survey *survey = walk->survey;
    int64_t rotated_ms = 0;
    if (sync_state_judge(state, 0, walk->now_ms).since_ms &&
        !find_rotation(walk->txn, state, &rotated_ms, error))
        return false;
    const struct staleness staleness = sync_state_judge(state, rotated_ms, walk->now_ms);
    bool is_stale = rotated_ms >= 0 && staleness.since_ms;
    survey->stale_count += is_stale;
    if (is_stale && survey->tell)
        survey->tell(survey->context, state->name, staleness);
    return (rotated_ms >= 0 && is_stale == state->is_logged_stale) ||
           text_list_append(&survey->unsettled, state->uid) || error_no_memory(error);
}

bool staleness_survey(const struct home *home, struct stale_survey *survey, struct error *error)
{
    SCOPED(store_abort) struct store_txn *txn = store_begin(home_store(home), STORE_READ, error);
    struct survey_walk walk = {survey, txn, clock_wall_ms()};
    return txn && sync_state_each(txn, survey_one, &walk, error);
}

/* It is read again under the lock, since a round or another server may have come first. */
static bool settle_one(const struct home *home, const char *uid, struct error *error)
{
    static const struct actor actor = {"system:sync", .role = OPERATOR_ADMIN};
    SCOPED(file_close) int lock = folder_lock(home_path(home), error);
    struct sync_state state;
    int64_t rotated_ms = 0;
    if (lock < 0 || !sync_state_get(home, uid, &state, error))
        return false;
    if (!state.uid[0])
        return true;
    return load_rotation(home, &state, &rotated_ms, error) &&
           (rotated_ms < 0 ? sync_state_remove(home, uid, error)
                           : store_and_log(home, &actor, state, rotated_ms, error));
}

bool staleness_settle(const struct home *home, const struct stale_survey *survey,
                      struct error *error)
{
    BLOCK_STOP_SIGNALS();
    for (size_t i = 0; i < survey->unsettled.count; i++) {
        if (!settle_one(home, survey->unsettled.items[i], error))
            return false;
    }
    return true;
}
