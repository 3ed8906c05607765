#include "proxy/store/backup.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proxy/base/file.h"
#include "proxy/store/dump.h"
#include "tokenizer/base/ascii.h"
#include "tokenizer/base/encode.h"

#define TITLE "coatcheck backup "
#define FILE_LABEL "file "
#define END "\nend "
#define CONTEXT SLICE("backup")

enum {
    CONTENT_MAX = 1024 * 1024,
    DIGEST_SIZE = crypto_hash_sha256_BYTES,
    /* Of the encrypted digest, in base64. */
    PROOF_LENGTH = 96,
    FORMAT_3_PROOF_LENGTH = 132,
};

struct backup {
    struct master_key *key;
    struct slice text, files;
    struct dump dump;
};

/* The files */

struct backup_file_kind {
    const char *folder;
    const char *names; /* a pattern of fnmatch(3) */
    enum file_clash clash;
    size_t start_only; /* how many bytes are kept; 0 for all */
};

static const struct backup_file_kind file_kinds[] = {
    {"presets", "*.json", FILE_REPLACE, 0},
    {"runs", "run-*", FILE_KEEP, 0}, /* one that is there may be locked by a live run */
    /*
     * A meter starts with its count of uses. One that is there has counted on since. Its name is a
     * uid, unlike that of a ledger of tokens, which is left out as the times of a rate are.
     */
    {"meters", "*[0-9a-f]", FILE_KEEP, sizeof(uint64_t)},
};

static bool matches(const struct backup_file_kind *kind, const char *name)
{
    return fnmatch(kind->names, name, FNM_PATHNAME | FNM_PERIOD) == 0;
}

static bool read_start(int fd, const char *path, size_t size, struct buffer *content,
                       struct error *error)
{
    char *room = buffer_reserve(content, size);
    ssize_t got = room ? read(fd, room, size) : -1;
    if (got < 0)
        return error_set_errno(error, "cannot read %s", path);
    buffer_commit(content, (size_t)got);
    return true;
}

static bool dump_file(const struct backup_file_kind *kind, const char *folder, const char *name,
                      struct buffer *lines, struct error *error)
{
    char path[PATH_MAX];
    if (!path_join(path, folder, name, error))
        return false;
    SCOPED(file_close) int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
    if (fd < 0)
        return errno == ENOENT || error_set_errno(error, "cannot read %s", path);
    SCOPED(buffer_release) struct buffer content = BUFFER_UP_TO(CONTENT_MAX);
    if (!(kind->start_only ? read_start(fd, path, kind->start_only, &content, error)
                           : file_read(fd, path, &content, error)))
        return false;
    buffer_printf(lines, FILE_LABEL "%s ", kind->folder);
    base64_encode(lines, slice_of(name));
    buffer_append_byte(lines, ' ');
    base64_encode(lines, buffer_view(&content));
    buffer_append_byte(lines, '\n');
    return !content.failed || error_set(error, "%s is too large for a backup", path);
}

static bool dump_folder(const struct home *home, const struct backup_file_kind *kind,
                        struct buffer *lines, struct error *error)
{
    char folder[PATH_MAX];
    if (!path_join(folder, home_path(home), kind->folder, error))
        return false;
    DIR *listing = opendir(folder);
    if (!listing)
        return errno == ENOENT || errno == ENOTDIR ||
               error_set_errno(error, "cannot read %s", folder);
    bool dumped = true;
    for (const struct dirent *entry = NULL; dumped && (entry = readdir(listing));) {
        if (matches(kind, entry->d_name))
            dumped = dump_file(kind, folder, entry->d_name, lines, error);
    }
    closedir(listing);
    return dumped;
}

static bool dump_files(const struct home *home, struct buffer *lines, struct error *error)
{
    ACT_AS_OWNER(home_owner(home));
    for (size_t i = 0; i < COUNT_OF(file_kinds); i++) {
        if (!dump_folder(home, &file_kinds[i], lines, error))
            return false;
    }
    return true;
}

static struct slice cut_files(struct slice *lines)
{
    const struct slice all = *lines;
    while (slice_starts_with(*lines, SLICE(FILE_LABEL)))
        (void)slice_cut(lines, '\n');
    return slice_take(all, all.length - lines->length);
}

