#include "proxy/store/backup.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proxy/audit/catalog.h"
#include "proxy/base/text.h"
#include "proxy/cli/change.h"
#include "proxy/cli/commands.h"
#include "proxy/cli/output.h"
#include "proxy/cli/run_visitor.h"
#include "proxy/store/companions.h"
#include "proxy/store/file.h"
#include "proxy/store/key_file.h"
#include "proxy/store/records.h"

enum {
    START_SIZE = 32
};

static const struct cli_option key_file_option = {
    .name = "key-file",
    .value = "FILE",
    .help = "The master key of the backup, if it is not the home's",
};

/* A slip of the hand must not replace the master key, the store or a device. */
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

static bool run_backup(struct call *call)
{
    const char *path = call->operands[0];
    bool to_stdout = strcmp(path, "-") == 0;
    if (!to_stdout && !check_target(path, &call->error))
        return false;
    SCOPED(home_close) struct home *home = call_open_home(call);
    SCOPED(buffer_release) struct buffer backup = BUFFER_UP_TO(RECORDS_DUMP_MAX);
    if (!home || !backup_make(home, &backup, &call->error))
        return false;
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
               "FILE may be - for stdout.",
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

static struct master_key *load_key(struct call *call, const char *home)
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
    return key_file_load(path ? path : standard, &call->error);
}

static bool fill(void *context, struct store_txn *txn, const struct master_key *key,
                 struct error *error)
{
    struct records_load *load = context;
    load->to = key;
    return records_load(txn, load, error);
}

/* A log that was left behind is not this home's to remember. */
struct seeding {
    struct records_load *load;
    const char *log; /* its folder, or NULL if there is none */
};

static bool seed_store(void *context, struct store_txn *txn, const struct master_key *key,
                       struct error *error)
{
    const struct seeding *seeding = context;
    return fill(seeding->load, txn, key, error) &&
           (seeding->log ? audit_catalog_catch_up(txn, seeding->log, error)
                         : store_clear(txn, STORE_AUDIT_FILES, error));
}

static bool apply(struct call *call, struct store_txn *txn, struct change *change)
{
    return fill(change->context, txn, change->key, &call->error);
}

static bool restore(struct call *call, const char *path, struct records_load *load)
{
    const struct slice files = companions_cut(&load->lines);
    char log[PATH_MAX];
    if (!path_join(log, path, "audit", &call->error))
        return false;
    const struct home_seed seed = {seed_store,
                                   &(struct seeding){load, access(log, F_OK) == 0 ? log : NULL}};
    SCOPED(home_close) struct home *home = home_open_seeded(path, &seed, &call->error);
    if (!home)
        return error_prefix(&call->error,
                            "nothing was restored (if the store is beyond use, move %s/store aside "
                            "first)",
                            path);
    /* For a store that was just seeded, this changes nothing and makes the record. */
    load->keeps_audit = true;
    struct change change = {"restore", "store", "backup", .apply = apply, .context = load};
    if (!change_make(call, home, &change))
        return false;
    if (!companions_load(home, files, &call->error))
        return error_prefix(&call->error, "the store was restored, but not all of its files");
    visitors_sweep(call, home);
    return true;
}

static bool run_restore(struct call *call)
{
    char path[PATH_MAX];
    SCOPED(buffer_release) struct buffer backup = BUFFER_UP_TO(RECORDS_DUMP_MAX);
    if (!read_backup(call->operands[0], &backup, &call->error) ||
        !home_choose(call_value(call, &home_option), path, &call->error))
        return false;
    SCOPED(master_key_free) struct master_key *key = load_key(call, path);
    struct records_load load = {.from = key};
    if (!key || !backup_open(buffer_view(&backup), key, &load.lines, &call->error) ||
        !restore(call, path, &load))
        return false;
    text_notice("restored; what was removed or rotated since the backup is valid again");
    return true;
}

const struct command restore_command = {
    .name = "restore",
    .operands = "FILE",
    .summary = "Replace secrets, agents, rules and the CA with a backup's",
    .details = "It works while serving. What was added since the backup is lost, presets aside,\n"
               "and what was revoked comes back. The audit log goes on, and the home keeps its\n"
               "master key. FILE may be - for stdin.",
    .example = "coatcheck restore coatcheck.backup",
    .options = OPTIONS(&key_file_option),
    .run = run_restore,
};
