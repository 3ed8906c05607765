#include "proxy/audit/files/checkpoint.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "proxy/audit/files/chain.h"
#include "proxy/audit/json.h"
#include "proxy/base/clock.h"
#include "proxy/base/file.h"
#include "proxy/base/text_file.h"

enum {
    VERSION = 1
};

/* One signature covers all the heads, so that none can be dropped along with its chain. */
static void state(struct buffer *statement, struct slice time, const struct audit_entry *heads,
                  size_t count)
{
    buffer_printf(statement, "coatcheck-checkpoint-%d %.*s", VERSION, SLICE_ARGS(time));
    for (size_t i = 0; i < count; i++) {
        char file[AUDIT_FILE_NAME_SIZE];
        audit_name_format(&heads[i].name, file);
        buffer_printf(statement, " %s %" PRIu64 " %s", file, heads[i].head.seq, heads[i].head.hash);
    }
}

/* Else a power cut could take records that the checkpoint vouches for. */
static bool sync_file(const struct home *home, const struct audit_name *name, struct error *error)
{
    char path[PATH_MAX];
    if (!audit_path(home_audit_path(home), name, AUDIT_FORM_PLAIN, path, error))
        return false;
    SCOPED(file_close) int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    return fd < 0 || fdatasync(fd) == 0 || error_set_errno(error, "cannot sync %s", path);
}

static bool find_heads(const struct home *home, struct audit_signer *signer,
                       struct audit_catalog *heads, struct error *error)
{
    SCOPED(audit_catalog_release) struct audit_catalog known = {0};
    if (!audit_catalog_from_store(&known, home, error))
        return false;
    for (size_t i = 0; i < known.count; i = audit_catalog_chain_end(&known, i)) {
        struct audit_claim found = {.last = known.entries[i]};
        if (!audit_chain_find_head(home, signer, &known, &found, error) ||
            !sync_file(home, &found.last.name, error) ||
            (found.last.head.seq && !audit_catalog_add(heads, &found.last, error)))
            return false;
    }
    return true;
}

bool audit_checkpoint_make(const struct home *home, struct buffer *out, struct error *error)
{
    SCOPED(audit_signer_release) struct audit_signer signer = {0};
    SCOPED(audit_catalog_release) struct audit_catalog heads = {0};
    if (!audit_signer_load(&signer, home, error) || !find_heads(home, &signer, &heads, error))
        return false;
    char time[AUDIT_TIME_SIZE];
    char signature[AUDIT_SIGNATURE_DIGITS + 1];
    SCOPED(buffer_release) struct buffer statement = BUFFER_UP_TO(AUDIT_CHECKPOINTS_SIZE_MAX);
    audit_stamp_time(clock_wall_ms(), time);
    state(&statement, slice_of(time), heads.entries, heads.count);
    if (statement.failed || !audit_signer_sign(&signer, buffer_view(&statement), signature))
        return error_set(error, "cannot sign a checkpoint");

    struct json_writer json = {.out = out};
    json_open(&json, NULL, '{');
    json_number(&json, "checkpoint", VERSION);
    json_string(&json, "time", time);
    json_string(&json, "key", signer.public_key);
    json_open(&json, "heads", '[');
    for (size_t i = 0; i < heads.count; i++) {
        char file[AUDIT_FILE_NAME_SIZE];
        audit_name_format(&heads.entries[i].name, file);
        json_open(&json, NULL, '{');
        json_string(&json, "file", file);
        json_number(&json, "seq", heads.entries[i].head.seq);
        json_string(&json, "hash", heads.entries[i].head.hash);
        json_close(&json, '}');
    }
    json_close(&json, ']');
    json_string(&json, "signature", signature);
    json_close(&json, '}');
    buffer_append_byte(out, '\n');
    return !out->failed || error_set(error, "cannot sign a checkpoint");
}

