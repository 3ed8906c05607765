#include "proxy/sandbox/veil.h"

#include <dirent.h>
#include <fcntl.h>
#include <glob.h>
#include <libgen.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proxy/base/text.h"
#include "proxy/store/file.h"

enum {
    SOCKET_TABLE_MAX = 64 * 1024 * 1024
};

/* clang-format off */
static const char *const in_user_home[] = {
    ".ssh", ".gnupg", ".netrc", ".git-credentials", ".git-credential-cache",
    ".cache/git/credential", ".npmrc", ".pypirc", ".cargo/credentials", ".cargo/credentials.toml",
    ".aws", ".azure", ".kube", ".docker", ".vault-token", ".Xauthority", ".password-store",
    ".local/share/keyrings", ".local/state/coatcheck", ".cache/huggingface/token",
};
static const char *const in_user_config[] = {
    "gh", "hub", "glab-cli", "git/credentials", "gcloud", "containers/auth.json",
};
static const char *const on_host[] = {
    "/run", "/var/run", "/var/lib/coatcheck", "/tmp/.X11-unix", "/tmp/.ICE-unix", "/tmp/ssh-*",
    "/tmp/tmux-*",
};
/* Drives and programs that some systems keep under /run. */
static const char *const shown_on_host[] = {
    "/run/media", "/run/current-system", "/run/opengl-driver",
};
static const char *const path_variables[] = {
    "XDG_RUNTIME_DIR", "SSH_AUTH_SOCK", "XAUTHORITY", "GNUPGHOME", "GH_CONFIG_DIR", "NETRC",
    "DOCKER_CONFIG", "KUBECONFIG", "AWS_SHARED_CREDENTIALS_FILE", "NPM_CONFIG_USERCONFIG",
    "GOOGLE_APPLICATION_CREDENTIALS", "COATCHECK_HOME",
};
static const char *const service_variables[] = {
    "SSH_AUTH_SOCK", "SSH_AGENT_PID", "GPG_AGENT_INFO", "DBUS_SESSION_BUS_ADDRESS", "DISPLAY",
    "WAYLAND_DISPLAY", "XAUTHORITY", "TMUX", "TMUX_PANE", "STY",
};
/* clang-format on */

void veil_release(struct veil *veil)
{
    text_list_clear(&veil->hidden);
    text_list_clear(&veil->shown);
    text_list_clear(&veil->sealed);
    text_list_clear(&veil->frozen);
}

bool veil_add(struct text_list *list, const char *path, struct error *error)
{
    char real[PATH_MAX];
    if (!realpath(path, real))
        return error_set_errno(error, "cannot find %s", path);
    return text_list_add(list, real) || error_set(error, "out of memory");
}

static bool has_one_entry(const char *folder)
{
    DIR *listing = opendir(folder);
    if (!listing)
        return false;
    size_t count = 0;
    for (const struct dirent *entry = NULL; count < 2 && (entry = readdir(listing));)
        count += strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
    closedir(listing);
    return count == 1;
}

bool veil_seal_file(struct veil *veil, const char *path, struct error *error)
{
    char real[PATH_MAX];
    if (!realpath(path, real))
        return error_set_errno(error, "cannot find %s", path);
    const char *folder = dirname(real);
    return veil_add(&veil->sealed, has_one_entry(folder) ? folder : path, error);
}

/* The length of the deepest entry that is `path` or holds it, or 0. */
static size_t depth_in(const struct text_list *list, const char *path)
{
    size_t deepest = 0;
    for (size_t i = 0; i < list->count; i++) {
        size_t length = strlen(list->items[i]);
        if (length > deepest && strncmp(path, list->items[i], length) == 0 &&
            (length == 1 || !path[length] || path[length] == '/'))
            deepest = length;
    }
    return deepest;
}

bool veil_hides(const struct veil *veil, const char *real_path)
{
    size_t hidden = depth_in(&veil->hidden, real_path);
    return depth_in(&veil->sealed, real_path) ||
           (hidden && hidden >= depth_in(&veil->shown, real_path));
}

