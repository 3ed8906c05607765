#include "proxy/sandbox/file_search.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/types.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

#include "proxy/base/file.h"
#include "proxy/sandbox/folder_walk.h"
#include "proxy/sandbox/git_layout.h"
#include "proxy/sandbox/history.h"
#include "proxy/sandbox/paths.h"
#include "proxy/sandbox/redact.h"
#include "tokenizer/base/buffer.h"
#include "tokenizer/scan/detect.h"
#include "tokenizer/scan/guard.h"
#include "tokenizer/scan/scan.h"
#include "tokenizer/shape/shape.h"

/* Reads one file through the leak guard, in a bounded time. Threads may share the matcher. */

enum {
    /* Small enough to stay in the processor's cache from the read to the scan. */
    FILE_SCAN_PIECE_SIZE = 128 * 1024,
};

/* Of two that hold for a file, the later one counts. */
enum file_verdict {
    FILE_CLEAN,
    FILE_PARTLY_READ, /* clean as far as it could be opened in the time that it had */
    FILE_CREDENTIAL,  /* text that is short enough to mask, and may hold an unregistered one */
    FILE_SECRET,      /* a registered one, anywhere */
    FILE_FAILED,      /* it cannot be read, or there is no memory */
};

enum {
    /* Longer than any spelling of the block by which a secret is known. */
    PIECE_OVERLAP = 4096,
    DECODER_MEMORY_MAX = 256 * 1024 * 1024,
    /*
     * For the guard, and then as much for the plain search of the rest. It is the thread's own
     * time, so that a busy computer or a slow disk does not make the search find less.
     */
    TIME_LIMIT_MS = 5000,
    /* This clock costs a system call, which most files are too short to need. */
    STEPS_PER_CLOCK_READ = 8,
};

struct time_limit {
    unsigned steps;
    int64_t end_ms;
};

static bool is_spent(struct time_limit *limit)
{
    struct timespec now = {0};
    if (++limit->steps % STEPS_PER_CLOCK_READ)
        return false;
    (void)clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    int64_t now_ms = (int64_t)now.tv_sec * 1000 + now.tv_nsec / (1000L * 1000);
    if (!limit->end_ms)
        limit->end_ms = now_ms + TIME_LIMIT_MS;
    return now_ms > limit->end_ms;
}

/* What the guard lets through is dropped. Once the time is up, the rest counts as unscannable. */
static enum guard_status feed_guard(struct guard *guard, struct slice input, enum guard_edge edge,
                                    struct time_limit *limit)
{
    enum guard_status status = GUARD_BUSY;
    while (status == GUARD_BUSY)
        status = is_spent(limit) ? GUARD_UNSCANNABLE : guard_step(guard, &input, edge, NULL);
    return status;
}

struct file_scan {
    int fd;
    off_t size;
    off_t offset; /* all before it has been searched as plain bytes */
    char *piece;
    struct scan_rules rules;
    enum file_verdict verdict;
};

static void conclude(struct file_scan *scan, enum file_verdict verdict)
{
    scan->verdict = MAX(scan->verdict, verdict);
}

static void note_finding(void *context, const struct finding *finding)
{
    if (finding->kind == FINDING_SECRET)
        conclude(context, FILE_SECRET);
    else if (finding->kind == FINDING_CREDENTIAL && strcmp(finding->encoding, "plain") == 0)
        conclude(context, FILE_CREDENTIAL);
}

/* Empty at the end, and on a failure. */
static struct slice read_piece(struct file_scan *scan)
{
    ssize_t length = pread(scan->fd, scan->piece, FILE_SCAN_PIECE_SIZE, scan->offset);
    if (length < 0)
        conclude(scan, FILE_FAILED);
    return (struct slice){scan->piece, (size_t)MAX(length, 0)};
}

