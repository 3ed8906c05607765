#include "proxy/store/keyring.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proxy/base/file.h"

enum {
    KEY_FILE_MAX = 1024
};

bool key_file_create(const char *path, struct error *error)
{
    if (access(path, F_OK) == 0)
        return true;
    char folder[PATH_MAX];
    if (!slice_to_string(slice_of(path), folder, sizeof folder))
        return error_set(error, "the master key's path is too long");
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(KEY_FILE_MAX);
    if (!master_key_generate(&text))
        return error_set(error, "cannot make a master key");
    return folder_make(dirname(folder), S_IRWXU, error) &&
           file_publish(path, buffer_view(&text), S_IRUSR | S_IWUSR, FILE_KEEP, error);
}

static bool check_permissions(int fd, const char *path, const char *what, struct error *error)
{
    struct stat status;
    if (fstat(fd, &status))
        return error_set_errno(error, "cannot read the %s %s", what, path);
    if (!S_ISREG(status.st_mode))
        return error_set(error, "the %s %s is not a regular file", what, path);

    /* A service manager hands a key to a service as root's file, readable by the service's group.
     */
    bool handed_over = status.st_uid == 0 && owner_acting_user() != 0;
    mode_t forbidden = S_IRWXO | (handed_over ? S_IWGRP : S_IRWXG);
    if (status.st_mode & forbidden)
        return error_set(error,
                         "other users have access to the %s %s (its permissions are "
                         "%04o); run chmod 600 on it",
                         what, path, status.st_mode & ALLPERMS);
    if (status.st_uid != owner_acting_user() && !handed_over)
        return error_set(error, "the %s %s belongs to user %u; run coatcheck as that user", what,
                         path, status.st_uid);
    return true;
}

bool key_file_read(const char *path, const char *what, struct buffer *text, struct error *error)
{
    SCOPED(file_close) int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (fd < 0)
        return error_set_errno(error, "cannot read the %s %s", what, path);
    if (!check_permissions(fd, path, what, error) || !file_read(fd, path, text, error))
        return false;
    struct slice bytes = buffer_view(text);
    return !(slice_starts_with(bytes, SLICE("\xff\xfe")) ||
             slice_starts_with(bytes, SLICE("\xfe\xff"))) ||
           error_set(error, "the %s %s is UTF-16; save it as UTF-8", what, path);
}

static bool read_key_text(const char *path, struct buffer *text, struct error *error)
{
    if (access(path, F_OK) != 0 && errno == ENOENT)
        return error_set(error,
                         "the master key %s is missing, and the store cannot be read without it; "
                         "restore it, or set COATCHECK_KEY_FILE to where it is",
                         path);
    return key_file_read(path, "master key", text, error);
}

struct master_key *key_file_load(const char *path, struct error *error)
{
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(KEY_FILE_MAX);
    if (!read_key_text(path, &text, error))
        return NULL;
    struct master_key *key = text.failed ? NULL : master_key_parse(buffer_view(&text));
    if (!key)
        error_set(error, "%s is not a master key, which is 64 hex digits", path);
    return key;
}

bool key_file_check(const char *path, struct error *error)
{
    SCOPED(master_key_free) struct master_key *key = key_file_load(path, error);
    return key != NULL;
}

static bool name_files(struct keyring *keyring, struct error *error)
{
    if (!realpath(keyring->path, keyring->real_path))
        return error_set_errno(error, "cannot read the master key %s", keyring->path);
    return snprintf(keyring->next_path, PATH_MAX, "%s.next", keyring->real_path) < PATH_MAX ||
           error_set(error, "the master key's path is too long");
}

struct keyring *keyring_new(const char *home, const char *path, struct owner owner,
                            struct error *error)
{
    struct keyring *keyring = allocate_zeroed(1, sizeof *keyring, error);
    if (!keyring)
        return NULL;
    *keyring = (struct keyring){
        .home = home, .path = path, .owner = owner, .lock = PTHREAD_MUTEX_INITIALIZER};
    keyring->key = key_file_load(path, error);
    if (!keyring->key || !name_files(keyring, error))
        keyring_free(&keyring);
    return keyring;
}

void keyring_free(struct keyring **keyring)
{
    if (*keyring)
        master_key_free(&(*keyring)->key);
    free(*keyring);
    *keyring = NULL;
}

static bool read_again(struct keyring *keyring, key_test *test, void *context, struct error *error)
{
    ACT_AS_OWNER(keyring->owner);
    error_set(error, "wrong master key: %s is not the one that sealed the store in %s",
              keyring->path, keyring->home);
    /* In this order, a rotation's rename cannot slip between the two. */
    const char *const paths[] = {keyring->next_path, keyring->path};
    for (size_t i = 0; i < COUNT_OF(paths); i++) {
        struct error cause;
        struct master_key *key = key_file_load(paths[i], &cause);
        if (key && test(context, key)) {
            master_key_free(&keyring->key);
            keyring->key = key;
            return true;
        }
        /* A key that could not be read may well be the right one. */
        if (!key && (paths[i] == keyring->path || access(paths[i], F_OK) == 0))
            *error = cause;
        master_key_free(&key);
    }
    return false;
}

struct master_key *keyring_find(struct keyring *keyring, key_test *test, void *context,
                                struct error *error)
{
    pthread_mutex_lock(&keyring->lock);
    bool is_found = test(context, keyring->key) || read_again(keyring, test, context, error);
    struct master_key *copy = is_found ? master_key_copy(keyring->key) : NULL;
    pthread_mutex_unlock(&keyring->lock);
    if (is_found && !copy)
        error_no_memory(error);
    return copy;
}
