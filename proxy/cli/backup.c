/* `backup`, `restore` and `key rotate`. */
#include "proxy/store/backup.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proxy/admin/restore.h"
#include "proxy/base/file.h"
#include "proxy/base/text.h"
#include "proxy/cli/commands.h"

enum {
    START_SIZE = 32
};

static const struct cli_option key_file_option = {
    "key-file", "FILE", .help = "The master key of the backup, if it is not the home's"};

static const struct cli_option force_option = {
    "force", .help = "Restore even if that loses what was added or changed since"};

/* A typing mistake must not replace the master key, the store or a device. */
static bool check_target(const char *path, struct error *error)
{
    struct stat status;
    if (lstat(path, &status))
        return errno == ENOENT || error_set_errno(error, "cannot write %s", path);
    char start[START_SIZE];
    SCOPED(file_close) int fd = S_ISREG(status.st_mode) ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    ssize_t size = fd < 0 ? -1 : read(fd, start, sizeof start);
    return size == 0 || (size > 0 && backup_is_one((struct slice){start, (size_t)size})) ||
           error_set(error, "%s exists and is not a backup, so it was left alone", path);
}

/* After a home is lost, a timer would put the backup of a new and empty one over the only copy. */
static bool check_is_ours(struct call *call, const struct home *home, const char *path)
{
    SCOPED(file_close) int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return errno == ENOENT || error_set_errno(&call->error, "cannot read %s", path);
    SCOPED(buffer_release) struct buffer earlier = BUFFER_UP_TO(BACKUP_MAX);
    if (!file_read(fd, path, &earlier, &call->error))
        return false;
    SCOPED(store_abort) struct store_txn *txn = call_begin_reading(call, home);
    bool is_ours = false;
    return txn && backup_is_related(txn, buffer_view(&earlier), &is_ours, &call->error) &&
           (is_ours || !buffer_length(&earlier) ||
            error_set(&call->error,
                      "%s is the backup of another home, so it was left alone; move it away, or "
                      "choose another name",
                      path));
}

/* A backup is encrypted, and is needed most when things are broken, so it waits for no log. */
static void record_backup(struct call *call, const struct home *home, struct slice backup)
{
    const struct actor actor = call_actor(call);
    struct error error;
    if (!admin_record_backup(&(struct admin){.home = home}, &actor, backup, &error))
        text_notice("warning: the backup is not in the audit log: %s", error.text);
}

static bool run_backup(struct call *call)
{
    const char *path = call->operands[0];
    bool to_stdout = strcmp(path, "-") == 0;
    if (!to_stdout && !check_target(path, &call->error))
        return false;
    SCOPED(home_close) struct home *home = call_open_home(call);
    SCOPED(buffer_release) struct buffer backup = BUFFER_UP_TO(BACKUP_MAX);
    if (!home || !backup_make(home, &backup, &call->error) ||
        (!to_stdout && !check_is_ours(call, home, path)))
        return false;
    record_backup(call, home, buffer_view(&backup));
    if (to_stdout)
        return output_text(&backup, &call->error);
    return file_publish(path, buffer_view(&backup), S_IRUSR | S_IWUSR, FILE_REPLACE, &call->error);
}

const struct command backup_command = {
    .name = "backup",
    .operands = "FILE",
    .summary = "Save secrets, agents, rules, presets and the CA in a file",
    .details = "It works while serving. Values and keys stay encrypted under the master key,\n"
               "which is not in the backup: keep a copy of it elsewhere. Nor is the audit log.\n"
               "FILE may be - for stdout. It replaces only an earlier backup of the same home.",
    .example = "coatcheck backup coatcheck.backup",
    .run = run_backup,
};

/* A copy that passed through Windows may have gained these. A backup has neither of its own. */
static void drop_marks_and_returns(struct buffer *text)
{
    if (slice_starts_with(buffer_view(text), SLICE("\xef\xbb\xbf")))
        buffer_drain(text, 3);
    char *bytes = buffer_bytes(text);
    size_t kept = 0;
    for (size_t i = 0; i < buffer_length(text); i++) {
        if (bytes[i] != '\r')
            bytes[kept++] = bytes[i];
    }
    buffer_truncate(text, kept);
}

