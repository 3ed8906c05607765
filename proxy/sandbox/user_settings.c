#include "proxy/sandbox/user_settings.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "proxy/base/file.h"
#include "proxy/base/text.h"
#include "proxy/base/text_file.h"
#include "proxy/sandbox/paths.h"
#include "proxy/sandbox/settings_copy.h"
#include "proxy/sandbox/user_files.h"

enum {
    SETTINGS_MAX = 1024 * 1024
};

/* Other settings, such as a proxy, a prefix or a helper program, are about the host. */
static const struct registry_format npm = {
    .keys =
        (const char *const[]){"registry", "@*:registry", "//*:username", "ignore-scripts", NULL},
    .credentials = (const char *const[]){"*_authToken", "*_auth", "*_password", NULL},
};
static const struct registry_format pip = {
    .keys = (const char *const[]){"*index[-_]url", "*.find[-_]links", "*.trusted[-_]host",
                                  "*.no[-_]index", NULL},
    .is_pythons = true,
};
static const struct registry_format cargo = {
    .keys = (const char *const[]){"registries.*", "source.*", "registry.default", NULL},
    .credentials = (const char *const[]){"registr*.token", "registr*.secret-key", NULL},
    .providers = (const char *const[]){"registr*credential-provider*", NULL},
};

bool user_settings_read(const struct mounts *mounts, const char *path, struct buffer *text)
{
    char real[PATH_MAX];
    if (!mounts_resolve(mounts, path, real) || mounts_hides(mounts, real))
        return false;
    SCOPED(file_close) int fd = path_open(AT_FDCWD, real, O_RDONLY);
    struct error error;
    if (fd < 0 ? error_set_errno(&error, "cannot open %s", path)
               : text_file_read(fd, path, text, &error))
        return true;
    text_notice("warning: a file of settings is left out: %s", error.text);
    return false;
}

static bool report(enum own_home_outcome outcome, const char *name)
{
    if (outcome == OWN_HOME_DIVERGED)
        text_notice("the command has changed its ~/%s, so it does not get your newer settings; "
                    "remove that file inside to get them",
                    name);
    return outcome != OWN_HOME_FAILED;
}

bool user_settings_give_text(const struct own_home *home, const char *name, struct slice text,
                             struct error *error)
{
    return report(own_home_give(home, name, text, error), name);
}

static bool give(const struct user_settings *settings, const char *name,
                 const struct registry_format *format, const char *defaults, struct error *error)
{
    SCOPED(settings_copy_release)
    struct settings_copy copy = {{settings->snapshot, {.preset_list = settings->preset_list}},
                                 settings->granted,
                                 settings->environment,
                                 format,
                                 defaults,
                                 .out = BUFFER_UP_TO(OWN_HOME_FILE_MAX)};
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(SETTINGS_MAX);
    char path[PATH_MAX];
    if (!user_file_path(path, name) || !user_settings_read(settings->home->mounts, path, &text))
        buffer_clear(&text);
    if (strstr(path_name(name), ".json"))
        settings_copy_json(&copy, name, &text);
    else
        settings_copy_lines(&copy, buffer_view(&text));
    if (redact_registered(settings->snapshot, &copy.out) == REDACTION_FAILED)
        return error_set(error, "cannot copy %s for the command", name);
    text_notice_list(&copy.left_out, "left out of the command's ~/%s, as they look secret", name);
    return user_settings_give_text(settings->home, name, buffer_view(&copy.out), error);
}

static const char *find_root_settings(const struct preset_run *preset, const char *name)
{
    for (size_t i = 0; geteuid() == 0 && i < preset->root_settings.count; i++) {
        struct slice json = slice_of(preset->root_settings.items[i]);
        if (slice_equal(slice_cut(&json, '='), slice_of(name)))
            return json.data;
    }
    return NULL;
}

bool user_settings_give_agents(const struct user_settings *settings,
                               const struct preset_run *preset, struct error *error)
{
    for (size_t i = 0; i < preset->settings.count; i++) {
        const char *name = preset->settings.items[i];
        if (!give(settings, name, NULL, find_root_settings(preset, name), error))
            return false;
    }
    return true;
}

bool user_settings_give_registries(const struct user_settings *settings, struct error *error)
{
    return give(settings, ".npmrc", &npm, NULL, error) &&
           give(settings, ".config/pip/pip.conf", &pip, NULL, error) &&
           give(settings, ".pip/pip.conf", &pip, NULL, error) &&
           give(settings, ".cargo/config.toml", &cargo, NULL, error) &&
           give(settings, ".cargo/config", &cargo, NULL, error);
}
