#include "proxy/sandbox/programs.h"

#include <dirent.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proxy/base/file.h"
#include "proxy/sandbox/history.h"
#include "proxy/sandbox/paths.h"
#include "proxy/sandbox/user_files.h"

enum {
    /* From a folder on the PATH to a tool's own environment, and from there to its interpreter. */
    DEPTH_MAX = 4,
    FIRST_LINE_MAX = 256, /* what the kernel reads of a script: execve(2) */
};

/* Each list is of words with a space between them. */
#define SYSTEM                                                                                   \
    "usr bin sbin lib lib32 lib64 libx32 opt sys nix/store nix/var/nix/profiles gnu/store snap " \
    "var/lib/dpkg var/lib/apt var/lib/rpm var/lib/pacman var/lib/alternatives var/lib/gems "     \
    "var/lib/ghc var/lib/texmf var/lib/ca-certificates var/cache/fontconfig var/cache/man "      \
    "run/current-system run/opengl-driver"
#define SETTINGS "etc usr/local/etc"
#define TEMPORARY "tmp var/tmp dev/shm run var/run"
/* What programs look for beside the folder that they are in. */
#define LIBRARIES "lib lib32 lib64 libexec"
#define BESIDE_PROGRAMS LIBRARIES " include share ssl conda-meta pyvenv.cfg"
/* Only an installation of Go, or of Java, has one of these. */
#define INSTALLATION_MARKS "pkg/tool lib/modules"

/* Their programs are started by shims, so no link leads from the PATH to them. */
static const struct toolchain {
    const char *variable;
    const char *usual;
    const char *parts;
} toolchains[] = {
    {"NVM_DIR", ".nvm", "versions alias nvm.sh nvm-exec"},
    {"PYENV_ROOT", ".pyenv", "bin libexec shims versions version plugins pyenv.d completions"},
    {"RUSTUP_HOME", ".rustup", "toolchains settings.toml"},
    {"RBENV_ROOT", ".rbenv", "bin libexec shims versions version plugins rbenv.d completions"},
    {"ASDF_DATA_DIR", ".asdf", "bin lib shims installs plugins"},
    {"MISE_DATA_DIR", ".local/share/mise", "shims installs plugins"},
    {"VOLTA_HOME", ".volta", "bin tools/image tools/user"},
    {"UV_PYTHON_INSTALL_DIR", ".local/share/uv/python", "."},
    {NULL, ".", ".tool-versions .python-version .ruby-version .nvmrc"},
};

/* Puts the path of the next word below `folder` into `path`. False after the last. */
static bool next_path(struct slice *words, const char *folder, char path[static PATH_MAX])
{
    return words->length && path_from(path, folder, slice_cut(words, ' '));
}

static void offer_parts(struct mounts *mounts, enum mount_kind kind, const char *folder,
                        const char *parts)
{
    char path[PATH_MAX];
    char real[PATH_MAX];
    for (struct slice rest = slice_of(parts); next_path(&rest, folder, path);) {
        if (realpath(path, real) && !user_path_is_general(real))
            mounts_offer(mounts, kind, path);
    }
}

static void add_at_root(struct mounts *mounts, enum mount_kind kind, const char *words)
{
    char path[PATH_MAX];
    char real[PATH_MAX];
    for (struct slice rest = slice_of(words); next_path(&rest, "/", path);) {
        if (mounts_follow(mounts, path, real) && !mounts_hides(mounts, real) &&
            (kind != MOUNT_SYSTEM || !mounts_shows(mounts, real)))
            mounts_add(mounts, kind, real, NULL);
    }
}

void programs_add_system(struct mounts *mounts)
{
    add_at_root(mounts, MOUNT_SYSTEM, SYSTEM);
    add_at_root(mounts, MOUNT_READ, SETTINGS);
    add_at_root(mounts, MOUNT_TEMPORARY, TEMPORARY);
    mounts_add(mounts, MOUNT_DEVICES, "/dev", NULL);
}

static bool is_named_for_programs(const char *folder)
{
    const char *name = path_name(folder);
    return strcmp(name, "bin") == 0 || strcmp(name, "sbin") == 0;
}

