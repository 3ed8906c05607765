#include "proxy/ipc/spawn.h"

#include <errno.h>
#include <spawn.h>
#include <sys/param.h>

/* Each goes by way of a high number, since its place may be another's now. Returns an errno. */
static int arrange_fds(posix_spawn_file_actions_t *actions, const int *fds, int count)
{
    int spare = count;
    for (int i = 0; i < count; i++)
        spare = MAX(spare, fds[i] + 1);
    int result = 0;
    for (int i = 0; !result && i < count; i++)
        result = posix_spawn_file_actions_adddup2(actions, fds[i], spare + i);
    for (int i = 0; !result && i < count; i++)
        result = posix_spawn_file_actions_adddup2(actions, spare + i, i);
    return result ? result : posix_spawn_file_actions_addclosefrom_np(actions, count);
}

pid_t spawn(const struct spawn_plan *plan)
{
    posix_spawn_file_actions_t actions;
    errno = posix_spawn_file_actions_init(&actions);
    if (errno)
        return -1;
    pid_t child = -1;
    int result = arrange_fds(&actions, plan->fds, (int)plan->fd_count);
    if (!result)
        result = posix_spawn(&child, plan->program, &actions, NULL, (char *const *)plan->arguments,
                             (char *const *)plan->environment);
    posix_spawn_file_actions_destroy(&actions);
    errno = result;
    return result ? -1 : child;
}
