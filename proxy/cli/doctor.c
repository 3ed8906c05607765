/* `doctor`: checks of the home and of the machine, each with its remedy. */
#include "proxy/admin/policy_file.h"
#include "proxy/admin/staleness.h"
#include "proxy/audit/files/open.h"
#include "proxy/base/file.h"
#include "proxy/base/text.h"
#include "proxy/cli/commands.h"
#include "proxy/cli/server_options.h"
#include "proxy/ipc/landlock.h"
#include "proxy/node/health_lock.h"
#include "proxy/policy/snapshot/snapshot.h"
#include "proxy/server/listener.h"
#include "proxy/store/index.h"
#include "proxy/store/keyring.h"
#include "tokenizer/base/duration.h"
#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum grade {
    GRADE_OK,
    GRADE_WARNING, /* works today, or matters only to some uses */
    GRADE_PROBLEM,
};

struct doctor_report {
    struct call *call; /* collects the text, and the same as members of a JSON array */
    bool has_problem;
};

enum {
    MIB = 1024 * 1024,
    DISK_WARNING_MIB = 256,
    DISK_PROBLEM_MIB = 8,
    TIMEOUT_SECONDS = 3,
    ANSWER_MAX = 1024,
    REMEDY_MAX = 4 * PATH_MAX,
};

/* `remedy` is NULL for what is in order. */
PRINTF_LIKE(5, 6)
static void note(struct doctor_report *report, const char *check, enum grade grade,
                 const char *remedy, const char *format, ...)
{
    static const char *const words[] = {"ok", "warning", "problem"};
    char detail[ERROR_TEXT_MAX];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(detail, sizeof detail, format, arguments);
    va_end(arguments);
    report->has_problem |= grade == GRADE_PROBLEM;

    buffer_printf(&report->call->text, "%-9s%-12s", words[grade], check);
    text_append_printable(&report->call->text, slice_of(detail));
    if (remedy) {
        buffer_printf(&report->call->text, "\n%21sTo mend: ", "");
        text_append_printable(&report->call->text, slice_of(remedy));
    }
    buffer_append_byte(&report->call->text, '\n');

    json_open(&report->call->json, NULL, '{');
    json_string(&report->call->json, "check", check);
    json_string(&report->call->json, "status", words[grade]);
    json_string(&report->call->json, "detail", detail);
    json_string(&report->call->json, "remedy", remedy);
    json_close(&report->call->json, '}');
}

static void check_disk(struct doctor_report *report, const char *path)
{
    static const char remedy[] = "free some space; requests are refused once the log cannot grow";
    struct statvfs disk;
    if (statvfs(path, &disk)) {
        note(report, "disk", GRADE_PROBLEM, "check the home's file system", "%s", strerror(errno));
        return;
    }
    uint64_t free_mib = (uint64_t)disk.f_bavail * disk.f_frsize / MIB;
    if (disk.f_flag & ST_RDONLY)
        note(report, "disk", GRADE_PROBLEM, "mount it for writing", "read-only");
    else if (disk.f_files && !disk.f_favail)
        note(report, "disk", GRADE_PROBLEM, remedy, "no inodes are free");
    else if (free_mib < DISK_WARNING_MIB)
        note(report, "disk", free_mib < DISK_PROBLEM_MIB ? GRADE_PROBLEM : GRADE_WARNING, remedy,
             "only %" PRIu64 " MiB free", free_mib);
    else
        note(report, "disk", GRADE_OK, NULL, "%" PRIu64 " MiB free", free_mib);
}

/* A request with no credentials draws a challenge, which leaves no record. */
static bool answers_as_coatcheck(const struct endpoint *address)
{
    static const char request[] =
        "GET http://" OWN_HOST_NAME "/ HTTP/1.1\r\nHost: " OWN_HOST_NAME "\r\n\r\n";
    const struct timeval timeout = {.tv_sec = TIMEOUT_SECONDS};
    struct sockaddr_storage raw;
    socklen_t size = endpoint_to_socket(address, &raw);
    SCOPED(file_close) int fd = socket(raw.ss_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout) ||
        setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout) ||
        connect(fd, (struct sockaddr *)&raw, size) ||
        send(fd, request, sizeof request - 1, MSG_NOSIGNAL) < 0)
        return false;
    char answer[ANSWER_MAX];
    ssize_t length = recv(fd, answer, sizeof answer, 0);
    return length > 0 && slice_contains((struct slice){answer, (size_t)length}, SLICE("oatcheck"));
}

