#include "proxy/store/backup.h"

#include <openssl/evp.h>
#include <string.h>

#include "proxy/base/file.h"
#include "proxy/store/companions.h"
#include "proxy/store/records.h"
#include "tokenizer/base/ascii.h"
#include "tokenizer/base/encode.h"
#include "tokenizer/secret_private.h"

#define TITLE "coatcheck backup "
#define BINDING SLICE("backup")
#define END "\nend "

enum {
    DIGEST_SIZE = 32,
    SEALED_DIGEST_LENGTH = 132,
};

static bool take_digest(struct slice text, char digest[static DIGEST_SIZE])
{
    return EVP_Digest(text.data, text.length, (unsigned char *)digest, NULL, EVP_sha256(), NULL);
}

bool backup_make(const struct home *home, struct buffer *backup, struct error *error)
{
    /* No change comes between the files and the records. */
    PUT_OFF_STOPS();
    SCOPED(file_close) int lock = folder_lock(home_path(home), error);
    if (lock < 0)
        return false;
    SCOPED(store_abort) struct store_txn *txn = store_begin(home_store(home), STORE_READ, error);
    buffer_printf(backup, TITLE "%d\n", STORE_FORMAT);
    if (!txn || !companions_dump(home, backup, error) || !records_dump(txn, backup, error))
        return false;
    char digest[DIGEST_SIZE];
    if (!take_digest(buffer_view(backup), digest))
        return error_set(error, "out of memory");
    SCOPED(secret_free) struct secret *value = secret_new((struct slice){digest, sizeof digest});
    buffer_append_text(backup, "end ");
    hex_encode(backup, (struct slice){digest, sizeof digest});
    buffer_append_byte(backup, ' ');
    bool sealed = value && seal_secret(home_master_key(home), BINDING, value, backup);
    buffer_append_byte(backup, '\n');
    return (sealed && !backup->failed) || error_set(error, "out of memory");
}

bool backup_is_one(struct slice start)
{
    return slice_starts_with(start, SLICE(TITLE));
}

bool backup_open(struct slice backup, const struct master_key *key, struct slice *lines,
                 struct error *error)
{
    if (!backup_is_one(backup))
        return error_set(error, "this is not a coatcheck backup");
    size_t end = slice_find(backup, SLICE(END));
    struct slice body = slice_take(backup, end + 1);
    struct slice last = slice_drop(backup, end + strlen(END));
    while (last.length && ascii_is_one_of(last.data[last.length - 1], " \t\n"))
        last.length--;
    char claimed[DIGEST_SIZE];
    char digest[DIGEST_SIZE];
    if (!hex_decode(claimed, sizeof claimed, slice_cut(&last, ' ')) ||
        last.length != SEALED_DIGEST_LENGTH || !take_digest(body, digest) ||
        memcmp(claimed, digest, sizeof digest) != 0)
        return error_set(error, "the backup is damaged: it was cut short or changed");

    SCOPED(secret_free)
    struct secret *sealed = seal_open(key, BINDING, last);
    if (!sealed)
        return error_set(error, "the backup was made under another master key; give that key with "
                                "--key-file");
    if (!slice_equal(secret_expose(sealed), (struct slice){digest, sizeof digest}))
        return error_set(error, "the backup was changed after it was made");

    uint64_t format = 0;
    *lines = slice_drop(body, strlen(TITLE));
    return slice_to_number(slice_cut(lines, '\n'), STORE_FORMAT, &format) ||
           error_set(error, "the backup was made by a newer coatcheck; upgrade coatcheck");
}