static bool read_backup(const char *path, struct buffer *backup, struct error *error)
{
    SCOPED(file_close)
    int fd = strcmp(path, "-") == 0 ? dup(STDIN_FILENO) : open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return error_set_errno(error, "cannot read %s", path);
    /* A look at the start spares reading all of some other large file. */
    char byte = 0;
    while (buffer_length(backup) < START_SIZE && !backup->failed && read(fd, &byte, 1) == 1)
        buffer_append_byte(backup, byte);
    drop_marks_and_returns(backup);
    if (buffer_length(backup) && !backup_is_one(buffer_view(backup)))
        return error_set(error, "%s is not a coatcheck backup", path);
    if (!file_read(fd, path, backup, error))
        return false;
    drop_marks_and_returns(backup);
    return !backup->failed || error_set(error, "%s is too large to be a backup", path);
}

static struct backup *open_backup(struct call *call, struct slice text, const char *home)
{
    char standard[PATH_MAX];
    const char *path = call_value(call, &key_file_option);
    if (!path && !home_choose_key(home, standard, &call->error))
        return NULL;
    struct owner owner;
    if (!owner_find(path ? path : standard, &owner, &call->error)) {
        error_prefix(&call->error, "a backup needs the master key that it was made under, in the "
                                   "home or from --key-file");
        return NULL;
    }
    ACT_AS_OWNER(path ? (struct owner){0} : owner);
    return backup_open(text, path ? path : standard, &call->error);
}

static void announce(const char *label, const struct text_list *lines)
{
    for (size_t i = 0; i < lines->count; i++)
        text_notice("%s: %s", label, lines->items[i]);
}

static bool run_restore(struct call *call)
{
    char path[PATH_MAX];
    SCOPED(buffer_release) struct buffer backup = BUFFER_UP_TO(BACKUP_MAX);
    if (!read_backup(call->operands[0], &backup, &call->error) ||
        !home_choose(call_value(call, &home_option), path, &call->error))
        return false;
    SCOPED(backup_close) struct backup *opened = open_backup(call, buffer_view(&backup), path);
    SCOPED(restoration_release)
    struct restoration restoration = {
        .backup = opened, .home = path, .is_forced = call_switch(call, &force_option, false)};
    if (!opened)
        return false;
    const struct actor actor = call_actor(call);
    bool is_restored = admin_restore(&actor, &restoration, &call->error);
    warnings_print(&restoration.warnings);
    if (!is_restored) {
        if (restoration.is_refused)
            announce("would be lost", &restoration.lost);
        return false;
    }
    announce("lost", &restoration.lost);
    announce("valid again", &restoration.revived);
    text_notice("restored");
    return true;
}

const struct command restore_command = {
    .name = "restore",
    .operands = "FILE",
    .summary = "Replace the policy, the operators and the CA with a backup's",
    .details = "It works while serving. If anything was added or changed since the backup, it\n"
               "lists that and does nothing, unless --force is given. What was only removed\n"
               "comes back, and is listed. The audit log goes on, and the home keeps its master\n"
               "key. FILE may be - for stdin.",
    .example = "coatcheck restore coatcheck.backup",
    .options = OPTIONS(&key_file_option, &force_option),
    .run = run_restore,
};

static bool run_rotate(struct call *call)
{
    SCOPED(admin_result_release) struct admin_result result = {0};
    bool is_finished = call_apply_one(call, (struct admin_op){.verb = ADMIN_ROTATE_KEY}, &result);
    if (result.has_changed)
        text_notice(
            "the master key is new: copy it to a safe place, and make a new backup; earlier "
            "backups need the earlier key");
    return is_finished;
}

const struct command key_rotate_command = {
    .name = "key rotate",
    .summary = "Encrypt the store under a new master key, and compact it",
    .details = "A running server follows. The old key is not kept, and nothing that it opens\n"
               "stays in the store. Backups made before still need it. If the command is cut\n"
               "short, the next one finishes or undoes its work.",
    .example = "coatcheck key rotate",
    .run = run_rotate,
};
