#include "proxy/sandbox/folder_walk.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proxy/base/file.h"
#include "proxy/base/processors.h"
#include "proxy/sandbox/paths.h"

enum {
    THREADS_MAX = 16,
    /* A folder's entries are shared out in batches, since one folder may hold most of the files. */
    BATCH_SIZE = 16 * 1024,
};

/* A folder to list, or with `entries` some of what it holds: each a type, a name and a NUL. */
struct walk_job {
    struct walk_job *next;
    struct buffer entries;
    char path[];
};

struct walk {
    int root;
    const struct walk_visitor *visitor;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    struct walk_job *waiting;
    size_t unfinished;
    struct error *error; /* set by the first failure */
    bool has_failed;
};

static void fail(struct walk *walk, const char *problem, const char *path)
{
    pthread_mutex_lock(&walk->lock);
    if (!walk->has_failed)
        error_set(walk->error, "cannot search %.300s: %s", path, problem);
    walk->has_failed = true;
    pthread_mutex_unlock(&walk->lock);
}

/* Takes the entries, and leaves that buffer empty. */
static void add_job(struct walk *walk, const char *path, struct buffer *entries)
{
    size_t size = strlen(path) + 1;
    struct walk_job *job = entries->failed ? NULL : malloc(sizeof *job + size);
    if (!job) {
        fail(walk, "out of memory", path);
        return;
    }
    job->entries = *entries;
    *entries = BUFFER_UP_TO(entries->limit);
    memcpy(job->path, path, size);
    pthread_mutex_lock(&walk->lock);
    job->next = walk->waiting;
    walk->waiting = job;
    walk->unfinished++;
    pthread_cond_signal(&walk->changed);
    pthread_mutex_unlock(&walk->lock);
}

static void visit_entries(struct walk *walk, int folder, const char *folder_path,
                          struct slice entries, struct buffer *scratch)
{
    char path[PATH_MAX];
    while (entries.length) {
        struct slice item = slice_cut(&entries, '\0');
        struct walk_entry entry = {folder, path, item.data + 1, (unsigned char)(item.data[0] - 1),
                                   scratch};
        struct stat status;
        if (entry.type == DT_UNKNOWN &&
            fstatat(folder, entry.name, &status, AT_SYMLINK_NOFOLLOW) == 0)
            entry.type = (unsigned char)IFTODT(status.st_mode);
        if (!path_from(path, folder_path, slice_drop(item, 1)))
            fail(walk, "a path in it is too long", folder_path);
        else if (entry.type != DT_UNKNOWN && walk->visitor->visit(walk->visitor->context, &entry) &&
                 entry.type == DT_DIR)
            add_job(walk, path, &BUFFER_UP_TO(0));
    }
}

/* One that can be listed but not entered is of no more use than one that cannot be listed. */
static int open_folder(const struct walk *walk, const char *path)
{
    SCOPED(file_close) int place = path_open(walk->root, path, O_PATH | O_DIRECTORY);
    return place < 0 ? -1 : openat(place, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

static void list_folder(struct walk *walk, int folder, const char *path, struct buffer *batch)
{
    _Alignas(struct dirent64) char records[BATCH_SIZE] UNINITIALIZED;
    for (ssize_t size = 0; (size = getdents64(folder, records, sizeof records)) > 0;) {
        if (buffer_length(batch) >= BATCH_SIZE)
            add_job(walk, path, batch);
        const struct dirent64 *entry = NULL;
        for (size_t at = 0; at < (size_t)size; at += entry->d_reclen) {
            entry = (const void *)(records + at);
            if (slice_starts_with(SLICE(".."), slice_of(entry->d_name)))
                continue;
            buffer_append_byte(batch, (char)(entry->d_type + 1)); /* never a NUL */
            buffer_append(batch, (struct slice){entry->d_name, strlen(entry->d_name) + 1});
        }
    }
    if (batch->failed)
        fail(walk, "out of memory", path);
}

static void do_job(struct walk *walk, struct walk_job *job, struct buffer *scratch)
{
    SCOPED(file_close) int folder = open_folder(walk, job->path);
    if (folder < 0 && walk->visitor->fail && walk->visitor->fail(walk->visitor->context, job->path))
        folder = open_folder(walk, job->path);
    if (folder < 0)
        return;
    if (!buffer_length(&job->entries)) {
        job->entries = BUFFER_UP_TO(2 * BATCH_SIZE);
        list_folder(walk, folder, job->path, &job->entries);
    }
    visit_entries(walk, folder, job->path, buffer_view(&job->entries), scratch);
}

static void *work(void *context)
{
    struct walk *walk = context;
    SCOPED(buffer_release) struct buffer scratch = BUFFER_UP_TO(walk->visitor->scratch_limit);
    pthread_mutex_lock(&walk->lock);
    while (walk->unfinished) {
        struct walk_job *job = walk->waiting;
        if (!job) {
            pthread_cond_wait(&walk->changed, &walk->lock);
            continue;
        }
        walk->waiting = job->next;
        pthread_mutex_unlock(&walk->lock);
        do_job(walk, job, &scratch);
        buffer_release_public(&job->entries);
        free(job);
        pthread_mutex_lock(&walk->lock);
        walk->unfinished--;
    }
    pthread_cond_broadcast(&walk->changed);
    pthread_mutex_unlock(&walk->lock);
    return NULL;
}

bool folder_walk(int root, const struct text_list *folders, const struct walk_visitor *visitor,
                 struct error *error)
{
    struct walk walk = {root, visitor, PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER,
                        .error = error};
    for (size_t i = 0; i < folders->count; i++)
        add_job(&walk, folders->items[i], &BUFFER_UP_TO(0));
    size_t wanted = processors_count(THREADS_MAX + 1) - 1; /* beside this one */
    pthread_t threads[THREADS_MAX];
    size_t count = 0;
    while (count < wanted && pthread_create(&threads[count], NULL, work, &walk) == 0)
        count++;
    work(&walk);
    while (count)
        pthread_join(threads[--count], NULL);
    return !walk.has_failed;
}

void folder_walk_note(struct text_list *list, const char *text, bool *has_failed)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    *has_failed |= !text_list_append(list, text);
    pthread_mutex_unlock(&lock);
}
