#include "proxy/admin/authority.h"

#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "proxy/admin/internal.h"
#include "proxy/base/clock.h"
#include "proxy/base/text.h"

enum {
    USER_NAME_MAX = 40
};

/* The uid comes from the kernel and can be trusted. SUDO_USER is only what the caller claims. */
struct actor actor_of_process(void)
{
    struct actor actor = {.role = OPERATOR_ADMIN};
    const struct passwd *user = getpwuid(getuid());
    const char *behind = getenv("SUDO_USER");
    (void)snprintf(actor.name, sizeof actor.name, "user:%.*s(%u)%s%.*s", USER_NAME_MAX,
                   user ? user->pw_name : "", (unsigned)getuid(), behind ? ",sudo:" : "",
                   USER_NAME_MAX, behind ? behind : "");
    return actor;
}

/* All of the table is read, since only that shows that no earlier record has been put back. */
bool actor_of_token(const struct home *home, struct slice token, struct actor *actor,
                    struct error *error)
{
    *actor = (struct actor){0};
    SCOPED(operator_records_release) struct operator_records operators = {0};
    SCOPED(store_abort) struct store_txn *txn = store_begin(home_store(home), STORE_READ, error);
    if (!txn || !record_load_all(&operator_record_type, txn, &operators.all, error))
        return false;
    for (size_t i = 0; i < operators.count; i++) {
        const struct operator_record *found = &operators.items[i];
        if (!operator_record_has_token(found, token) ||
            record_is_expired(found->expires_ms, clock_wall_ms()))
            continue;
        *actor = (struct actor){.role = found->role, .rotated_ms = found->rotated_ms};
        (void)snprintf(actor->name, sizeof actor->name, "%s", found->record.name);
        memcpy(actor->uid, found->record.uid, sizeof actor->uid);
    }
    return true;
}

/* `now` is the operator of the actor's name, or NULL. */
static bool check_same(const struct actor *actor, const struct operator_record *now, int64_t now_ms,
                       struct error *error)
{
    if (!now || !text_equal(now->record.uid, actor->uid) || now->role != actor->role ||
        now->rotated_ms != actor->rotated_ms)
        return error_set(error, "the operator %s has been changed or removed", actor->name);
    return !record_is_expired(now->expires_ms, now_ms) ||
           error_set(error, "the operator %s has expired", actor->name);
}

bool actor_check_current(const struct home *home, const struct actor *actor, struct error *error)
{
    if (!actor->uid[0])
        return true;
    SCOPED(operator_record_release) struct operator_record now = {0};
    SCOPED(store_abort) struct store_txn *txn = store_begin(home_store(home), STORE_READ, error);
    bool exists = false;
    return txn && store_has(txn, STORE_OPERATORS, slice_of(actor->name), &exists, error) &&
           (!exists || record_get(&operator_record_type, txn, actor->name, &now.record, error)) &&
           check_same(actor, exists ? &now : NULL, clock_wall_ms(), error);
}

#define ROLE(name) (1U << OPERATOR_##name)

static const struct {
    unsigned roles;
    const char *wording;
} permissions[] = {
    [PERMIT_ADMIN] = {ROLE(ADMIN), "an admin"},
    [PERMIT_DECIDE] = {ROLE(ADMIN) | ROLE(APPROVER), "an approver or an admin"},
    [PERMIT_READ] = {ROLE(ADMIN) | ROLE(APPROVER) | ROLE(AUDITOR),
                     "an auditor, an approver or an admin"},
    [PERMIT_ISSUE] = {ROLE(ADMIN) | ROLE(ISSUER), "an issuer or an admin"},
    [PERMIT_ANY_ROLE] = {~0U, "an operator"},
    [PERMIT_PUBLIC] = {~0U, "an operator"},
};

bool role_has_permission(enum operator_role role, enum permission permission)
{
    return permissions[permission].roles & (1U << role);
}

bool actor_may(const struct actor *actor, enum permission permission, struct error *error)
{
    if (!actor->name[0])
        return permission == PERMIT_PUBLIC || error_set(error, "nobody is named as asking");
    return role_has_permission(actor->role, permission) ||
           error_set(error, "that is for %s, and %s is an %s", permissions[permission].wording,
                     actor->name, operator_role_name(actor->role));
}

/* Changes */

static enum permission permission_for(const struct admin_op *op)
{
    switch (op->verb) {
    case ADMIN_ALLOW:
    case ADMIN_DENY:
    case ADMIN_REVOKE:
        return PERMIT_DECIDE;
    case ADMIN_ENROL: /* Its authority is the identity's, and stage_enrol looks that up. */
        return PERMIT_ANY_ROLE;
    case ADMIN_ADD:
    case ADMIN_REMOVE:
    case ADMIN_DISCLOSE_KEY:
        return op->type == &agent_record_type ? PERMIT_ISSUE : PERMIT_ADMIN;
    default:
        return PERMIT_ADMIN;
    }
}

/* The record is the stored one, whatever this batch has done to it. */
static bool find_operator(struct batch *batch, const struct operator_record **found)
{
    const struct actor *actor = batch->actor;
    const struct batch_entry *entry = batch_find(batch, &operator_record_type, actor->name);
    if (!entry)
        return false;
    *found = (const struct operator_record *)entry->before;
    return check_same(actor, *found, batch->now_ms, &batch->error->text) ||
           batch_fail(batch, ADMIN_DENIED);
}

bool authorize(struct batch *batch, const struct admin_op *op)
{
    if (!actor_may(batch->actor, permission_for(op), &batch->error->text))
        return batch_fail(batch, ADMIN_DENIED);
    const struct operator_record *record = NULL;
    if (batch->actor->uid[0] && !find_operator(batch, &record))
        return false;
    if (batch->actor->role != OPERATOR_ISSUER)
        return true;
    batch->issuer = record;
    return record ? issuer_check(batch, op) : batch_fail(batch, ADMIN_DENIED);
}
