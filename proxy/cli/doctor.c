#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "proxy/admin/policy_file.h"
#include "proxy/base/file.h"
#include "proxy/base/text.h"
#include "proxy/cli/checkup.h"
#include "proxy/cli/commands.h"
#include "proxy/cli/listeners.h"
#include "proxy/cli/output.h"
#include "proxy/policy/snapshot/snapshot.h"
#include "proxy/store/keyring.h"

enum {
    REMEDY_MAX = 4 * PATH_MAX,
};

/* The name of the first of coatcheck's own files that is not the owner's, or NULL. */
static const char *find_stray(const char *home, uid_t owner)
{
    static const char *const names[] = {"store", "store/data.mdb", "store/lock.mdb", "audit",
                                        "audit.lock"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        char path[PATH_MAX];
        struct error ignored;
        struct stat status;
        if (path_join(path, home, names[i], &ignored) && stat(path, &status) == 0 &&
            status.st_uid != owner)
            return names[i];
    }
    return NULL;
}

static void check_folder(struct checkup *checkup, const char *path, uid_t owner)
{
    struct stat status;
    const char *stray = find_stray(path, owner);
    SCOPED(buffer_release) struct buffer remedy = BUFFER_UP_TO(REMEDY_MAX);
    if (stray)
        buffer_printf(&remedy, "chown -R %u ", owner);
    else
        buffer_append_text(&remedy, "chmod 700 ");
    text_append_shell_word(&remedy, slice_of(path));

    if (stray)
        checkup_note(checkup, "home", HEALTH_PROBLEM, buffer_string(&remedy),
                     "%s/%s belongs to another user than the store", path, stray);
    else if (stat(path, &status) == 0 && status.st_mode & (S_IRWXG | S_IRWXO))
        checkup_note(checkup, "home", HEALTH_WARNING, buffer_string(&remedy),
                     "other users have access to %s", path);
    else
        checkup_note(checkup, "home", HEALTH_OK, NULL, "%s", path);
}

static bool check_key(struct checkup *checkup, const char *home, struct owner owner)
{
    char path[PATH_MAX];
    struct error error;
    ACT_AS_OWNER(owner);
    bool is_usable = home_choose_key(home, path, &error) && key_file_check(path, &error);
    if (is_usable)
        checkup_note(checkup, "key", HEALTH_OK, NULL, "%s", path);
    else
        checkup_note(checkup, "key", HEALTH_PROBLEM,
                     "put the master key there, with mode 600, owned by the home's user", "%s",
                     error.text);
    return is_usable;
}

static void check_ca(struct checkup *checkup, const struct home *home)
{
    static const char remedy[] = "'coatcheck ca rotate', or 'coatcheck ca import'";
    struct error error;
    SCOPED(ca_root_free) struct ca_root *root = home_load_ca(home, &error);
    if (!root) {
        checkup_note(checkup, "ca", HEALTH_PROBLEM, "'coatcheck restore FILE'", "%s", error.text);
        return;
    }
    long days = ca_root_days_left(root, time(NULL));
    bool is_near = days <= HOME_CA_WARNING_DAYS;
    if (ca_root_expiry(root) <= time(NULL))
        checkup_note(checkup, "ca", HEALTH_PROBLEM, remedy, "expired, or the clock is wrong");
    else
        checkup_note(checkup, "ca", is_near ? HEALTH_WARNING : HEALTH_OK, is_near ? remedy : NULL,
                     "expires within %ld day%s", days, days == 1 ? "" : "s");
}

/* Whoever follows the advice to restore loses every change since the backup. */
static const char *remedy_for_store(const struct error *error, bool is_open)
{
    if (store_is_damaged(error))
        return "stop the server, move store/ aside and 'coatcheck restore FILE'";
    if (is_open)
        return "if that names a record, remove it, or 'coatcheck restore FILE'";
    return "remove that cause, and keep store/ as it is: nothing shows that it is damaged";
}