static const struct backup_file_kind *find(struct slice folder, const char *name)
{
    for (size_t i = 0; i < COUNT_OF(file_kinds); i++) {
        if (slice_equal(folder, slice_of(file_kinds[i].folder)) && matches(&file_kinds[i], name))
            return &file_kinds[i];
    }
    return NULL;
}

struct saved_file {
    const struct backup_file_kind *kind;
    char folder[PATH_MAX], path[PATH_MAX];
    struct buffer content;
};

static void saved_file_release(struct saved_file *file)
{
    buffer_release(&file->content);
}

static bool read_line(const char *home, struct slice line, struct saved_file *file,
                      struct error *error)
{
    (void)slice_cut(&line, ' ');
    const struct slice folder_name = slice_cut(&line, ' ');
    SCOPED(buffer_release) struct buffer name = BUFFER_UP_TO(NAME_MAX);
    file->content = BUFFER_UP_TO(CONTENT_MAX);
    if (!base64_decode(&name, slice_cut(&line, ' ')) || !base64_decode(&file->content, line) ||
        name.failed || file->content.failed)
        return error_set(error, "cannot decode a file");
    file->kind = find(folder_name, buffer_string(&name));
    if (!file->kind)
        return error_set(error, "there are files of a newer coatcheck; upgrade coatcheck");
    return path_join(file->folder, home, file->kind->folder, error) &&
           path_join(file->path, file->folder, buffer_string(&name), error);
}