static void check_listener(struct doctor_report *report, const struct listener_plan *plan)
{
    char name[AUTHORITY_TEXT_SIZE];
    endpoint_format(&plan->address, name);
    /* The trial does not listen, and ends at once, so it is not in the way of a starting server. */
    int cause = plan->is_bound ? 0 : listener_try_address(&plan->address);
    if (!cause)
        note(report, "listener", GRADE_WARNING,
             "start 'coatcheck serve' or its service; 'coatcheck run' needs neither",
             "nothing listens on %s", name);
    else if (cause != EADDRINUSE)
        note(report, "listener", GRADE_PROBLEM,
             "give an address of this machine, and a port that this user may take",
             "cannot listen on %s: %s", name, strerror(cause));
    else if (plan->kind != LISTENER_PROXY)
        note(report, "listener", GRADE_OK, NULL, "a program listens on %s", name);
    else if (answers_as_coatcheck(&plan->address))
        note(report, "listener", GRADE_OK, NULL, "coatcheck answers on %s", name);
    else
        note(report, "listener", GRADE_PROBLEM,
             "find its holder with 'ss -ltnp'; restart or stop that, or choose another port",
             "%s is taken, but coatcheck does not answer there", name);
}

/* Returns an errno, or 0 with the wait status set. */
static int try_bubblewrap(int *status)
{
    char *const words[] = {
        "bwrap", "--unshare-user", "--unshare-net", "--unshare-pid", "--ro-bind", "/",
        "/",     "--proc",         "/proc",         "/bin/true",     NULL};
    pid_t child = 0;
    (void)signal(SIGCHLD, SIG_DFL); /* were it ignored, no status could be waited for */
    int result = posix_spawnp(&child, words[0], NULL, NULL, words, (char *[]){NULL});
    if (!result && TEMP_FAILURE_RETRY(waitpid(child, status, 0)) < 0)
        return errno;
    return result;
}

static void check_namespaces(struct doctor_report *report)
{
    int status = 0;
    int cause = try_bubblewrap(&status);
    if (cause)
        note(report, "namespaces", GRADE_WARNING, "install the package bubblewrap",
             "'coatcheck run' cannot start bwrap: %s", strerror(cause));
    else if (status)
        note(report, "namespaces", GRADE_WARNING,
             "allow user namespaces: see the sysctls user.max_user_namespaces, "
             "kernel.unprivileged_userns_clone and "
             "kernel.apparmor_restrict_unprivileged_userns, or the container's profile",
             "bwrap cannot make the namespaces that 'coatcheck run' needs");
    else
        note(report, "namespaces", GRADE_OK, NULL, "'coatcheck run' can isolate");
}

static void check_landlock(struct doctor_report *report)
{
    if (landlock_version())
        note(report, "landlock", GRADE_OK, NULL, "name look-ups are kept from your files");
    else
        note(report, "landlock", GRADE_WARNING,
             "use Linux 5.13 or later with Landlock enabled, and allow its calls in any container",
             "the kernel has no Landlock, so a flaw in a name look-up could reach your files");
}

/* The name of the first of coatcheck's own files that is not the owner's, or NULL. */
static const char *find_stray(const char *home, uid_t owner)
{
    static const char *const names[] = {"store",         "store/data.mdb", "store/lock.mdb",
                                        "store/changes", "audit",          "audit.lock"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        char path[PATH_MAX];
        struct stat status;
        if (path_join(path, home, names[i], ERROR_IGNORED) && stat(path, &status) == 0 &&
            status.st_uid != owner)
            return names[i];
    }
    return NULL;
}

static void check_folder(struct doctor_report *report, const char *path, uid_t owner)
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
        note(report, "home", GRADE_PROBLEM, buffer_string(&remedy),
             "%s/%s belongs to another user than the store", path, stray);
    else if (stat(path, &status) == 0 && status.st_mode & (S_IRWXG | S_IRWXO))
        note(report, "home", GRADE_WARNING, buffer_string(&remedy), "other users have access to %s",
             path);
    else
        note(report, "home", GRADE_OK, NULL, "%s", path);
}