static bool is_child_of_home(const char *path)
{
    char parent[PATH_MAX];
    char home[PATH_MAX];
    path_parent(parent, path);
    return user_home() && realpath(user_home(), home) && strcmp(parent, home) == 0;
}

/* A checkout has .git, a project .env, and a login is a file that others may not read. */
static bool has_personal_entry(const char *folder)
{
    SCOPED(folder_close) DIR *listing = opendir(folder);
    for (const struct dirent *entry = NULL; listing && (entry = folder_next(listing));) {
        struct stat status;
        if (entry->d_name[0] == '.' ||
            fstatat(dirfd(listing), entry->d_name, &status, AT_SYMLINK_NOFOLLOW) ||
            !(status.st_mode & S_IROTH))
            return true;
    }
    return !listing;
}

static bool holds_state(const char *folder)
{
    char path[PATH_MAX];
    char settings[PATH_MAX];
    return user_path_is_general(folder) || is_child_of_home(folder) ||
           (user_file_path(path, ".config") && realpath(path, settings) &&
            path_is_within(folder, settings)) ||
           has_personal_entry(folder);
}

/* State outlasts versions, so no program keeps it in a folder that is named for one. */
static bool is_installation(const char *folder)
{
    char path[PATH_MAX];
    for (struct slice rest = SLICE(INSTALLATION_MARKS); next_path(&rest, folder, path);) {
        if (access(path, F_OK) == 0 && !user_path_is_general(folder))
            return true;
    }
    return fnmatch("*[0-9].[0-9]*", path_name(folder), 0) == 0 && !holds_state(folder);
}

struct program_search {
    struct mounts *mounts;
    struct text_list folders; /* whose programs were followed */
};

static void follow_program(struct program_search *search, const char *path, unsigned depth);

static void follow_interpreter(struct program_search *search, const char *script, unsigned depth)
{
    char line[FIRST_LINE_MAX] = "";
    SCOPED(file_close) int fd = path_open(AT_FDCWD, script, O_RDONLY);
    if (fd < 0 || read(fd, line, sizeof line - 1) < 2 || line[0] != '#' || line[1] != '!')
        return;
    char *interpreter = line + 2 + strspn(line + 2, " \t");
    interpreter[strcspn(interpreter, " \t\r\n")] = '\0';
    follow_program(search, interpreter, depth + 1);
}

/* Of the system's own folders, only links can lead elsewhere. */
static void follow_programs_in(struct program_search *search, const char *folder, bool links_only,
                               unsigned depth)
{
    SCOPED(folder_close) DIR *listing = opendir(folder);
    for (const struct dirent *entry = NULL; listing && (entry = folder_next(listing));) {
        char path[PATH_MAX];
        if ((!links_only || entry->d_type != DT_REG) &&
            path_from(path, folder, slice_of(entry->d_name)))
            follow_program(search, path, depth);
    }
}

static void show_folder(struct program_search *search, const char *folder, unsigned depth)
{
    struct mounts *mounts = search->mounts;
    if (text_list_has(&search->folders, folder) || mounts_is(mounts, folder, MOUNT_WRITE) ||
        mounts_hides(mounts, folder))
        return;
    mounts->failed |= !text_list_append(&search->folders, folder);
    bool was_shown = mounts_shows(mounts, folder);
    char parent[PATH_MAX];
    path_parent(parent, folder);
    bool has_prefix = !was_shown && is_named_for_programs(folder);
    /* Beside ~/bin lie the user's own files, and a ~/ssl or ~/share is no part of a program. */
    if (has_prefix && is_child_of_home(folder))
        offer_parts(mounts, MOUNT_PROGRAMS, parent, LIBRARIES);
    else if (has_prefix)
        offer_parts(mounts, MOUNT_SYSTEM, parent, is_installation(parent) ? "." : BESIDE_PROGRAMS);
    bool is_tools_state = is_child_of_home(folder) && path_name(folder)[0] == '.';
    if (!is_tools_state && !user_path_is_general(folder))
        mounts_offer(mounts, MOUNT_PROGRAMS, folder);
    follow_programs_in(search, folder, was_shown, depth + 1);
}