/* `bytes` is the first piece. False if the guard gave up, or passed over a part. */
static bool search_with_guard(struct file_scan *scan, struct slice bytes)
{
    struct budget budget = {.limit = DECODER_MEMORY_MAX};
    const struct guard_options options = {
        .rules = scan->rules, .mode = GUARD_REFUSE_OUTBOUND, .budget = &budget};
    SCOPED(guard_free) struct guard *guard = guard_new(&options);
    struct time_limit limit = {0};
    while (guard && scan->verdict < FILE_SECRET) {
        bool is_last = !bytes.length || scan->offset + (off_t)bytes.length >= scan->size;
        enum guard_status status =
            feed_guard(guard, bytes, is_last ? GUARD_END : GUARD_FLOWING, &limit);
        if (status != GUARD_HUNGRY)
            return status == GUARD_DONE && !guard_problem(guard)[0];
        scan->offset += (off_t)bytes.length;
        bytes = read_piece(scan);
    }
    return false;
}

/* A hole of a sparse file is passed over. */
static void search_plain(struct file_scan *scan, off_t start)
{
    struct time_limit limit = {0};
    for (; scan->verdict < FILE_SECRET && start < scan->size;
         start = scan->offset + FILE_SCAN_PIECE_SIZE - PIECE_OVERLAP) {
        off_t data = lseek(scan->fd, start, SEEK_DATA);
        if (data < 0 && errno == ENXIO)
            return;
        if (is_spent(&limit)) {
            conclude(scan, FILE_PARTLY_READ);
            return;
        }
        scan->offset = MAX(data, start);
        const struct detect_window window = {.text = read_piece(scan)};
        if (scan_text(&scan->rules, window.text) == SCAN_FAILED ||
            detect_refuses(&scan->rules, window))
            conclude(scan, FILE_FAILED);
    }
}

