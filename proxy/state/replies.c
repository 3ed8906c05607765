/*
 * A row is named OWNER.KEY.TIME, with hashes for the first two, so finding, counting and sweeping
 * decrypt nothing. It holds the request's digest, and then the reply if there is one yet.
 */
#include "proxy/state/replies.h"

#include <inttypes.h>
#include <sodium.h>
#include <stdio.h>

#include "tokenizer/base/encode.h"
#include "tokenizer/base/text_list.h"

enum {
    HASH_DIGITS = 24,
    OWNER_LENGTH = HASH_DIGITS + 1,
    PREFIX_LENGTH = 2 * OWNER_LENGTH,
    /* A claim adds one row, so this soon clears any backlog, and keeps each commit small. */
    SWEPT_PER_CLAIM = 32,
};

static void append_hash(struct buffer *name, const char *text)
{
    unsigned char hash[crypto_hash_sha256_BYTES];
    crypto_hash_sha256(hash, (const unsigned char *)text, slice_of(text).length);
    hex_encode(name, (struct slice){(const char *)hash, HASH_DIGITS / 2});
    buffer_append_byte(name, '.');
}

/* What one walk over the names finds out. */
struct reply_survey {
    struct slice prefix;
    int64_t now_ms;
    char found[REPLY_ROW_SIZE];
    struct text_list stale;
    /* Of the same owner. */
    size_t count;
    int64_t oldest_ms;
    char oldest[REPLY_ROW_SIZE];
};

static void reply_survey_release(struct reply_survey *survey)
{
    text_list_clear(&survey->stale);
}

static bool survey_row(void *context, struct slice name, struct slice value, struct error *error)
{
    (void)value;
    struct reply_survey *survey = context;
    uint64_t made_ms = 0;
    char row[REPLY_ROW_SIZE];
    if (!slice_to_number(slice_drop(name, PREFIX_LENGTH), INT64_MAX, &made_ms) ||
        survey->now_ms - (int64_t)made_ms >= REPLY_KEPT_MS)
        return survey->stale.count == SWEPT_PER_CLAIM || !slice_to_string(name, row, sizeof row) ||
               text_list_append(&survey->stale, row) || error_no_memory(error);
    if (!slice_starts_with(name, slice_take(survey->prefix, OWNER_LENGTH)))
        return true;
    if (slice_starts_with(name, survey->prefix))
        (void)!slice_to_string(name, survey->found, sizeof survey->found);
    if ((!survey->count++ || (int64_t)made_ms < survey->oldest_ms) &&
        slice_to_string(name, survey->oldest, sizeof survey->oldest))
        survey->oldest_ms = (int64_t)made_ms;
    return true;
}

static struct slice digest_of(const struct reply_claim *claim)
{
    return (struct slice){(const char *)claim->digest, sizeof claim->digest};
}

static bool read_row(struct store_txn *txn, const char *row, struct reply_claim *claim,
                     struct buffer *reply, struct error *error)
{
    struct slice stored = {0};
    if (!store_get(txn, STORE_REPLIES, slice_of(row), &stored, error))
        return false;
    if (!slice_starts_with(stored, digest_of(claim))) {
        claim->state = REPLY_MISMATCHED;
        return true;
    }
    claim->state = stored.length > REPLY_DIGEST_SIZE ? REPLY_SETTLED : REPLY_UNSETTLED;
    buffer_append(reply, slice_drop(stored, REPLY_DIGEST_SIZE));
    return !reply->failed || error_no_memory(error);
}

static bool make_room(struct store_txn *txn, const struct reply_survey *survey, struct error *error)
{
    for (size_t i = 0; i < survey->stale.count; i++) {
        if (!store_delete(txn, STORE_REPLIES, slice_of(survey->stale.items[i]), error))
            return false;
    }
    return survey->count < REPLIES_PER_OWNER_MAX ||
           store_delete(txn, STORE_REPLIES, slice_of(survey->oldest), error);
}

bool reply_claim(const struct home *home, struct reply_claim *claim, int64_t now_ms,
                 struct buffer *reply, struct error *error)
{
    SCOPED(buffer_release) struct buffer prefix = BUFFER_UP_TO(REPLY_ROW_SIZE);
    append_hash(&prefix, claim->owner);
    append_hash(&prefix, claim->key);
    if (prefix.failed)
        return error_no_memory(error);
    SCOPED(reply_survey_release)
    struct reply_survey survey = {buffer_view(&prefix), .now_ms = now_ms};
    SCOPED(store_abort) struct store_txn *txn = store_begin(home_store(home), STORE_WRITE, error);
    if (!txn || !store_each_key(txn, STORE_REPLIES, SLICE(""), survey_row, &survey, error))
        return false;
    if (survey.found[0])
        return read_row(txn, survey.found, claim, reply, error);
    if (store_is_short_of_room(txn))
        return error_set(error, "the disk is full");
    claim->state = REPLY_CLAIMED;
    (void)snprintf(claim->row, sizeof claim->row, "%.*s%" PRId64, SLICE_ARGS(survey.prefix),
                   now_ms);
    return make_room(txn, &survey, error) &&
           store_put(txn, STORE_REPLIES, slice_of(claim->row), digest_of(claim), error) &&
           store_commit(&txn, error);
}

bool reply_settle(const struct home *home, const struct reply_claim *claim, struct slice reply,
                  struct error *error)
{
    SCOPED(buffer_release) struct buffer row = BUFFER_UP_TO(STORE_SIZE_MAX);
    buffer_append(&row, digest_of(claim));
    buffer_append(&row, reply);
    if (row.failed)
        return error_no_memory(error);
    struct slice name = slice_of(claim->row);
    SCOPED(store_abort) struct store_txn *txn = store_begin(home_store(home), STORE_WRITE, error);
    return txn &&
           (reply.length ? store_put(txn, STORE_REPLIES, name, buffer_view(&row), error)
                         : store_delete(txn, STORE_REPLIES, name, error)) &&
           store_commit(&txn, error);
}
