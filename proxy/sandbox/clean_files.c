#include "proxy/sandbox/clean_files.h"

#include <pthread.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "tokenizer/shape/shape.h"

#define FILE_NAME "clean-files"

enum {
    ENTRY_SIZE = crypto_shorthash_BYTES,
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

static void absorb(crypto_generichash_state *state, struct slice bytes)
{
    crypto_generichash_update(state, (const unsigned char *)&bytes.length, sizeof bytes.length);
    crypto_generichash_update(state, (const unsigned char *)bytes.data, bytes.length);
}

/* A short value is not searched for, and must not be guessable from these hashes. */
static void absorb_value(void *state, const struct matcher_entry *entry)
{
    unsigned char digest[SECRET_DIGEST_SIZE];
    if (entry->source != VALUE_REGISTERED || !shape_is_guardable(entry->value))
        return;
    secret_digest(entry->value, digest);
    absorb(state, (struct slice){(const char *)digest, sizeof digest});
}

static void make_key(struct clean_files *files, const struct snapshot *snapshot)
{
    crypto_generichash_state state;
    crypto_generichash_init(&state, NULL, 0, sizeof files->key);
    /* Another build of this program may find more. */
    struct stat program = {0};
    (void)stat("/proc/self/exe", &program);
    absorb(&state, (struct slice){(const char *)&program.st_ctim, sizeof program.st_ctim});
    const struct secret_records *secrets = snapshot_secrets(snapshot);
    for (size_t i = 0; i < secrets->count; i++) {
        const struct compiled *secret =
            &snapshot_credential(snapshot, slice_of(secrets->items[i].record.name))->base;
        for (size_t k = 0; k < secret->guarded_count; k++)
            absorb_value(&state, &secret->guarded[k]);
    }
    crypto_generichash_final(&state, files->key, sizeof files->key);
    explicit_bzero(&state, sizeof state);
}

struct clean_files *clean_files_load(const struct own_home *home, const struct snapshot *snapshot)
{
    struct clean_files *files = sodium_init() < 0 ? NULL : malloc(sizeof *files);
    if (!files)
        return NULL;
    *files = (struct clean_files){.began = time(NULL),
                                  .known = BUFFER_UP_TO(OWN_HOME_FILE_MAX),
                                  .lock = PTHREAD_MUTEX_INITIALIZER,
                                  .found = BUFFER_UP_TO(OWN_HOME_FILE_MAX)};
    make_key(files, snapshot);
    own_home_recall(home, FILE_NAME, &files->known);
    return files;
}

void clean_files_free(struct clean_files **files)
{
    if (*files) {
        buffer_release_public(&(*files)->known);
        buffer_release_public(&(*files)->found);
        explicit_bzero((*files)->key, sizeof(*files)->key);
    }
    free(*files);
    *files = NULL;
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

bool clean_files_have(const struct clean_files *files, const struct stat *status,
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

void clean_files_add(struct clean_files *files, const struct stat *status,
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

void clean_files_save(struct clean_files *files, const struct own_home *home)
{
    struct error ignored;
    size_t count = buffer_length(&files->found) / ENTRY_SIZE;
    if (count)
        qsort(buffer_bytes(&files->found), count, ENTRY_SIZE, compare_entries);
    if (!slice_equal(buffer_view(&files->found), buffer_view(&files->known)))
        (void)!own_home_remember(home, FILE_NAME, buffer_view(&files->found), &ignored);
}