static bool check_key(struct doctor_report *report, const char *home, struct owner owner)
{
    char path[PATH_MAX];
    struct error error;
    ACT_AS_OWNER(owner);
    bool is_usable = home_choose_key(home, path, &error) && key_file_check(path, &error);
    if (is_usable)
        note(report, "key", GRADE_OK, NULL, "%s", path);
    else
        note(report, "key", GRADE_PROBLEM,
             "put the master key there, with mode 600, owned by the home's user", "%s", error.text);
    return is_usable;
}

static void check_ca(struct doctor_report *report, const struct home *home)
{
    static const char remedy[] = "'coatcheck ca rotate', or 'coatcheck ca import'";
    struct error error;
    SCOPED(ca_root_free) struct ca_root *root = home_load_ca(home, &error);
    if (!root) {
        note(report, "ca", GRADE_PROBLEM, "'coatcheck restore FILE'", "%s", error.text);
        return;
    }
    long days = ca_root_days_left(root, time(NULL));
    bool is_near = days <= HOME_CA_WARNING_DAYS;
    if (ca_root_expiry(root) <= time(NULL))
        note(report, "ca", GRADE_PROBLEM, remedy, "expired, or the clock is wrong");
    else
        note(report, "ca", is_near ? GRADE_WARNING : GRADE_OK, is_near ? remedy : NULL,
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

static void check_patterns(struct doctor_report *report, const struct home *home)
{
    static const char remedy[] = "change it in what 'coatcheck policy export' prints, and give "
                                 "that to 'coatcheck policy apply'";
    struct error error;
    SCOPED(text_list_clear) struct text_list problems = {0};
    SCOPED(text_list_clear) struct text_list warnings = {0};
    SCOPED(store_abort) struct store_txn *txn = store_begin(home_store(home), STORE_READ, &error);
    SCOPED(json_free) cJSON *document = txn ? policy_export(txn, &error) : NULL;
    if (!document || !policy_lint(document, &problems, &warnings, &error))
        note(report, "patterns", GRADE_PROBLEM, NULL, "%s", error.text);
    for (size_t i = 0; i < problems.count; i++)
        note(report, "patterns", GRADE_PROBLEM, remedy, "%s", problems.items[i]);
    for (size_t i = 0; i < warnings.count; i++)
        note(report, "patterns", GRADE_WARNING, remedy, "%s", warnings.items[i]);
}

/* No snapshot has operators or identities, so those are opened here. */
static bool adds_up(const struct home *home, struct error *error)
{
    SCOPED(operator_records_release) struct operator_records operators = {0};
    SCOPED(identity_records_release) struct identity_records identities = {0};
    SCOPED(store_abort) struct store_txn *txn = store_begin(home_store(home), STORE_READ, error);
    return txn && record_load_all(&operator_record_type, txn, &operators.all, error) &&
           record_load_all(&identity_record_type, txn, &identities.all, error) &&
           store_check(txn, error);
}

/* Agents go on with the old value, so this is only a warning. */
static void note_stale(void *report, const char *name, struct staleness staleness)
{
    char since[MOMENT_TEXT_SIZE];
    moment_format(staleness.since_ms, since);
    note(report, "sync", GRADE_WARNING,
         "mend or restart its 'coatcheck secret sync'; if it is no longer to be synced, 'coatcheck "
         "secret unsync NAME'",
         "%s is stale since %s: %s", name, since, sync_problem_text(staleness.problem));
}

static void check_syncs(struct doctor_report *report, const struct home *home)
{
    struct error error;
    SCOPED(stale_survey_release)
    struct stale_survey survey = {.tell = note_stale, .context = report};
    if (!staleness_survey(home, &survey, &error))
        note(report, "sync", GRADE_PROBLEM, remedy_for_store(&error, true), "%s", error.text);
}

static void check_log(struct doctor_report *report, const struct home *home)
{
    struct error error;
    if (audit_try_writing(home, &error))
        note(report, "log", GRADE_OK, NULL, "%s can be written", home_audit_path(home));
    else
        note(report, "log", GRADE_PROBLEM,
             "make audit/ a folder and audit.lock a file that the home's user can write, on a disk "
             "with room; no request is sent without a record",
             "%s", error.text);
}

static void check_store(struct doctor_report *report, const char *path)
{
    struct error error;
    SCOPED(home_close) struct home *home = home_open(path, &error);
    SCOPED(snapshot_release)
    struct snapshot *snapshot = home ? snapshot_load(home, NULL, &error) : NULL;
    if (snapshot && adds_up(home, &error))
        note(report, "store", GRADE_OK, NULL, "every record opens");
    else
        note(report, "store", GRADE_PROBLEM, remedy_for_store(&error, home != NULL), "%s",
             error.text);
    if (snapshot) {
        check_patterns(report, home);
        check_syncs(report, home);
    }
    if (home) {
        check_ca(report, home);
        check_log(report, home);
    }
}

/* A server can be refusing requests in a home where a new one would not. */
static void check_servers(struct doctor_report *report, const char *path)
{
    static const char remedy[] = "mend any other problem here; if it lasts, see the server's "
                                 "stderr or restart the server";
    for (enum health health = 0; health < HEALTH_COUNT; health++) {
        struct error error;
        bool is_held = false;
        if (!health_lock_test(path, health, &is_held, &error)) {
            note(report, "server", GRADE_PROBLEM, "check the home's file system", "%s", error.text);
            return;
        }
        if (is_held && health == HEALTH_OK)
            note(report, "server", GRADE_OK, NULL, "a server of this home is serving");
        else if (is_held)
            note(report, "server", GRADE_PROBLEM, remedy,
                 "a server of this home is not serving: %s", health_text(health));
    }
}

static void note_absence(struct doctor_report *report, const char *path)
{
    int cause = errno;
    char log[PATH_MAX];
    if (cause != ENOENT)
        note(report, "home", GRADE_PROBLEM, "give a folder of this user's with --home",
             "cannot open %s: %s", path, strerror(cause));
    else if (path_join(log, path, "audit", ERROR_IGNORED) && access(log, F_OK) == 0)
        note(report, "home", GRADE_PROBLEM, "'coatcheck restore FILE'",
             "%s has an audit log but no store", path);
    else
        note(report, "home", GRADE_WARNING,
             "'coatcheck secret add' makes one; --home names another", "there is none at %s yet",
             path);
}

static void check_home(struct doctor_report *report, const char *path)
{
    char store[PATH_MAX];
    struct owner owner;
    errno = ENAMETOOLONG;
    if (!path_join(store, path, "store", ERROR_IGNORED) || access(store, F_OK) ||
        !owner_find(store, &owner, ERROR_IGNORED)) {
        note_absence(report, path);
        return;
    }
    check_folder(report, path, owner.user);
    if (check_key(report, path, owner))
        check_store(report, path);
    check_disk(report, path);
    check_servers(report, path);
}

static bool run_doctor(struct call *call)
{
    char path[PATH_MAX];
    struct server_options options = {0};
    if (!listeners_read(call, &options) ||
        !home_choose(call_value(call, &home_option), path, &call->error))
        return false;
    struct doctor_report report = {.call = call};
    json_open(&call->json, NULL, '[');
    check_home(&report, path);
    for (size_t i = 0; i < options.listener_count; i++)
        check_listener(&report, &options.listeners[i]);
    check_namespaces(&report);
    check_landlock(&report);
    json_close(&call->json, ']');
    return call_print(call) && output_flush(&call->error) && !report.has_problem;
}

const struct command doctor_command = {
    .name = "doctor",
    .summary = "Check the home and this machine, and say how to mend them",
    .details = "It checks the home, the master key, the store, synced secrets, the CA's expiry,\n"
               "the audit log, disk space, the health of running servers, the listeners that its\n"
               "options name, the namespaces that run needs, and Landlock.\n"
               "It makes no home. The exit status is 1 for a problem, and 0 for warnings alone.",
    .example = "coatcheck doctor",
    .options = OPTIONS(LISTENER_OPTIONS, &json_option),
    .run = run_doctor,
};
