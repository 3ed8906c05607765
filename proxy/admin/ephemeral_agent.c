#include "proxy/admin/ephemeral_agent.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proxy/base/clock.h"
#include "proxy/base/file.h"

#define LOCKS_FOLDER "runs"

static bool apply(const struct home *home, struct actor actor, const struct admin_op *ops,
                  size_t count, struct text_list *warnings, struct admin_error *error)
{
    SCOPED(admin_result_release) struct admin_result result = {0};
    bool is_applied =
        admin_apply(&(struct admin){.home = home}, &actor, ops, count, false, &result, error);
    return (text_list_add_all(warnings, &result.warnings) || error_no_memory(&error->text)) &&
           is_applied;
}

static bool name_lock(char path[static PATH_MAX], const struct home *home, const char *name,
                      struct error *error)
{
    char folder[PATH_MAX];
    return path_join(folder, home_path(home), LOCKS_FOLDER, error) &&
           path_join(path, folder, name, error);
}

/* The file goes last, so that the next run tries again. The operator may have removed the agent. */
static void remove_named(const struct home *home, struct actor actor, const char *name,
                         struct text_list *warnings)
{
    ACT_AS_OWNER(home_owner(home));
    const struct admin_op op = {ADMIN_REMOVE, &agent_record_type, .name = name};
    struct admin_error error;
    char path[PATH_MAX];
    if ((apply(home, actor, &op, 1, warnings, &error) || error.code == ADMIN_NOT_FOUND) &&
        name_lock(path, home, name, &error.text)) {
        (void)unlink(path);
        return;
    }
    error_prefix(&error.text, "the agent %s stays until the next run", name);
    __attribute__((unused)) bool is_told = text_list_append(warnings, error.text.text);
}

/* Under the folder's lock, so that no sweep sees the file before it is locked. */
static bool take_name(struct ephemeral_agent *agent, const struct home *home, struct error *error)
{
    ACT_AS_OWNER(home_owner(home));
    uint32_t number = 0;
    if (getrandom(&number, sizeof number, 0) != sizeof number)
        return error_set_errno(error, "cannot choose a name");
    (void)snprintf(agent->name, sizeof agent->name, EPHEMERAL_PREFIX "%08x", number);
    char path[PATH_MAX];
    if (!path_join(path, home_path(home), LOCKS_FOLDER, error) ||
        !folder_make(path, S_IRWXU, error))
        return false;
    SCOPED(file_close) int folder = folder_lock(path, error);
    if (folder < 0)
        return false;
    agent->lock =
        openat(folder, agent->name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (agent->lock < 0)
        return error_set_errno(error, "cannot make a file in %s", path);
    agent->home = home;
    return flock(agent->lock, LOCK_EX) == 0 ||
           error_set_errno(error, "cannot lock a file in %s", path);
}

static bool make_records(const struct ephemeral_agent *agent, struct agent_record *record,
                         struct rule_records *rules, struct error *error)
{
    int64_t now_ms = clock_wall_ms();
    if (!agent_record_init(record, agent->name, now_ms, error))
        return false;
    record->watch = agent->watch;
    record->strict = agent->strict;
    record->ask_unlisted = agent->ask_unlisted;
    record->records_steps = agent->limits.records_steps;
    if (!record_set_text(&record->token_budget, agent->limits.token_budget, error) ||
        !text_list_add_all(&record->actions, &agent->limits.actions))
        return error_no_memory(error);
    for (size_t i = 0; i < agent->patterns.count; i++) {
        struct rule_record *rule = (void *)record_array_grow(&rule_record_type, &rules->all);
        if (!rule)
            return error_no_memory(error);
        if (!rule_record_init(rule, RULE_ALLOW, agent->patterns.items[i], now_ms, error) ||
            !record_set_text(&rule->agent, agent->name, error))
            return false;
    }
    return text_list_add_all(&record->secrets, &agent->secrets) || error_no_memory(error);
}

static void summarise(const struct ephemeral_agent *agent, struct buffer *summary)
{
    buffer_printf(summary, "for one run%s%s%s", agent->watch ? "; watch" : "",
                  agent->strict ? "; strict" : "", agent->ask_unlisted ? "; ask_unlisted" : "");
    for (size_t i = 0; i < agent->secrets.count; i++)
        buffer_printf(summary, "; secret %s", agent->secrets.items[i]);
    for (size_t i = 0; i < agent->patterns.count; i++)
        buffer_printf(summary, "; allow %s", agent->patterns.items[i]);
    for (size_t i = 0; i < agent->limits.actions.count; i++)
        buffer_printf(summary, "; action %s", agent->limits.actions.items[i]);
    if (agent->limits.token_budget)
        buffer_printf(summary, "; tokens %s", agent->limits.token_budget);
    if (agent->limits.records_steps)
        buffer_append_text(summary, "; record_steps");
}

bool ephemeral_agent_add(struct ephemeral_agent *agent, const struct home *home,
                         struct text_list *warnings, struct error *error)
{
    SCOPED(agent_record_release) struct agent_record record = {0};
    SCOPED(rule_records_release) struct rule_records rules = {0};
    if (!take_name(agent, home, error) || !make_records(agent, &record, &rules, error))
        return false;
    SCOPED(buffer_release) struct buffer summary = BUFFER_UP_TO(STORE_SIZE_MAX);
    summarise(agent, &summary);
    struct admin_op *ops = summary.failed ? NULL : calloc(1 + rules.count, sizeof *ops);
    if (!ops)
        return error_no_memory(error);
    ops[0] = (struct admin_op){ADMIN_ADD, &agent_record_type, .record = &record.record,
                               .summary = buffer_string(&summary)};
    for (size_t i = 0; i < rules.count; i++)
        ops[1 + i] =
            (struct admin_op){ADMIN_ADD, &rule_record_type, .record = &rules.items[i].record};
    struct admin_error cause;
    bool is_added = apply(home, actor_of_process(), ops, 1 + rules.count, warnings, &cause);
    free(ops);
    return is_added || error_set(error, "%s", cause.text.text);
}

void ephemeral_agent_remove(struct ephemeral_agent *agent, struct text_list *warnings)
{
    if (agent->home)
        remove_named(agent->home, actor_of_process(), agent->name, warnings);
    ephemeral_agent_abandon(agent);
    text_list_clear(&agent->secrets);
    text_list_clear(&agent->patterns);
    agent_record_release(&agent->limits);
    *agent = (struct ephemeral_agent){0};
}

void ephemeral_agent_abandon(struct ephemeral_agent *agent)
{
    if (agent->home)
        file_close(&agent->lock);
    agent->home = NULL;
}

void ephemeral_agents_sweep(const struct home *home, struct text_list *warnings)
{
    static const struct actor sweeper = {"system:sweep", .role = OPERATOR_ADMIN};
    ACT_AS_OWNER(home_owner(home));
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
        if (!slice_starts_with(slice_of(entry->d_name), SLICE(EPHEMERAL_PREFIX)))
            continue;
        SCOPED(file_close) int lock = openat(folder, entry->d_name, O_RDWR | O_CLOEXEC);
        if (lock >= 0 && flock(lock, LOCK_EX | LOCK_NB) == 0)
            remove_named(home, sweeper, entry->d_name, warnings);
    }
    closedir(listing);
}