/* With no `matcher`, only credentials are looked for. */
static enum file_verdict scan_file(const struct matcher *matcher, const struct walk_entry *entry,
                                   off_t size)
{
    if (!buffer_length(entry->scratch) && buffer_reserve(entry->scratch, FILE_SCAN_PIECE_SIZE))
        buffer_commit(entry->scratch, FILE_SCAN_PIECE_SIZE);
    SCOPED(file_close)
    int fd = openat(entry->folder, entry->name,
                    O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (fd < 0 || entry->scratch->failed)
        return FILE_FAILED;
    if (!matcher && size > FILE_MASKED_MAX)
        return FILE_CLEAN;
    struct file_scan scan = {fd, size, .piece = buffer_bytes(entry->scratch)};
    scan.rules =
        (struct scan_rules){.shared = matcher, .sink = {note_finding, &scan}, .only_reports = true};
    const struct slice first = read_piece(&scan);
    /* A program that has a token compiled in is no file of settings, and must stay as it is. */
    if (size <= FILE_MASKED_MAX && slice_find_byte(first, '\0') == first.length)
        scan.rules.credentials = CREDENTIALS_REPORTED;
    else if (!matcher)
        return scan.verdict;
    if (!search_with_guard(&scan, first)) {
        conclude(&scan, FILE_PARTLY_READ);
        search_plain(&scan, MAX(scan.offset - PIECE_OVERLAP, 0));
    }
    return scan.verdict;
}

bool file_scan_is_maskable(const struct matcher *matcher, struct slice content)
{
    struct budget budget = {.limit = DECODER_MEMORY_MAX};
    const struct guard_options options = {
        .rules.shared = matcher, .mode = GUARD_MASK_OUTBOUND, .budget = &budget};
    SCOPED(guard_free) struct guard *guard = guard_new(&options);
    return guard && feed_guard(guard, content, GUARD_END, &(struct time_limit){0}) == GUARD_DONE;
}

/*
 * Remembers which files an earlier search found clean of registered secrets, so that the next
 * need not read them.
 *
 * A file is known by its inode and the time at which that last changed, which no process can set
 * back. Each entry is a hash that is keyed by the secrets, so a new secret voids them all.
 */

#define FILE_NAME "clean-files"

enum {
    ENTRY_SIZE = crypto_shorthash_BYTES,
    DIGESTS_MAX = 256 * 1024 * 1024,
    /* A file that changes twice within one tick of its file system's clock shows only the first. */
    SETTLING_SECONDS = 3,
};

struct clean_files {
    unsigned char key[crypto_shorthash_KEYBYTES];
    time_t began;
    struct buffer known; /* in order */
    pthread_mutex_t lock;
    struct buffer found;
};

struct value_digests {
    const struct snapshot *snapshot;
    struct buffer bytes;
    bool has_secrets;
};

/* A short value is not searched for, and must not be guessable from these hashes. */
static void add_digests(void *context, const struct secret_record *secret)
{
    struct value_digests *digests = context;
    digests->has_secrets = true;
    const struct compiled *compiled =
        &snapshot_credential(digests->snapshot, slice_of(secret->record.name))->base;
    for (size_t i = 0; i < compiled->guarded_count; i++) {
        const struct matcher_entry *entry = &compiled->guarded[i];
        unsigned char digest[SECRET_DIGEST_SIZE];
        if (entry->source != VALUE_REGISTERED || !shape_is_guardable(entry->value))
            continue;
        secret_digest(entry->value, digest);
        buffer_append(&digests->bytes, (struct slice){(const char *)digest, sizeof digest});
    }
}

static int compare_digests(const void *a, const void *b)
{
    return memcmp(a, b, SECRET_DIGEST_SIZE);
}

/* With what the last run in this home has saved. False without memory. */
static bool clean_files_load(struct clean_files *files, const struct private_home *home,
                             struct buffer *digests)
{
    *files = (struct clean_files){.began = time(NULL),
                                  .known = BUFFER_UP_TO(PRIVATE_HOME_FILE_MAX),
                                  .lock = PTHREAD_MUTEX_INITIALIZER,
                                  .found = BUFFER_UP_TO(PRIVATE_HOME_FILE_MAX)};
    private_home_read(home, HOME_GIVEN, FILE_NAME, &files->known);
    /* The digests are sorted, since a snapshot has its secrets in no fixed order. */
    size_t count = buffer_length(digests) / SECRET_DIGEST_SIZE;
    if (count)
        qsort(buffer_bytes(digests), count, SECRET_DIGEST_SIZE, compare_digests);
    /* Another build of this program may find more. */
    struct stat program = {0};
    (void)stat("/proc/self/exe", &program);
    buffer_append(digests, (struct slice){(const char *)&program.st_ctim, sizeof program.st_ctim});
    const struct slice all = buffer_view(digests);
    return !digests->failed && sodium_init() >= 0 &&
           crypto_generichash(files->key, sizeof files->key, (const unsigned char *)all.data,
                              all.length, NULL, 0) == 0;
}

static void clean_files_release(struct clean_files *files)
{
    buffer_release_public(&files->known);
    buffer_release_public(&files->found);
    explicit_bzero(files->key, sizeof files->key);
}

static void make_entry(const struct clean_files *files, const struct stat *status,
                       enum file_verdict verdict, unsigned char entry[static ENTRY_SIZE])
{
    const uint64_t identity[] = {verdict,
                                 status->st_dev,
                                 status->st_ino,
                                 (uint64_t)status->st_size,
                                 (uint64_t)status->st_ctim.tv_sec,
                                 (uint64_t)status->st_ctim.tv_nsec,
                                 (uint64_t)status->st_mtim.tv_sec,
                                 (uint64_t)status->st_mtim.tv_nsec};
    crypto_shorthash(entry, (const unsigned char *)identity, sizeof identity, files->key);
}

static int compare_entries(const void *a, const void *b)
{
    return memcmp(a, b, ENTRY_SIZE);
}

/*
 * Threads may share this and clean_files_add. Add each file whose verdict is below FILE_SECRET,
 * whether it was known or has been read.
 */
static bool clean_files_have(const struct clean_files *files, const struct stat *status,
                             enum file_verdict *verdict)
{
    struct slice known = buffer_view(&files->known);
    unsigned char entry[ENTRY_SIZE];
    for (*verdict = FILE_CLEAN; known.length && *verdict < FILE_SECRET; ++*verdict) {
        make_entry(files, status, *verdict, entry);
        if (bsearch(entry, known.data, known.length / ENTRY_SIZE, ENTRY_SIZE, compare_entries))
            return true;
    }
    return false;
}

static void clean_files_add(struct clean_files *files, const struct stat *status,
                            enum file_verdict verdict)
{
    if (status->st_ctim.tv_sec > files->began - SETTLING_SECONDS)
        return;
    unsigned char entry[ENTRY_SIZE];
    make_entry(files, status, verdict, entry);
    pthread_mutex_lock(&files->lock);
    buffer_append(&files->found, (struct slice){(const char *)entry, sizeof entry});
    pthread_mutex_unlock(&files->lock);
}

enum {
    SOCKET_TABLE_MAX = 64 * 1024 * 1024,
};

struct file_search_ctx {
    struct file_search *search;
    struct clean_files *clean;
    const struct matcher *matcher; /* NULL if no secret is registered */
    bool has_failed;
};

void file_search_release(struct file_search *search)
{
    text_list_clear(&search->secrets);
    text_list_clear(&search->credentials);
    text_list_clear(&search->partly_read);
    text_list_clear(&search->covered);
    text_list_clear(&search->dotenvs);
    text_list_clear(&search->links);
    text_list_clear(&search->known);
    text_list_clear(&search->unreadable);
    text_list_clear(&search->closed);
    text_list_clear(&search->git_marks);
}

/*
 * What we cannot read has not been searched. If it is the user's, the command could open it up with
 * chmod, so it is hidden. Of another user's, only a folder that can be entered is a risk.
 */
static bool note_unreadable(void *context, const char *path)
{
    struct file_search_ctx *ctx = context;
    SCOPED(file_close) int fd = path_open(ctx->search->root, path, O_PATH);
    struct stat status;
    if (fd < 0 || fstat(fd, &status))
        return false;
    if (status.st_uid == geteuid())
        folder_walk_note(&ctx->search->unreadable, path, &ctx->has_failed);
    else if (S_ISDIR(status.st_mode) && faccessat(fd, ".", X_OK, 0) == 0)
        folder_walk_note(&ctx->search->closed, path, &ctx->has_failed);
    return false;
}

static int compare_inodes(const void *number, const void *identity)
{
    return strncmp(number, *(char *const *)identity, strlen(number));
}

static bool is_among(const struct text_list *known, const struct walk_entry *entry, ino_t inode)
{
    struct file_identity start;
    (void)snprintf(start.text, sizeof start.text, "%020ju", (uintmax_t)inode);
    return known->count &&
           bsearch(start.text, (const void *)known->items, known->count, sizeof *known->items,
                   compare_inodes) &&
           text_list_has(known, path_identity(entry->folder, entry->name).text);
}

/* The part of a path that lies within its mount. */
static const char *inner_path(const struct file_search *search, const char *path)
{
    return path + strlen(mounts_find(search->mounts, path)->path);
}

/* What published packages bring is public. A mount would keep npm from removing them. */
static bool is_in_package(const char *inner)
{
    return strstr(inner, "/node_modules/") || strstr(inner, "/site-packages/");
}

static bool is_named_dotenv(const struct file_search *search, const char *path)
{
    return redact_is_dotenv(path_name(path)) && !is_in_package(inner_path(search, path));
}

/*
 * Whether a file is the user's own work, and no part of a toolchain or a dependency. The same goes
 * for git's notes, such as a message or a patch that quotes a fixture, which git must rewrite.
 */
static bool is_users_own(const struct file_search *search, const char *path)
{
    const char *inner = inner_path(search, path);
    return !mounts_is(search->mounts, path, MOUNT_PROGRAMS) && !path_is_within(path, "/etc") &&
           !is_in_package(inner) && !strstr(inner, "/vendor/") &&
           (!strstr(path, "/.git/") || strstr(inner, "/hooks/"));
}

static bool is_searched(const struct mounts *mounts, const char *path)
{
    return mounts_shows(mounts, path) && !mounts_is(mounts, path, MOUNT_SHOW);
}

/*
 * A password manager may serve a dotenv file through a pipe, which cannot be searched beforehand.
 */
static void visit_link_or_pipe(struct file_search_ctx *ctx, const struct walk_entry *entry)
{
    struct file_search *search = ctx->search;
    char real[PATH_MAX];
    struct stat status;
    if (!is_named_dotenv(search, entry->path) || !realpath(entry->path, real) ||
        !is_searched(search->mounts, real) || stat(real, &status))
        return;
    folder_walk_note(S_ISFIFO(status.st_mode) ? &search->unreadable : &search->dotenvs, real,
                     &ctx->has_failed);
    if (entry->type == DT_LNK)
        folder_walk_note(&search->links, entry->path, &ctx->has_failed);
}

static void visit_file(struct file_search_ctx *ctx, const struct walk_entry *entry)
{
    struct file_search *search = ctx->search;
    struct stat status = {0};
    (void)fstatat(entry->folder, entry->name, &status, AT_SYMLINK_NOFOLLOW);
    if (is_named_dotenv(search, entry->path) || is_among(&search->known, entry, status.st_ino))
        folder_walk_note(&search->dotenvs, entry->path, &ctx->has_failed);
    bool was_covered = is_among(&search->covered, entry, status.st_ino);
    if (status.st_size < SHAPE_PRIVATE_MIN || (!was_covered && git_is_object(entry->path)))
        return;
    enum file_verdict verdict = FILE_FAILED;
    if (!clean_files_have(ctx->clean, &status, &verdict))
        verdict = scan_file(ctx->matcher, entry, status.st_size);
    if (verdict == FILE_FAILED) {
        note_unreadable(ctx, entry->path);
        return;
    }
    if (verdict == FILE_SECRET)
        folder_walk_note(&search->secrets, entry->path, &ctx->has_failed);
    else
        clean_files_add(ctx->clean, &status, verdict);
    /* The search stops at a registered secret, so such a file may hold a credential as well. */
    if (git_is_config(entry->path) ||
        (verdict >= FILE_CREDENTIAL && (was_covered || is_users_own(search, entry->path))))
        folder_walk_note(&search->credentials, entry->path, &ctx->has_failed);
    else if (verdict == FILE_PARTLY_READ && is_users_own(search, entry->path))
        folder_walk_note(&search->partly_read, entry->path, &ctx->has_failed);
}

/*
 * A socket with a path can be reached from any network namespace. One that nothing is bound to is
 * left, so that a server inside can remove it. A datagram socket's connect sends nothing.
 */
static void visit_socket(struct file_search_ctx *ctx, const char *path)
{
    SCOPED(file_close) int file = path_open(ctx->search->root, path, O_PATH);
    SCOPED(file_close) int probe = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    struct stat status;
    if (fstat(file, &status) == 0 && S_ISSOCK(status.st_mode) &&
        !(slice_to_string(slice_of(path_of_descriptor(file, "").text), address.sun_path,
                          sizeof address.sun_path) &&
          connect(probe, (const struct sockaddr *)&address, sizeof address) &&
          errno == ECONNREFUSED))
        folder_walk_note(&ctx->search->closed, path, &ctx->has_failed);
}

/* For root, whose command would otherwise read /etc/shadow and the machine's private keys. */
static bool is_roots_own(const struct walk_entry *entry)
{
    struct stat status;
    return path_is_within(entry->path, "/etc") && geteuid() == 0 &&
           fstatat(entry->folder, entry->name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
           !(status.st_mode & S_IROTH);
}

static bool visit(void *context, const struct walk_entry *entry)
{
    struct file_search_ctx *ctx = context;
    struct file_search *search = ctx->search;
    if (git_is_mark(entry->name))
        folder_walk_note(&search->git_marks, entry->path, &ctx->has_failed);
    if (mounts_at(search->mounts, entry->path))
        return false; /* It is searched by its own kind, or not at all. */
    if (is_roots_own(entry) && mounts_is(search->mounts, entry->path, MOUNT_READ)) {
        folder_walk_note(&search->closed, entry->path, &ctx->has_failed);
        return false;
    }
    if (entry->type == DT_REG)
        visit_file(ctx, entry);
    if (entry->type == DT_SOCK)
        visit_socket(ctx, entry->path);
    if (entry->type == DT_LNK || entry->type == DT_FIFO)
        visit_link_or_pipe(ctx, entry);
    return true;
}

static bool walk_mounts(struct file_search_ctx *ctx, struct error *error)
{
    const struct file_search *search = ctx->search;
    SCOPED(text_list_clear) struct text_list folders = {0};
    SCOPED(buffer_release) struct buffer scratch = BUFFER_UP_TO(FILE_SCAN_PIECE_SIZE);
    for (size_t i = 0; i < search->mounts->count; i++) {
        const struct mount *mount = &search->mounts->items[i];
        if (mount->kind < MOUNT_PROGRAMS || mount->kind > MOUNT_READ)
            continue;
        if (mount_is_folder(mount))
            ctx->has_failed |= !text_list_append(&folders, mount->path);
        else
            visit_file(ctx, &(struct walk_entry){search->root, mount->path, mount->path + 1, DT_REG,
                                                 &scratch});
    }
    const struct walk_visitor visitor = {visit, note_unreadable, ctx, FILE_SCAN_PIECE_SIZE};
    return folder_walk(search->root, &folders, &visitor, error);
}

/* For the folders that are not walked, such as /opt, the kernel's table says where sockets are. */
static bool visit_bound_sockets(struct file_search_ctx *ctx, struct error *error)
{
    static const char name[] = "/proc/net/unix";
    SCOPED(file_close) int fd = open(name, O_RDONLY | O_CLOEXEC);
    SCOPED(buffer_release) struct buffer table = BUFFER_UP_TO(SOCKET_TABLE_MAX);
    if (fd < 0)
        return error_set_errno(error, "cannot open %s", name);
    if (!file_read(fd, name, &table, error))
        return false;
    ctx->has_failed |= table.failed;
    for (struct slice rest = buffer_view(&table); rest.length;) {
        struct slice line = slice_cut(&rest, '\n');
        char path[PATH_MAX];
        char real[PATH_MAX];
        if (slice_to_string(slice_drop(line, slice_find(line, SLICE(" /")) + 1), path,
                            sizeof path) &&
            realpath(path, real) && is_searched(ctx->search->mounts, real) &&
            !text_list_has(&ctx->search->closed, real))
            visit_socket(ctx, real);
    }
    return true;
}

bool file_search_run(struct file_search *search, struct error *error)
{
    struct value_digests digests = {search->snapshot, BUFFER_UP_TO(DIGESTS_MAX), false};
    snapshot_each_secret(search->snapshot, add_digests, &digests);
    SCOPED(clean_files_release) struct clean_files clean;
    bool is_loaded = clean_files_load(&clean, search->home, &digests.bytes);
    buffer_release(&digests.bytes);
    if (!is_loaded)
        return error_no_memory(error);
    struct file_search_ctx ctx = {
        search, &clean, .matcher = digests.has_secrets ? snapshot_matcher(search->snapshot) : NULL};
    if (!history_read(HISTORY_DOTENVS, &search->known, error) ||
        !history_read(HISTORY_COVERED, &search->covered, error))
        return false;
    text_list_sort(&search->known);
    text_list_sort(&search->covered);
    if (!walk_mounts(&ctx, error) || !visit_bound_sockets(&ctx, error))
        return false;
    /* What was added is all that the next run will know. A failure only costs that run time. */
    const struct slice found = buffer_view(&clean.found);
    if (found.length)
        qsort(buffer_bytes(&clean.found), found.length / ENTRY_SIZE, ENTRY_SIZE, compare_entries);
    if (!slice_equal(found, buffer_view(&clean.known)))
        (void)!private_home_write(search->home, HOME_GIVEN, FILE_NAME, found, ERROR_IGNORED);
    text_list_sort(&search->secrets);
    text_list_sort(&search->credentials);
    text_list_sort(&search->partly_read);
    text_list_sort(&search->dotenvs);
    text_list_sort(&search->git_marks);
    return !ctx.has_failed || error_no_memory(error);
}
