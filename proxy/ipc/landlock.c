#include "proxy/ipc/landlock.h"

#include <fcntl.h>
#include <linux/landlock.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "proxy/base/file.h"

/* The kernel's `struct landlock_ruleset_attr`, of which older headers have only the first member.
 */
struct landlock_limits {
    uint64_t files, network, scopes;
};

/* The kernel refuses a bit that it does not know. Each version's bits follow the last one's. */
static struct landlock_limits limits_of(long version)
{
    static const unsigned char file_rights[] = {[1] = 13, [2] = 14, [3] = 15, [4] = 15, [5] = 16};
    const long known = COUNT_OF(file_rights) - 1;
    const uint64_t abstract_sockets_and_signals = 3;
    return (struct landlock_limits){
        .files = (UINT64_C(1) << file_rights[version < known ? version : known]) - 1,
        .scopes = version >= 6 ? abstract_sockets_and_signals : 0,
    };
}

static bool allow_reading(int ruleset, const char *path)
{
    SCOPED(file_close) int fd = open(path, O_PATH | O_CLOEXEC);
    const struct landlock_path_beneath_attr rule = {LANDLOCK_ACCESS_FS_READ_FILE, fd};
    return fd < 0 ||
           syscall(SYS_landlock_add_rule, ruleset, LANDLOCK_RULE_PATH_BENEATH, &rule, 0) == 0;
}

long landlock_version(void)
{
    long version = syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION);
    return version > 0 ? version : 0;
}

bool landlock_restrict(const char *const *readable, size_t count, struct error *error)
{
    long version = landlock_version();
    if (!version)
        return true;
    const struct landlock_limits limits = limits_of(version);
    SCOPED(file_close)
    int ruleset = (int)syscall(SYS_landlock_create_ruleset, &limits, sizeof limits, 0);
    bool is_made = ruleset >= 0;
    for (size_t i = 0; is_made && i < count; i++)
        is_made = allow_reading(ruleset, readable[i]);
    return (is_made && syscall(SYS_landlock_restrict_self, ruleset, 0) == 0) ||
           error_set_errno(error, "cannot confine the process with Landlock");
}