/* One that cannot be read may hold anything. */
static bool differs(const struct saved_file *file)
{
    SCOPED(file_close) int fd = open(file->path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
    if (fd < 0)
        return errno != ENOENT && errno != ENOTDIR;
    SCOPED(buffer_release) struct buffer present = BUFFER_UP_TO(CONTENT_MAX);
    return !file_read(fd, file->path, &present, ERROR_IGNORED) || present.failed ||
           !slice_equal(buffer_view(&present), buffer_view(&file->content));
}

bool backup_compare_files(const struct backup *backup, const char *home, backup_file_visitor *note,
                          void *context, struct error *error)
{
    struct slice lines = backup->files;
    struct owner owner = {0};
    struct error none_yet;
    if (!owner_find(home, &owner, &none_yet))
        owner = (struct owner){0};
    ACT_AS_OWNER(owner);
    while (lines.length) {
        SCOPED(saved_file_release) struct saved_file file = {0};
        if (!read_line(home, slice_cut(&lines, '\n'), &file, error))
            return false;
        if (file.kind && file.kind->clash == FILE_REPLACE && differs(&file) &&
            !note(context, file.path, error))
            return false;
    }
    return true;
}

bool backup_load_files(const struct backup *backup, const struct home *home, struct error *error)
{
    struct slice lines = backup->files;
    ACT_AS_OWNER(home_owner(home));
    while (lines.length) {
        SCOPED(saved_file_release) struct saved_file file = {0};
        if (!read_line(home_path(home), slice_cut(&lines, '\n'), &file, error) || !file.kind ||
            !folder_make(file.folder, S_IRWXU, error) ||
            !file_publish(file.path, buffer_view(&file.content), S_IRUSR | S_IWUSR,
                          file.kind->clash, error))
            return false;
    }
    return true;
}

/* The whole */

static struct slice take_digest(struct slice text, char digest[static DIGEST_SIZE])
{
    crypto_hash_sha256((unsigned char *)digest, (const unsigned char *)text.data, text.length);
    return (struct slice){digest, DIGEST_SIZE};
}

bool backup_make(const struct home *home, struct buffer *text, struct error *error)
{
    /* No change comes between the files and the records. */
    BLOCK_STOP_SIGNALS();
    SCOPED(file_close) int lock = folder_lock(home_path(home), error);
    if (lock < 0)
        return false;
    SCOPED(store_abort) struct store_txn *txn = store_begin(home_store(home), STORE_READ, error);
    buffer_printf(text, TITLE "%d\n", STORE_FORMAT);
    if (!txn || !dump_files(home, text, error) ||
        !dump_write(txn, DUMP_ALL & ~DUMP_LEASES, text, error))
        return false;
    char room[DIGEST_SIZE];
    struct slice digest = take_digest(buffer_view(text), room);
    SCOPED(buffer_release) struct buffer proof = BUFFER_UP_TO(PROOF_LENGTH);
    text->failed |= !encrypt(store_key(txn), CONTEXT, digest, &proof);
    buffer_append_text(text, "end ");
    hex_encode(text, digest);
    buffer_append_byte(text, ' ');
    base64_encode(text, buffer_view(&proof));
    buffer_append_byte(text, '\n');
    return !text->failed || error_no_memory(error);
}

bool backup_is_one(struct slice start)
{
    return slice_starts_with(start, SLICE(TITLE));
}

bool backup_is_related(struct store_txn *txn, struct slice text, bool *is_related,
                       struct error *error)
{
    return dump_is_related(txn, text, is_related, error);
}

static bool open_proof(const struct dump *dump, struct slice proof, struct buffer *digest)
{
    if (dump->format != STORE_FORMAT)
        return decrypt_format_3(dump->key, CONTEXT, proof, digest);
    SCOPED(buffer_release) struct buffer encrypted = BUFFER_UP_TO(PROOF_LENGTH);
    return base64_decode(&encrypted, proof) &&
           decrypt(dump->key, CONTEXT, buffer_view(&encrypted), digest);
}

static bool verify(struct backup *backup, struct slice text, struct error *error)
{
    if (!backup_is_one(text))
        return error_set(error, "this is not a coatcheck backup");
    size_t end = slice_find(text, SLICE(END));
    struct slice body = slice_take(text, end + 1);
    struct slice last = slice_drop(text, end + strlen(END));
    while (last.length && ascii_is_one_of(last.data[last.length - 1], " \t\n"))
        last.length--;
    struct dump *dump = &backup->dump;
    dump->lines = slice_drop(body, strlen(TITLE));
    bool has_format = slice_to_number(slice_cut(&dump->lines, '\n'), INT64_MAX, &dump->format);
    backup->files = cut_files(&dump->lines);

    char claimed[DIGEST_SIZE];
    char room[DIGEST_SIZE];
    struct slice digest = take_digest(body, room);
    bool is_whole = has_format && hex_decode(claimed, sizeof claimed, slice_cut(&last, ' ')) &&
                    slice_equal(digest, (struct slice){claimed, sizeof claimed});
    if (is_whole && dump->format > STORE_FORMAT)
        return error_set(error, "the backup was made by a newer coatcheck; upgrade coatcheck");
    if (!is_whole ||
        last.length != (dump->format == STORE_FORMAT ? PROOF_LENGTH : FORMAT_3_PROOF_LENGTH))
        return error_set(error, "the backup is damaged: it was cut short or changed");

    SCOPED(buffer_release) struct buffer proved = BUFFER_UP_TO(PROOF_LENGTH);
    if (!open_proof(dump, last, &proved))
        return error_set(error, "the backup was made under another master key; give that key with "
                                "--key-file");
    return slice_equal(buffer_view(&proved), digest) ||
           error_set(error, "the backup was changed after it was made");
}

struct backup *backup_open(struct slice text, const char *key_path, struct error *error)
{
    struct backup *backup = allocate_zeroed(1, sizeof *backup, error);
    if (!backup)
        return NULL;
    backup->text = text;
    backup->dump.key = backup->key = key_file_load(key_path, error);
    if (!backup->key || !verify(backup, text, error))
        backup_close(&backup);
    return backup;
}

void backup_close(struct backup **backup)
{
    if (*backup)
        master_key_free(&(*backup)->key);
    free(*backup);
    *backup = NULL;
}

struct slice backup_text(const struct backup *backup)
{
    return backup->text;
}

bool backup_load(const struct backup *backup, struct store_txn *txn, enum backup_log log,
                 struct error *error)
{
    static const unsigned parts[] = {
        [BACKUP_KEEPS_LOG] = DUMP_POLICY,
        [BACKUP_BRINGS_LOG] = DUMP_POLICY | DUMP_AUDIT_KEY | DUMP_AUDIT_FILES,
        [BACKUP_BRINGS_LOG_KEY] = DUMP_POLICY | DUMP_AUDIT_KEY,
    };
    SCOPED(buffer_release) struct buffer kept = BUFFER_UP_TO(DUMP_MAX);
    if (log == BACKUP_KEEPS_LOG && !dump_write(txn, DUMP_ALL & ~DUMP_POLICY, &kept, error))
        return false;
    const struct dump own = {buffer_view(&kept), STORE_FORMAT, store_key(txn)};
    return store_reset(txn, NULL, error) && dump_load(txn, &own, DUMP_ALL, error) &&
           dump_load(txn, &backup->dump, parts[log], error);
}
