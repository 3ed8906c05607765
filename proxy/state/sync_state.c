#include "proxy/state/sync_state.h"

#include <sys/param.h>

#include "proxy/audit/json.h"

enum {
    TEXT_MAX = 1024
};

struct staleness sync_state_judge(const struct sync_state *state, int64_t rotated_ms,
                                  int64_t now_ms)
{
    int64_t due_ms = MAX(state->confirmed_ms, rotated_ms) + state->patience_ms;
    if (state->failed_ms > rotated_ms)
        return (struct staleness){MIN(state->failed_ms, due_ms), state->problem};
    return state->uid[0] && now_ms >= due_ms ? (struct staleness){due_ms, SYNC_OVERDUE}
                                             : (struct staleness){0};
}

/* The words are fixed, so nothing that a command has printed can reach the store or the log. */
const char *sync_problem_text(enum sync_problem problem)
{
    static const char *const texts[] = {
        [SYNC_COMMAND_FAILED] = "the command failed",
        [SYNC_VALUE_UNUSABLE] = "the command printed no usable value",
        [SYNC_VALUE_NOT_STORED] = "the new value could not be stored",
        [SYNC_OVERDUE] = "'secret sync' has stopped reporting",
    };
    return texts[problem];
}

static bool decode(struct slice uid, struct slice text, struct sync_state *state,
                   struct error *error)
{
    SCOPED(json_free) cJSON *json = cJSON_ParseWithLength(text.data, text.length);
    uint64_t problem = audit_json_number(json, "problem");
    *state = (struct sync_state){
        .confirmed_ms = (int64_t)audit_json_number(json, "confirmed"),
        .patience_ms = (int64_t)audit_json_number(json, "patience"),
        .failed_ms = (int64_t)audit_json_number(json, "failed"),
        .problem = (enum sync_problem)MIN(problem, SYNC_OVERDUE),
        .is_logged_stale = audit_json_is_true(json, "logged"),
    };
    return (json && slice_to_string(uid, state->uid, sizeof state->uid) &&
            slice_to_string(audit_json_text(json, "name"), state->name, sizeof state->name)) ||
           error_set(error, "cannot read how a secret is synced");
}

bool sync_state_get(const struct home *home, const char *uid, struct sync_state *state,
                    struct error *error)
{
    *state = (struct sync_state){0};
    struct slice text = {0};
    SCOPED(store_abort) struct store_txn *txn = store_begin(home_store(home), STORE_READ, error);
    return txn && store_get(txn, STORE_SYNCS, slice_of(uid), &text, error) &&
           (!text.data || decode(slice_of(uid), text, state, error));
}

bool sync_state_put(const struct home *home, const struct sync_state *state, struct error *error)
{
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(TEXT_MAX);
    struct json_writer json = {.out = &text};
    json_open(&json, NULL, '{');
    json_string(&json, "name", state->name);
    json_number(&json, "confirmed", (uint64_t)state->confirmed_ms);
    json_number(&json, "patience", (uint64_t)state->patience_ms);
    json_number(&json, "failed", (uint64_t)state->failed_ms);
    json_number(&json, "problem", state->problem);
    json_bool(&json, "logged", state->is_logged_stale);
    json_close(&json, '}');
    if (text.failed)
        return error_no_memory(error);
    SCOPED(store_abort) struct store_txn *txn = store_begin(home_store(home), STORE_WRITE, error);
    return txn && store_put(txn, STORE_SYNCS, slice_of(state->uid), buffer_view(&text), error) &&
           store_commit(&txn, error);
}

bool sync_state_remove(const struct home *home, const char *uid, struct error *error)
{
    SCOPED(store_abort) struct store_txn *txn = store_begin(home_store(home), STORE_WRITE, error);
    return txn && store_delete(txn, STORE_SYNCS, slice_of(uid), error) && store_commit(&txn, error);
}

struct sync_visit {
    sync_state_visitor *visit;
    void *context;
};

static bool visit_state(void *context, struct slice uid, struct slice text, struct error *error)
{
    const struct sync_visit *visit = context;
    struct sync_state state;
    return decode(uid, text, &state, error) && visit->visit(visit->context, &state, error);
}

bool sync_state_each(struct store_txn *txn, sync_state_visitor *visit, void *context,
                     struct error *error)
{
    return store_each(txn, STORE_SYNCS, visit_state, &(struct sync_visit){visit, context}, error);
}
