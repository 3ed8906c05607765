#include "proxy/ipc/landlock.h"

#include <fcntl.h>
#include <linux/landlock.h>
#include <stdint.h>
#include <sys/stat.h>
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

/* Older headers lack this one. */
#define ACCESS_TRUNCATE (UINT64_C(1) << 14)
#define FILE_RIGHTS (LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_WRITE_FILE | ACCESS_TRUNCATE)
#define READING_RIGHTS (LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_READ_DIR)
#define WRITING_RIGHTS                                                                          \
    (FILE_RIGHTS | READING_RIGHTS | LANDLOCK_ACCESS_FS_MAKE_REG | LANDLOCK_ACCESS_FS_MAKE_DIR | \
     LANDLOCK_ACCESS_FS_REMOVE_FILE | LANDLOCK_ACCESS_FS_REMOVE_DIR)

struct ruleset {
    int fd; /* -1 without Landlock */
    uint64_t known_rights;
    bool has_failed;
};

static void allow(struct ruleset *ruleset, const char *path, uint64_t rights)
{
    SCOPED(file_close) int fd = ruleset->fd < 0 ? -1 : open(path, O_PATH | O_CLOEXEC);
    struct stat status;
    if (fd < 0 || ruleset->has_failed)
        return;
    /* The kernel refuses a folder's rights on a file. */
    if (rights & ~FILE_RIGHTS && fstat(fd, &status) == 0 && !S_ISDIR(status.st_mode))
        rights &= FILE_RIGHTS;
    const struct landlock_path_beneath_attr rule = {rights & ruleset->known_rights, fd};
    ruleset->has_failed =
        syscall(SYS_landlock_add_rule, ruleset->fd, LANDLOCK_RULE_PATH_BENEATH, &rule, 0) != 0;
}

long landlock_version(void)
{
    long version = syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION);
    return version > 0 ? version : 0;
}

static struct ruleset ruleset_begin(void)
{
    long version = landlock_version();
    if (!version)
        return (struct ruleset){.fd = -1};
    const struct landlock_limits limits = limits_of(version);
    int fd = (int)syscall(SYS_landlock_create_ruleset, &limits, sizeof limits, 0);
    return (struct ruleset){fd, limits.files, .has_failed = fd < 0};
}

static bool ruleset_enforce(const struct ruleset *ruleset, struct error *error)
{
    SCOPED(file_close) int fd = ruleset->fd;
    return (!ruleset->has_failed && (fd < 0 || syscall(SYS_landlock_restrict_self, fd, 0) == 0)) ||
           error_set_errno(error, "cannot confine the process with Landlock");
}

bool landlock_restrict(const char *const *readable, size_t count, struct error *error)
{
    struct ruleset ruleset = ruleset_begin();
    for (size_t i = 0; i < count; i++)
        allow(&ruleset, readable[i], LANDLOCK_ACCESS_FS_READ_FILE);
    return ruleset_enforce(&ruleset, error);
}

bool landlock_restrict_to(const struct landlock_paths *paths, struct error *error)
{
    struct ruleset ruleset = ruleset_begin();
    allow(&ruleset, paths->listable, LANDLOCK_ACCESS_FS_READ_DIR);
    for (size_t i = 0; i < paths->readable->count; i++)
        allow(&ruleset, paths->readable->items[i], READING_RIGHTS);
    for (size_t i = 0; i < paths->writable->count; i++)
        allow(&ruleset, paths->writable->items[i], WRITING_RIGHTS);
    return ruleset_enforce(&ruleset, error);
}