static void show_installation(struct program_search *search, const char *program, unsigned depth)
{
    char folder[PATH_MAX];
    const char *packages = strstr(program, "/node_modules/");
    if (packages) {
        size_t length = (size_t)(packages - program) + strlen("/node_modules");
        if (slice_to_string((struct slice){program, length}, folder, sizeof folder))
            mounts_offer(search->mounts, MOUNT_SYSTEM, folder);
        return;
    }
    path_parent(folder, program);
    if (is_named_for_programs(folder) || !holds_state(folder))
        show_folder(search, folder, depth);
    mounts_offer(search->mounts, MOUNT_PROGRAMS, program);
}

/* Only what can be run is followed, so that a link to a key or a login shows nothing. */
static void follow_program(struct program_search *search, const char *path, unsigned depth)
{
    struct mounts *mounts = search->mounts;
    char real[PATH_MAX];
    struct stat status;
    if (depth > DEPTH_MAX || stat(path, &status) || !S_ISREG(status.st_mode) ||
        !(status.st_mode & S_IXUSR) || !mounts_follow(mounts, path, real))
        return;
    if (!mounts_shows(mounts, real))
        show_installation(search, real, depth);
    if (mounts_is(mounts, real, MOUNT_PROGRAMS))
        follow_interpreter(search, real, depth);
}

/* False after the last. A relative folder comes out as one that cannot be resolved. */
static bool next_on_path(struct slice *rest, char folder[static PATH_MAX])
{
    return rest->length && slice_to_string(slice_cut(rest, ':'), folder, PATH_MAX);
}

static struct slice search_path(void)
{
    const char *path = getenv("PATH");
    return slice_of(path ? path : "/bin:/usr/bin"); /* as execvp has it */
}

void programs_add_users(struct mounts *mounts, const char *folder, const char *command)
{
    for (size_t i = 0; i < COUNT_OF(toolchains); i++) {
        const char *moved = toolchains[i].variable ? getenv(toolchains[i].variable) : NULL;
        char usual[PATH_MAX];
        if (moved || user_file_path(usual, toolchains[i].usual))
            offer_parts(mounts, MOUNT_SYSTEM, moved ? moved : usual, toolchains[i].parts);
    }
    struct program_search search = {.mounts = mounts};
    char path[PATH_MAX];
    char real[PATH_MAX];
    for (struct slice rest = search_path(); next_on_path(&rest, path);) {
        if (mounts_follow(mounts, path, real))
            show_folder(&search, real, 0);
    }
    if (strchr(command, '/') && path_from(path, folder, slice_of(command)))
        follow_program(&search, path, 0);
    text_list_clear(&search.folders);
}

bool programs_find(const struct mounts *mounts, const char *name, char path[static PATH_MAX])
{
    char given[PATH_MAX];
    for (struct slice rest = search_path(); next_on_path(&rest, given);) {
        if (given[0] == '/' && path_from(given, given, slice_of(name)) &&
            mounts_resolve(mounts, given, path) && !mounts_was_writable(mounts, path) &&
            access(path, X_OK) == 0)
            return slice_to_string(slice_of(given), path, PATH_MAX);
    }
    return false;
}

bool programs_drop_writable(struct error *error)
{
    SCOPED(mounts_release) struct mounts mounts = {0};
    /* A service's user may have no home to keep a history in. */
    (void)!history_read(HISTORY_FOLDERS, &mounts.ever_writable, ERROR_IGNORED);
    char given[PATH_MAX];
    char real[PATH_MAX];
    char digest[PATH_DIGEST_SIZE];
    if (getcwd(given, sizeof given) && !path_holds(given, user_home()) &&
        !path_holds(given, "/usr/bin") &&
        !(path_digest(given, digest) && text_list_add(&mounts.ever_writable, digest)))
        return error_no_memory(error);
    SCOPED(buffer_release) struct buffer kept = BUFFER_UP_TO(search_path().length + PATH_MAX);
    for (struct slice rest = search_path(); next_on_path(&rest, given);) {
        if (given[0] == '/' && mounts_resolve(&mounts, given, real) &&
            path_from(real, real, SLICE("program")) && !mounts_was_writable(&mounts, real))
            buffer_printf(&kept, "%s%s", buffer_length(&kept) ? ":" : "", given);
    }
    return (!kept.failed && setenv("PATH", buffer_string(&kept), 1) == 0) || error_no_memory(error);
}