static void check_patterns(struct checkup *checkup, const struct home *home)
{
    static const char remedy[] = "change it in what 'coatcheck policy export' prints, and give "
                                 "that to 'coatcheck policy apply'";
    struct error error;
    SCOPED(text_list_clear) struct text_list problems = {0};
    SCOPED(text_list_clear) struct text_list warnings = {0};
    SCOPED(store_abort) struct store_txn *txn = store_begin(home_store(home), STORE_READ, &error);
    SCOPED(json_free) cJSON *document = txn ? policy_export(txn, &error) : NULL;
    if (!document || !policy_lint(document, &problems, &warnings, &error))
        checkup_note(checkup, "patterns", HEALTH_PROBLEM, NULL, "%s", error.text);
    for (size_t i = 0; i < problems.count; i++)
        checkup_note(checkup, "patterns", HEALTH_PROBLEM, remedy, "%s", problems.items[i]);
    for (size_t i = 0; i < warnings.count; i++)
        checkup_note(checkup, "patterns", HEALTH_WARNING, remedy, "%s", warnings.items[i]);
}

static void check_store(struct checkup *checkup, const char *path)
{
    struct error error;
    SCOPED(home_close) struct home *home = home_open(path, &error);
    SCOPED(snapshot_release)
    struct snapshot *snapshot = home ? snapshot_load(home, NULL, &error) : NULL;
    if (snapshot)
        checkup_note(checkup, "store", HEALTH_OK, NULL, "every record opens");
    else
        checkup_note(checkup, "store", HEALTH_PROBLEM, remedy_for_store(&error, home != NULL), "%s",
                     error.text);
    if (snapshot)
        check_patterns(checkup, home);
    if (home)
        check_ca(checkup, home);
}

static void note_absence(struct checkup *checkup, const char *path)
{
    int cause = errno;
    char log[PATH_MAX];
    struct error ignored;
    if (cause != ENOENT)
        checkup_note(checkup, "home", HEALTH_PROBLEM, "give a folder of this user's with --home",
                     "cannot open %s: %s", path, strerror(cause));
    else if (path_join(log, path, "audit", &ignored) && access(log, F_OK) == 0)
        checkup_note(checkup, "home", HEALTH_PROBLEM, "'coatcheck restore FILE'",
                     "%s has an audit log but no store", path);
    else
        checkup_note(checkup, "home", HEALTH_WARNING,
                     "'coatcheck secret add' makes one; --home names another",
                     "there is none at %s yet", path);
}

static void check_home(struct checkup *checkup, const char *path)
{
    char store[PATH_MAX];
    struct error ignored;
    struct owner owner;
    errno = ENAMETOOLONG;
    if (!path_join(store, path, "store", &ignored) || access(store, F_OK) ||
        !owner_find(store, &owner, &ignored)) {
        note_absence(checkup, path);
        return;
    }
    check_folder(checkup, path, owner.user);
    if (check_key(checkup, path, owner))
        check_store(checkup, path);
    checkup_disk(checkup, path);
}

static void checkup_release(struct checkup *checkup)
{
    buffer_release(&checkup->text);
    buffer_release(&checkup->json_text);
}

static bool run_doctor(struct call *call)
{
    char path[PATH_MAX];
    struct server_options options = {0};
    if (!listeners_read(call, &options) ||
        !home_choose(call_value(call, &home_option), path, &call->error))
        return false;
    SCOPED(checkup_release)
    struct checkup checkup = {.text = BUFFER_UP_TO(OUTPUT_MAX),
                              .json = {&checkup.json_text, .is_indented = true},
                              .json_text = BUFFER_UP_TO(OUTPUT_MAX)};
    json_open(&checkup.json, NULL, '[');
    check_home(&checkup, path);
    for (size_t i = 0; i < options.listener_count; i++)
        checkup_listener(&checkup, &options.listeners[i]);
    checkup_namespaces(&checkup);
    json_close(&checkup.json, ']');
    bool printed = call_switch(call, &json_option, false)
                       ? output_json(&checkup.json, &call->error)
                       : output_text(&checkup.text, &call->error);
    return printed && output_flush(&call->error) && !checkup.has_problem;
}

const struct command doctor_command = {
    .name = "doctor",
    .summary = "Check the home and this machine, and say how to mend them",
    .details = "It checks the home, the master key, the store, the CA's expiry, disk space, the\n"
               "listeners that its options name, and the namespaces that run needs. It makes no\n"
               "home. The exit status is 1 for a problem, and 0 if there are only warnings.",
    .example = "coatcheck doctor",
    .options = OPTIONS(LISTENER_OPTIONS, &json_option),
    .run = run_doctor,
};