bool veil_hides_folder_of(const struct veil *veil, const char *path)
{
    char real[PATH_MAX];
    return realpath(path, real) && veil_hides(veil, dirname(real));
}

bool veil_drops_variable(const struct veil *veil, struct slice name, const char *value)
{
    char real[PATH_MAX];
    for (size_t i = 0; i < COUNT_OF(service_variables); i++) {
        if (slice_equal(name, slice_of(service_variables[i])))
            return value[0] != '/' || !realpath(value, real) || veil_hides(veil, real);
    }
    return false;
}

/* These are false only without memory. What the user cannot reach, the sandbox cannot either. */
static bool hide_if_there(struct veil *veil, const char *path)
{
    char real[PATH_MAX];
    return !path || !realpath(path, real) || strcmp(real, "/dev/null") == 0 ||
           text_list_has(&veil->shown, real) || text_list_add(&veil->hidden, real);
}

static bool hide_under(struct veil *veil, const char *folder, const char *const *names,
                       size_t count)
{
    char path[PATH_MAX];
    struct error too_long;
    for (size_t i = 0; folder && i < count; i++) {
        if (path_join(path, folder, names[i], &too_long) && !hide_if_there(veil, path))
            return false;
    }
    return true;
}

static bool hide_in_user_home(struct veil *veil, const char *home)
{
    char config[PATH_MAX];
    struct error too_long;
    return !home || !path_join(config, home, ".config", &too_long) ||
           (hide_under(veil, home, in_user_home, COUNT_OF(in_user_home)) &&
            hide_under(veil, config, in_user_config, COUNT_OF(in_user_config)));
}

static bool hide_matches(struct veil *veil, const char *pattern)
{
    SCOPED(globfree) glob_t found = {0};
    bool hidden = glob(pattern, GLOB_ONLYDIR, NULL, &found) != GLOB_NOSPACE;
    for (size_t i = 0; hidden && i < found.gl_pathc; i++)
        hidden = hide_if_there(veil, found.gl_pathv[i]);
    return hidden;
}

static bool hide_well_known(struct veil *veil)
{
    const struct passwd *user = getpwuid(getuid()); /* ssh looks there, whatever $HOME says */
    bool hidden =
        hide_in_user_home(veil, getenv("HOME")) &&
        hide_in_user_home(veil, user ? user->pw_dir : NULL) &&
        hide_under(veil, getenv("XDG_CONFIG_HOME"), in_user_config, COUNT_OF(in_user_config)) &&
        hide_under(veil, getenv("XDG_STATE_HOME"), (const char *[]){"coatcheck"}, 1);
    for (size_t i = 0; hidden && i < COUNT_OF(on_host); i++)
        hidden = hide_matches(veil, on_host[i]);
    for (size_t i = 0; hidden && i < COUNT_OF(path_variables); i++)
        hidden = hide_if_there(veil, getenv(path_variables[i]));
    return hidden;
}

/* The sandbox has a /dev of its own. */
static bool is_exposed_socket(const struct veil *veil, const char *path)
{
    char real[PATH_MAX];
    struct stat status;
    return realpath(path, real) && stat(real, &status) == 0 && S_ISSOCK(status.st_mode) &&
           !slice_starts_with(slice_of(real), SLICE("/dev/")) && !veil_hides(veil, real) &&
           !depth_in(&veil->shown, real);
}

/* A socket with a path can be reached from any network namespace. An abstract one cannot. */
static bool hide_bound_sockets(struct veil *veil, struct error *error)
{
    static const char name[] = "/proc/net/unix";
    SCOPED(file_close) int fd = open(name, O_RDONLY | O_CLOEXEC);
    SCOPED(buffer_release) struct buffer table = BUFFER_UP_TO(SOCKET_TABLE_MAX);
    if (fd < 0)
        return error_set_errno(error, "cannot open %s", name);
    if (!file_read(fd, name, &table, error))
        return false;
    bool hidden = !table.failed;
    for (struct slice rest = buffer_view(&table); hidden && rest.length;) {
        struct slice line = slice_cut(&rest, '\n');
        struct slice bound = slice_drop(line, slice_find(line, SLICE(" /")) + 1);
        char path[PATH_MAX];
        if (slice_to_string(bound, path, sizeof path) && is_exposed_socket(veil, path))
            hidden = hide_if_there(veil, path);
    }
    return hidden || error_set(error, "out of memory");
}

