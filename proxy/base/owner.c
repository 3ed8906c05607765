#include "proxy/base/owner.h"

#include <errno.h>
#include <sys/fsuid.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

bool owner_find(const char *path, struct owner *owner, struct error *error)
{
    struct stat status;
    if (lstat(path, &status))
        return error_set_errno(error, "cannot open %s", path);
    *owner = (struct owner){status.st_uid, status.st_gid};
    return true;
}

static struct owner act_as(struct owner owner)
{
    int cause = errno;
    int on_parents_death = 0;
    (void)prctl(PR_GET_PDEATHSIG, &on_parents_death, 0, 0, 0);
    struct owner before = {.group = (gid_t)setfsgid(owner.group)};
    before.user = (uid_t)setfsuid(owner.user);
    /* The change has reset both to the system's default: prctl(2). */
    (void)prctl(PR_SET_DUMPABLE, 0, 0, 0, 0);
    (void)prctl(PR_SET_PDEATHSIG, on_parents_death, 0, 0, 0);
    errno = cause;
    return before;
}

struct owner_scope owner_enter(struct owner owner)
{
    if (geteuid() != 0 || owner.user == 0)
        return (struct owner_scope){0};
    return (struct owner_scope){.switched = true, .before = act_as(owner)};
}

void owner_leave(struct owner_scope *scope)
{
    if (scope->switched)
        act_as(scope->before);
    scope->switched = false;
}

/* setfsuid(2) gives this way to ask. Only root needs it, and a service's filter may forbid it. */
uid_t owner_acting_user(void)
{
    return geteuid() != 0 ? geteuid() : (uid_t)setfsuid((uid_t)-1);
}
