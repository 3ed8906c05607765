#include "proxy/net/system_roots.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

#include "proxy/base/file.h"

enum {
    ROOTS_FILE_MAX = 16 << 20
};

/* A file that is named like 1d3472b9.0, after the hash of its subject: openssl-rehash(1). */
struct hashed_root {
    SLIST_ENTRY(hashed_root) link;
    unsigned long hash;
    bool is_loaded;
    size_t length;
    char text[];
};

struct system_roots {
    X509_STORE *store;
    pthread_mutex_t lock; /* over `is_loaded`, until the store has the root */
    SLIST_HEAD(, hashed_root) hashed;
};

static void load(X509_STORE *store, struct slice text)
{
    BIO *source = text.length ? BIO_new_mem_buf(text.data, (int)text.length) : NULL;
    STACK_OF(X509_INFO) *all = source ? PEM_X509_INFO_read_bio(source, NULL, NULL, "") : NULL;
    for (int i = 0; i < sk_X509_INFO_num(all); i++) {
        X509 *certificate = sk_X509_INFO_value(all, i)->x509;
        if (certificate)
            (void)X509_STORE_add_cert(store, certificate);
    }
    sk_X509_INFO_pop_free(all, X509_INFO_free);
    BIO_free(source);
    ERR_clear_error();
}

static bool read_file(int folder, const char *name, struct buffer *text)
{
    SCOPED(file_close) int fd = openat(folder, name, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    return fd >= 0 && file_read(fd, name, text, ERROR_IGNORED) && !text->failed;
}

static void read_folder(struct system_roots *roots, const char *path)
{
    SCOPED(folder_close) DIR *folder = opendir(path);
    for (const struct dirent *entry; folder && (entry = folder_next(folder));) {
        SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(ROOTS_FILE_MAX);
        if (fnmatch("????????.[0-9]*", entry->d_name, 0) != 0 ||
            !read_file(dirfd(folder), entry->d_name, &text))
            continue;
        struct hashed_root *root = malloc(sizeof *root + buffer_length(&text));
        if (!root)
            continue;
        *root = (struct hashed_root){.hash = strtoul(entry->d_name, NULL, 16),
                                     .length = buffer_length(&text)};
        slice_copy(root->text, buffer_view(&text));
        SLIST_INSERT_HEAD(&roots->hashed, root, link);
    }
}

static bool is_hashed(const struct system_roots *roots, struct slice text)
{
    const struct hashed_root *root;
    SLIST_FOREACH(root, &roots->hashed, link)
    {
        if (slice_equal(text, (struct slice){root->text, root->length}))
            return true;
    }
    return false;
}

/* Only a file's name tells a subject without parsing, so what no folder has is parsed now. */
static void read_bundle(const struct system_roots *roots, const char *path)
{
    const struct slice end = SLICE("-----END CERTIFICATE-----\n");
    SCOPED(buffer_release) struct buffer bundle = BUFFER_UP_TO(ROOTS_FILE_MAX);
    if (!read_file(AT_FDCWD, path, &bundle))
        return;
    for (struct slice rest = buffer_view(&bundle); rest.length;) {
        struct slice block = slice_take(rest, slice_find(rest, end) + end.length);
        rest = slice_drop(rest, block.length);
        if (!is_hashed(roots, block))
            load(roots->store, block);
    }
}

static const char *choose_path(const char *variable, const char *usual)
{
    const char *given = getenv(variable);
    return given ? given : usual;
}

struct system_roots *system_roots_read(X509_STORE *store)
{
    struct system_roots *roots = malloc(sizeof *roots);
    if (!roots)
        return NULL;
    *roots = (struct system_roots){store, .lock = PTHREAD_MUTEX_INITIALIZER};
    struct slice folders =
        slice_of(choose_path(X509_get_default_cert_dir_env(), X509_get_default_cert_dir()));
    for (char path[PATH_MAX]; folders.length;) {
        if (slice_to_string(slice_cut(&folders, ':'), path, sizeof path))
            read_folder(roots, path);
    }
    read_bundle(roots, choose_path(X509_get_default_cert_file_env(), X509_get_default_cert_file()));
    return roots;
}

void system_roots_free(struct system_roots **roots)
{
    struct hashed_root *root = *roots ? SLIST_FIRST(&(*roots)->hashed) : NULL;
    for (struct hashed_root *next; root; root = next) {
        next = SLIST_NEXT(root, link);
        free(root);
    }
    free(*roots);
    *roots = NULL;
}

void system_roots_load_for(struct system_roots *roots, const X509 *certificate)
{
    unsigned long own = X509_NAME_hash_ex(X509_get_subject_name(certificate), NULL, NULL, NULL);
    unsigned long issuers = X509_NAME_hash_ex(X509_get_issuer_name(certificate), NULL, NULL, NULL);
    struct hashed_root *root;
    pthread_mutex_lock(&roots->lock);
    SLIST_FOREACH(root, &roots->hashed, link)
    {
        if (root->is_loaded || (root->hash != own && root->hash != issuers))
            continue;
        load(roots->store, (struct slice){root->text, root->length});
        root->is_loaded = true;
    }
    pthread_mutex_unlock(&roots->lock);
}
