#include "proxy/admin/restore.h"

#include <unistd.h>

#include "proxy/admin/ephemeral_agent.h"
#include "proxy/admin/internal.h"
#include "proxy/audit/files/catalog.h"
#include "proxy/base/file.h"

void restoration_release(struct restoration *restoration)
{
    text_list_clear(&restoration->lost);
    text_list_clear(&restoration->revived);
    text_list_clear(&restoration->warnings);
}

/* A log that was left behind is not this home's to remember. */
static bool seed_store(void *context, struct store_txn *txn, struct error *error)
{
    struct restoration *restoration = context;
    char log[PATH_MAX];
    if (!restoration_check(restoration, error) ||
        !path_join(log, restoration->home, "audit", error))
        return false;
    if (access(log, F_OK) != 0)
        return backup_load(restoration->backup, txn, BACKUP_BRINGS_LOG_KEY, error);
    return backup_load(restoration->backup, txn, BACKUP_BRINGS_LOG, error) &&
           audit_catalog_catch_up(txn, log, error);
}

/* A restore keeps the store's own account of the log, so that must be whole. Returns false. */
static bool advise_moving_aside(const struct restoration *restoration, struct error *error)
{
    return error_prefix(error,
                        "nothing was restored (if the store is beyond use, move %s/store aside "
                        "first)",
                        restoration->home);
}

bool admin_restore(const struct actor *actor, struct restoration *restoration, struct error *error)
{
    const struct home_seed seed = {seed_store, restoration};
    SCOPED(home_close) struct home *home = home_open_seeded(restoration->home, &seed, error);
    if (!home && restoration->is_refused)
        return false;
    if (!home)
        return store_is_damaged(error) ? advise_moving_aside(restoration, error)
                                       : error_prefix(error, "nothing was restored");
    /* The agent of a run that has died is no loss. */
    if (!home_is_new(home))
        ephemeral_agents_sweep(home, &restoration->warnings);

    /* For a store that was just seeded, this changes nothing and makes the record. */
    const struct admin_op op = {ADMIN_RESTORE, .restoration = restoration};
    SCOPED(admin_result_release) struct admin_result result = {0};
    struct admin_error cause;
    bool is_restored =
        admin_apply(&(struct admin){.home = home}, actor, &op, 1, false, &result, &cause);
    if (!text_list_add_all(&restoration->warnings, &result.warnings))
        return error_no_memory(error);
    if (!is_restored) {
        *error = cause.text;
        return store_is_damaged(error) && advise_moving_aside(restoration, error);
    }
    if (!backup_load_files(restoration->backup, home, error))
        return error_prefix(error, "the store was restored, but not all of its files");
    ephemeral_agents_sweep(home, &restoration->warnings);
    return true;
}