static bool take_heads(struct audit_catalog *heads, const cJSON *json, struct error *error)
{
    const cJSON *item = NULL;
    cJSON_ArrayForEach (item, cJSON_GetObjectItemCaseSensitive(json, "heads")) {
        struct audit_entry entry = {.head.seq = audit_json_number(item, "seq")};
        struct slice hash = audit_json_text(item, "hash");
        if (!audit_name_parse(audit_json_text(item, "file"), &entry.name) ||
            hash.length != AUDIT_HASH_DIGITS)
            return error_set(error, "a checkpoint has a damaged head");
        slice_copy(entry.head.hash, hash);
        if (!audit_catalog_add(heads, &entry, error))
            return false;
    }
    return true;
}

static const char *find_flaw(const cJSON *json)
{
    if (!cJSON_IsObject(json))
        return "it is not a JSON object";
    if (!audit_json_number(json, "checkpoint"))
        return "it has no number under \"checkpoint\"";
    if (audit_json_text(json, "key").length != AUDIT_KEY_DIGITS)
        return "its key is missing or was changed";
    /* A time with more in it could carry a head out of the list and keep the signature. */
    if (!audit_time_parse(audit_json_text(json, "time"), &(int64_t){0}))
        return "its time is missing or was respelled, which the signature does not allow";
    return NULL;
}

static bool take_one(struct audit_checkpoints *all, const cJSON *json, struct error *error)
{
    uint64_t version = audit_json_number(json, "checkpoint");
    struct slice key = audit_json_text(json, "key");
    struct slice time = audit_json_text(json, "time");
    if (version > VERSION)
        return error_set(error, "this checkpoint needs a newer coatcheck");
    const char *flaw = find_flaw(json);
    if (flaw)
        return error_set(error, "this is not what 'coatcheck log checkpoint' prints: %s", flaw);
    if (*all->key && !slice_equal_nocase(key, slice_of(all->key)))
        return error_set(error, "these checkpoints come from different logs");
    slice_copy(all->key, key);

    size_t first = all->heads.count;
    SCOPED(audit_signer_release) struct audit_signer signer = {0};
    SCOPED(buffer_release) struct buffer statement = BUFFER_UP_TO(AUDIT_CHECKPOINTS_SIZE_MAX);
    if (!take_heads(&all->heads, json, error))
        return false;
    size_t count = all->heads.count - first;
    state(&statement, time, count ? &all->heads.entries[first] : NULL, count);
    return (audit_signer_parse(&signer, key, error) && !statement.failed &&
            audit_signer_check(&signer, buffer_view(&statement),
                               audit_json_text(json, "signature"))) ||
           error_set(error, "the checkpoint's signature is wrong: it was changed");
}

static int compare_heads(const void *left, const void *right)
{
    const struct audit_entry *a = left;
    const struct audit_entry *b = right;
    int order = strcmp(a->name.chain, b->name.chain);
    return order ? order : (a->head.seq > b->head.seq) - (a->head.seq < b->head.seq);
}

bool audit_checkpoints_parse(struct audit_checkpoints *checkpoints, struct slice text,
                             struct error *error)
{
    const struct slice whole = text;
    do {
        const char *end = text.data;
        SCOPED(json_free)
        cJSON *json = cJSON_ParseWithLengthOpts(text.data, text.length, &end, false);
        if (!take_one(checkpoints, json, error))
            return error_prefix(error, "line %zu",
                                text_file_line(whole, whole.length - text.length));
        text = slice_drop(text, (size_t)(end - text.data));
        while (text.length && (unsigned char)text.data[0] <= ' ')
            text = slice_drop(text, 1);
    } while (text.length);
    struct audit_catalog *heads = &checkpoints->heads;
    if (heads->count)
        qsort(heads->entries, heads->count, sizeof *heads->entries, compare_heads);
    return true;
}

void audit_checkpoints_release(struct audit_checkpoints *checkpoints)
{
    audit_catalog_release(&checkpoints->heads);
}
