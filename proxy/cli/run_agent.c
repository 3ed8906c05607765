#include "proxy/cli/run_agent.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proxy/admin/change.h"
#include "proxy/base/file.h"
#include "proxy/base/text.h"
#include "proxy/policy/model/agent_record.h"
#include "proxy/policy/model/rule_record.h"
#include "tokenizer/base/encode.h"

#define LOCKS_FOLDER "runs"
#define NAME_PREFIX "run-"

/* Until the end of the block. */
#define AS_OWNER_OF(home) \
    SCOPED(owner_leave) __attribute__((unused)) struct guise guise = owner_enter(home_owner(home))

static bool add_rule(struct store_txn *txn, const struct change *change, const char *pattern,
                     struct error *error)
{
    SCOPED(rule_record_release) struct rule_record rule = {0};
    return rule_record_init(&rule, RULE_ALLOW, pattern, change->now_ms, error) &&
           record_set_text(&rule.agent, change->name, error) && rule_record_put(txn, &rule, error);
}

static bool apply_arrival(struct call *call, struct store_txn *txn, struct change *change)
{
    const struct visitor *visitor = change->context;
    SCOPED(agent_record_release) struct agent_record agent = {0};
    if (!agent_record_init(&agent, change->name, change->now_ms, &call->error))
        return false;
    buffer_printf(&change->detail, "for one run%s%s%s", visitor->watch ? "; watch" : "",
                  visitor->strict ? "; strict" : "", visitor->ask_unlisted ? "; ask_unlisted" : "");
    agent.watch = visitor->watch;
    agent.strict = visitor->strict;
    agent.ask_unlisted = visitor->ask_unlisted;
    for (size_t i = 0; i < visitor->secrets.count; i++) {
        buffer_printf(&change->detail, "; secret %s", visitor->secrets.items[i]);
        if (!text_list_add(&agent.secrets, visitor->secrets.items[i]))
            return error_set(&call->error, "out of memory");
    }
    if (!agent_record_put(txn, &agent, &call->error))
        return false;
    for (size_t i = 0; i < visitor->patterns.count; i++) {
        buffer_printf(&change->detail, "; allow %s", visitor->patterns.items[i]);
        if (!add_rule(txn, change, visitor->patterns.items[i], &call->error))
            return false;
    }
    return true;
}

/* The operator may have removed it already. */
static bool apply_departure(struct call *call, struct store_txn *txn, struct change *change)
{
    struct slice stored;
    if (!store_get(txn, STORE_AGENTS, slice_of(change->name), &stored, &call->error))
        return false;
    change->only_narrows = true;
    change->needless = !stored.data;
    return change->needless || agent_record_delete(txn, change->name, &call->error);
}

static bool name_lock(char path[static PATH_MAX], const struct home *home, const char *name,
                      struct error *error)
{
    char folder[PATH_MAX];
    return path_join(folder, home_path(home), LOCKS_FOLDER, error) &&
           path_join(path, folder, name, error);
}

/* The file goes last, so that the next run tries again after a failure. */
static void dismiss(struct call *call, struct home *home, const char *name)
{
    AS_OWNER_OF(home);
    const struct error earlier = call->error;
    struct change change = {"remove", "agent", name, .apply = apply_departure};
    char path[PATH_MAX];
    if (change_make(call, home, &change) && name_lock(path, home, name, &call->error))
        (void)unlink(path);
    else
        text_notice("warning: the agent %s stays until the next run: %s", name, call->error.text);
    call->error = earlier;
}

/* Under the folder's lock, so that no sweep sees the file before it is locked. */
static bool take_name(struct visitor *visitor, struct home *home, struct error *error)
{
    AS_OWNER_OF(home);
    uint32_t number = 0;
    if (getrandom(&number, sizeof number, 0) != sizeof number)
        return error_set_errno(error, "cannot choose a name");
    (void)snprintf(visitor->name, sizeof visitor->name, NAME_PREFIX "%08x", number);
    char path[PATH_MAX];
    if (!path_join(path, home_path(home), LOCKS_FOLDER, error) ||
        !folder_make(path, S_IRWXU, error))
        return false;
    SCOPED(file_close) int folder = folder_lock(path, error);
    if (folder < 0)
        return false;
    visitor->lock =
        openat(folder, visitor->name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (visitor->lock < 0)
        return error_set_errno(error, "cannot make a file in %s", path);
    visitor->home = home;
    return flock(visitor->lock, LOCK_EX) == 0 ||
           error_set_errno(error, "cannot lock a file in %s", path);
}

bool visitor_has_name(struct slice name)
{
    unsigned char number[sizeof(uint32_t)];
    return slice_starts_with(name, SLICE(NAME_PREFIX)) &&
           hex_decode(number, sizeof number, slice_drop(name, SLICE(NAME_PREFIX).length));
}

bool visitor_arrive(struct visitor *visitor, struct call *call, struct home *home)
{
    visitor->call = call;
    struct change change = {"add", "agent", visitor->name, apply_arrival, .context = visitor};
    return take_name(visitor, home, &call->error) && change_make(call, home, &change);
}

void visitor_leave(struct visitor *visitor)
{
    if (visitor->home) {
        dismiss(visitor->call, visitor->home, visitor->name);
        file_close(&visitor->lock);
    }
    text_list_clear(&visitor->secrets);
    text_list_clear(&visitor->patterns);
    *visitor = (struct visitor){0};
}

void visitor_abandon(struct visitor *visitor)
{
    if (visitor->home)
        file_close(&visitor->lock);
    visitor->home = NULL;
}

void visitors_sweep(struct call *call, struct home *home)
{
    AS_OWNER_OF(home);
    char path[PATH_MAX];
    struct error none_yet;
    SCOPED(file_close)
    int folder = path_join(path, home_path(home), LOCKS_FOLDER, &none_yet)
                     ? folder_lock(path, &none_yet)
                     : -1;
    DIR *listing = folder < 0 ? NULL : opendir(path);
    if (!listing)
        return;
    for (const struct dirent *entry = NULL; (entry = readdir(listing));) {
        if (!slice_starts_with(slice_of(entry->d_name), SLICE(NAME_PREFIX)))
            continue;
        SCOPED(file_close) int lock = openat(folder, entry->d_name, O_RDWR | O_CLOEXEC);
        if (lock >= 0 && flock(lock, LOCK_EX | LOCK_NB) == 0)
            dismiss(call, home, entry->d_name);
    }
    closedir(listing);
}
