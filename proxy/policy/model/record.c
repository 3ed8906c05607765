#include "proxy/policy/model/record.h"

#include <openssl/rand.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "proxy/policy/model/record_codec.h"
#include "tokenizer/base/ascii.h"

enum {
    BINDING_SIZE = RECORD_NAME_LENGTH_MAX + RECORD_UID_SIZE + 32,
    SEALED_LENGTH_MAX = 2 * SECRET_LENGTH_MAX,
};

bool record_set_text(char **field, const char *text, struct error *error)
{
    char *copy = text ? strdup(text) : NULL;
    if (text && !copy)
        return error_set(error, "out of memory");
    free(*field);
    *field = copy;
    return true;
}

bool record_is_expired(int64_t expires_ms, int64_t now_ms)
{
    return expires_ms && now_ms >= expires_ms;
}

bool record_random_text(char *text, size_t size, struct error *error)
{
    if (RAND_bytes((unsigned char *)text, (int)size) != 1)
        return error_set(error, "the system has no random numbers to give");
    for (size_t i = 0; i + 1 < size; i++)
        text[i] = "0123456789abcdef"[text[i] & 0xf];
    text[size - 1] = '\0';
    return true;
}

bool record_init(struct record *record, const char *name, int64_t now_ms, struct error *error)
{
    record->created_ms = now_ms;
    return record_set_text(&record->name, name, error) &&
           record_random_text(record->uid, sizeof record->uid, error);
}

/* A name needs no escaping in a URL, a shell or a file's name, and never looks like an option. */
static bool is_name(struct slice name)
{
    for (size_t i = 0; i < name.length; i++) {
        if (!ascii_is_alnum(name.data[i]) && !ascii_is_one_of(name.data[i], i ? "_-." : "_"))
            return false;
    }
    return name.length > 0 && name.length <= RECORD_NAME_LENGTH_MAX;
}

/* It does not quote the name: `NAME=value` is a likely mistake. */
bool record_check_name(const char *noun, const char *name, struct error *error)
{
    return is_name(slice_of(name)) ||
           error_set(error,
                     "bad %s name: use up to %d letters, digits, '_', '-' and '.', "
                     "and do not start with '-' or '.'",
                     noun, RECORD_NAME_LENGTH_MAX);
}

static struct slice bind_to(const struct record *record, const char *role,
                            char binding[static BINDING_SIZE])
{
    (void)snprintf(binding, BINDING_SIZE, "%s:%s:%s", role, record->name, record->uid);
    return slice_of(binding);
}

bool record_seal(const struct record *record, const char *role, const struct master_key *key,
                 const struct secret *value, char **sealed, struct error *error)
{
    char binding[BINDING_SIZE];
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(SEALED_LENGTH_MAX);
    if (!seal_secret(key, bind_to(record, role, binding), value, &text))
        return error_set(error, "cannot encrypt the %s %s", role, record->name);
    return record_set_text(sealed, buffer_string(&text), error);
}

struct secret *record_open(const struct record *record, const char *role,
                           const struct master_key *key, const char *sealed, struct error *error)
{
    char binding[BINDING_SIZE];
    struct secret *value = seal_open(key, bind_to(record, role, binding), slice_of(sealed));
    if (!value)
        error_set(error, "cannot decrypt the %s %s: its record was altered", role, record->name);
    return value;
}