bool veil_add_defaults(struct veil *veil, struct error *error)
{
    if (!hide_well_known(veil))
        return error_set(error, "out of memory");
    if (!hide_bound_sockets(veil, error))
        return false;
    for (size_t i = 0; i < COUNT_OF(shown_on_host); i++) {
        if (access(shown_on_host[i], F_OK) == 0 && !text_list_add(&veil->shown, shown_on_host[i]))
            return error_set(error, "out of memory");
    }
    return true;
}

static bool add_mount(struct text_list *words, const char *option, const char *source,
                      const char *target)
{
    return text_list_append(words, option) && (!source || text_list_append(words, source)) &&
           text_list_append(words, target);
}

static bool add_cover(struct text_list *words, const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode)
               ? add_mount(words, "--tmpfs", NULL, path)
               : add_mount(words, "--dev-bind", "/dev/null", path);
}

/*
 * Were a folder above a hidden path renamed, the next run would not find what to hide. A mount
 * point cannot be renamed, so each folder that could be is mounted on itself.
 */
static bool add_pins(struct text_list *pins, const struct veil *veil, const struct text_list *paths)
{
    for (size_t i = 0; i < paths->count; i++) {
        char folder[PATH_MAX];
        if (!slice_to_string(slice_of(paths->items[i]), folder, sizeof folder))
            return false;
        bool movable = access("/", W_OK) == 0;
        for (char *slash = folder; (slash = strchr(slash + 1, '/')); *slash = '/') {
            *slash = '\0';
            if (movable && strcmp(folder, "/dev") != 0 && !veil_hides(veil, folder) &&
                !text_list_add(pins, folder))
                return false;
            movable = access(folder, W_OK) == 0;
        }
    }
    return true;
}

static bool add_all(struct text_list *list, const struct text_list *more)
{
    for (size_t i = 0; i < more->count; i++) {
        if (!text_list_add(list, more->items[i]))
            return false;
    }
    return true;
}

static bool is_in_sealed_folder(const struct veil *veil, const char *path)
{
    char folder[PATH_MAX];
    return slice_to_string(slice_of(path), folder, sizeof folder) &&
           depth_in(&veil->sealed, dirname(folder));
}

static bool add_entry(struct text_list *words, const struct veil *veil, const char *path)
{
    if (is_in_sealed_folder(veil, path))
        return true;
    if (text_list_has(&veil->sealed, path) || text_list_has(&veil->hidden, path))
        return add_cover(words, path);
    return add_mount(words, text_list_has(&veil->frozen, path) ? "--ro-bind" : "--dev-bind", path,
                     path);
}

bool veil_append_mounts(const struct veil *veil, struct text_list *words, struct error *error)
{
    SCOPED(text_list_clear) struct text_list paths = {0};
    bool added = add_pins(&paths, veil, &veil->sealed) && add_pins(&paths, veil, &veil->hidden) &&
                 add_all(&paths, &veil->sealed) && add_all(&paths, &veil->hidden) &&
                 add_all(&paths, &veil->shown) && add_all(&paths, &veil->frozen) &&
                 add_mount(words, "--bind", "/", "/") && add_mount(words, "--dev", NULL, "/dev");
    /* A folder sorts before what it holds, and a later mount lies on top. */
    if (paths.count)
        qsort((void *)paths.items, paths.count, sizeof *paths.items, text_order);
    for (size_t i = 0; added && i < paths.count; i++)
        added = add_entry(words, veil, paths.items[i]);
    return (added && add_mount(words, "--ro-bind-try", "/sys", "/sys") &&
            add_mount(words, "--proc", NULL, "/proc")) ||
           error_set(error, "out of memory");
}
