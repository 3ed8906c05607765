#include "proxy/sandbox/user_files.h"

#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "proxy/sandbox/paths.h"

struct user_place {
    const char *variable;
    const char *usual;
    bool is_general;
};

/* A file comes before the folder that holds it. */
static const struct user_place places[] = {
    {"NPM_CONFIG_USERCONFIG", ".npmrc", false},
    {"npm_config_userconfig", ".npmrc", false},
    {"PIP_CONFIG_FILE", ".config/pip/pip.conf", false},
    {"GIT_CONFIG_GLOBAL", ".gitconfig", false},
    {"CARGO_HOME", ".cargo", true},
    {"XDG_CONFIG_HOME", ".config", true},
    {"XDG_CACHE_HOME", ".cache", true},
    {"XDG_DATA_HOME", ".local/share", true},
    {"XDG_STATE_HOME", ".local/state", true},
};

const char *user_home(void)
{
    const char *home = getenv("HOME");
    if (!home || !home[0]) {
        const struct passwd *account = getpwuid(geteuid());
        home = account ? account->pw_dir : NULL;
    }
    return home && home[0] == '/' && home[strspn(home, "/")] ? home : NULL;
}

bool user_file_path(char path[static PATH_MAX], const char *usual)
{
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        const char *moved = getenv(places[i].variable);
        if (!moved || moved[0] != '/' || !path_is_within(usual, places[i].usual))
            continue;
        const char *rest = usual + strlen(places[i].usual);
        return path_from(path, moved, slice_of(rest[0] ? rest + 1 : moved));
    }
    const char *home = user_home();
    return home && path_from(path, home, slice_of(usual));
}

bool user_variable_moves_files(struct slice name, const char *value)
{
    const char *home = user_home();
    char usual[PATH_MAX];
    for (size_t i = 0; home && i < COUNT_OF(places); i++) {
        if (slice_equal(name, slice_of(places[i].variable)))
            return strcmp(value, "/dev/null") != 0 &&
                   !(path_from(usual, home, slice_of(places[i].usual)) &&
                     strcmp(value, usual) == 0);
    }
    return false;
}

bool user_path_is_general(const char *path)
{
    const char *home = user_home();
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        /* Where a variable has moved one, programs that ignore it still use the usual place. */
        char usual[PATH_MAX];
        if (places[i].is_general && (path_holds(path, getenv(places[i].variable)) ||
                                     (home && path_from(usual, home, slice_of(places[i].usual)) &&
                                      path_holds(path, usual))))
            return true;
    }
    return path_holds(path, home) || path_holds(path, "/home") || path_holds(path, "/tmp") ||
           path_holds(path, "/var/tmp") || path_holds(path, "/var/lib") || path_holds(path, "/run");
}
