#include "proxy/store/load.h"

#include "proxy/policy/snapshot/edit.h"
#include "proxy/store/records.h"

struct policy_update {
    struct policy_loader *loader;
    struct snapshot_edit *edit;
};

static bool restart(void *context, struct error *error)
{
    struct policy_update *update = context;
    snapshot_edit_free(&update->edit);
    update->edit = snapshot_edit_begin(NULL, update->loader->overlay, error);
    return update->edit != NULL;
}

static bool change(void *context, enum store_table table, struct slice key, struct slice value,
                   struct error *error)
{
    const struct policy_update *update = context;
    const struct record_type *type = record_type_of(table);
    return !type || snapshot_edit_set(update->edit, type, key, value, error);
}

bool policy_loader_update(struct policy_loader *loader, struct store_txn *txn, struct error *error)
{
    struct policy_update update = {loader,
                                   snapshot_edit_begin(loader->snapshot, loader->overlay, error)};
    const struct store_observer observer = {restart, change, &update};
    struct snapshot *next = NULL;
    if (update.edit && store_follow(txn, &loader->follower, &observer, error))
        next = snapshot_edit_finish(update.edit, store_generation(txn), SNAPSHOT_WHOLE, error);
    snapshot_edit_free(&update.edit);
    if (!next) {
        store_follower_free(&loader->follower); /* It has shown what no snapshot holds. */
        return false;
    }
    snapshot_release(&loader->snapshot);
    loader->snapshot = next;
    return true;
}

void policy_loader_release(struct policy_loader *loader)
{
    snapshot_release(&loader->snapshot);
    store_follower_free(&loader->follower);
}

static struct snapshot *load_once(struct store_txn *txn, const struct overlay *overlay,
                                  struct error *error)
{
    SCOPED(policy_loader_release) struct policy_loader loader = {.overlay = overlay};
    return txn && policy_loader_update(&loader, txn, error) ? snapshot_retain(loader.snapshot)
                                                            : NULL;
}

struct snapshot *snapshot_load(const struct home *home, const struct overlay *overlay,
                               struct error *error)
{
    SCOPED(store_abort) struct store_txn *txn = store_begin(home_store(home), STORE_READ, error);
    return load_once(txn, overlay, error);
}

struct snapshot *snapshot_preview(struct store_txn *txn, struct error *error)
{
    return load_once(txn, NULL, error);
}

/* Some records of each type. */
struct policy_part {
    struct record_array of[RECORD_SNAPSHOT_TYPES];
};

/* It releases the part, and makes no snapshot unless that is whole. */
static struct snapshot *finish_part(struct policy_part *part, bool is_whole, struct store_txn *txn,
                                    const struct overlay *overlay, struct error *error)
{
    SCOPED(snapshot_edit_free)
    struct snapshot_edit *edit = is_whole ? snapshot_edit_begin(NULL, overlay, error) : NULL;
    const struct record_type *type = NULL;
    for (enum store_table table = 0; (type = record_type_of(table)); table++) {
        if (edit && !snapshot_edit_add(edit, type, part->of[type->id], error))
            snapshot_edit_free(&edit);
        record_release_all(type, &part->of[type->id]);
    }
    return edit ? snapshot_edit_finish(edit, store_generation(txn), SNAPSHOT_PART, error) : NULL;
}

static bool load_agent(struct store_txn *txn, const char *name, struct policy_part *part,
                       struct error *error)
{
    SCOPED(agent_record_release) struct agent_record agent = {0};
    bool is_found = false;
    return record_find(&agent_record_type, txn, name, &agent.record, &is_found, error) &&
           (!is_found ||
            record_append(&agent_record_type, &part->of[RECORD_AGENT], &agent.record) ||
            error_no_memory(error));
}

static bool load_rules(struct store_txn *txn, const char *agent, struct policy_part *part,
                       struct error *error)
{
    return record_load_linked(&rule_record_type, txn, LINK_AGENT, agent, &part->of[RECORD_RULE],
                              error) &&
           record_load_linked(&capture_record_type, txn, LINK_AGENT, agent,
                              &part->of[RECORD_CAPTURE], error);
}

struct snapshot *snapshot_load_for_agent(const struct home *home, const char *agent,
                                         const struct overlay *overlay, struct error *error)
{
    SCOPED(store_abort) struct store_txn *txn = store_begin(home_store(home), STORE_READ, error);
    struct policy_part part = {0};
    bool is_whole =
        txn && record_load_all(&secret_record_type, txn, &part.of[RECORD_SECRET], error) &&
        load_rules(txn, NULL, &part, error) &&
        (!agent || (load_agent(txn, agent, &part, error) && load_rules(txn, agent, &part, error)));
    return finish_part(&part, is_whole, txn, overlay, error);
}

struct snapshot *snapshot_load_for_text(struct store_txn *txn, struct slice text,
                                        struct error *error)
{
    struct policy_part part = {0};
    bool is_whole =
        record_load_mentioned(&secret_record_type, txn, text, &part.of[RECORD_SECRET], error) &&
        record_load_mentioned(&agent_record_type, txn, text, &part.of[RECORD_AGENT], error);
    return finish_part(&part, is_whole, txn, NULL, error);
}

void error_keep_secrets_out(const struct home *home, struct error *error)
{
    SCOPED(store_abort)
    struct store_txn *txn = store_begin(home_store(home), STORE_READ, ERROR_IGNORED);
    SCOPED(snapshot_release)
    struct snapshot *snapshot =
        txn ? snapshot_load_for_text(txn, slice_of(error->text), ERROR_IGNORED) : NULL;
    if (!snapshot)
        return;
    const struct scan_rules rules = {.shared = snapshot_matcher(snapshot)};
    if (scan_text(&rules, slice_of(error->text)) == SCAN_SECRET)
        error_set(error, "an argument holds a real secret; give a secret's name, never its value");
}
