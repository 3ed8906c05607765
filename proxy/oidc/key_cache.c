#include "proxy/oidc/key_cache.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "proxy/base/file.h"
#include "proxy/base/text.h"

enum {
    SOUGHT_MAX = 16,
    READ_SIZE = 4096,
};

struct issuer_keys {
    struct issuer_keys *next;
    char *url;
    char identity_uid[RECORD_UID_SIZE]; /* of the one for which they were first fetched */

    struct buffer keys; /* reduced; empty if no fetch has worked */
    int64_t keys_ms;    /* when the fetch that brought them began */

    /* The fetch that is under way, or else the last one. */
    int pipe; /* -1 once it has ended */
    struct buffer answer;
    int64_t began_ms, ended_ms;
    bool has_failed;
    struct error failure;
    /* Hashes of the key ids that waited for it. The count goes on past the array. */
    uint32_t sought[SOUGHT_MAX];
    size_t sought_count;
};

struct key_cache {
    oidc_fetch_start *start;
    void *context;
    pthread_mutex_t lock;
    struct issuer_keys *issuers;
};

struct key_cache *key_cache_new(oidc_fetch_start *start, void *context)
{
    struct key_cache *cache = malloc(sizeof *cache);
    if (cache)
        *cache = (struct key_cache){start, context, PTHREAD_MUTEX_INITIALIZER, NULL};
    return cache;
}

static void drop_issuer(struct issuer_keys **link)
{
    struct issuer_keys *issuer = *link;
    *link = issuer->next;
    file_close(&issuer->pipe);
    buffer_release(&issuer->keys);
    buffer_release(&issuer->answer);
    free(issuer->url);
    free(issuer);
}

void key_cache_free(struct key_cache **cache)
{
    while (*cache && (*cache)->issuers)
        drop_issuer(&(*cache)->issuers);
    free(*cache);
    *cache = NULL;
}

static bool is_in_use(const struct issuer_keys *issuer, const struct identity_records *identities)
{
    for (size_t i = 0; i < identities->count; i++) {
        const struct identity_record *identity = &identities->items[i];
        if (text_equal(identity->record.uid, issuer->identity_uid) && !identity->jwks &&
            text_equal(identity->issuer, issuer->url))
            return true;
    }
    return false;
}

void key_cache_prune(struct key_cache *cache, const struct identity_records *identities)
{
    pthread_mutex_lock(&cache->lock);
    for (struct issuer_keys **link = &cache->issuers; *link;) {
        if (is_in_use(*link, identities))
            link = &(*link)->next;
        else
            drop_issuer(link);
    }
    pthread_mutex_unlock(&cache->lock);
}

/* NULL without memory. */
static struct issuer_keys *find_issuer(struct key_cache *cache,
                                       const struct identity_record *identity)
{
    for (struct issuer_keys *issuer = cache->issuers; issuer; issuer = issuer->next) {
        if (text_equal(issuer->url, identity->issuer))
            return issuer;
    }
    struct issuer_keys *issuer = malloc(sizeof *issuer);
    char *url = strdup(identity->issuer);
    if (!issuer || !url) {
        free(issuer);
        free(url);
        return NULL;
    }
    *issuer = (struct issuer_keys){cache->issuers, url, .keys = BUFFER_UP_TO(JWKS_REDUCED_MAX),
                                   .pipe = -1, .answer = BUFFER_UP_TO(JWKS_INPUT_MAX)};
    memcpy(issuer->identity_uid, identity->record.uid, RECORD_UID_SIZE);
    return cache->issuers = issuer;
}

/* In either direction, so that a clock that is set back keeps nothing fresh. */
static bool is_within(int64_t span_ms, int64_t then_ms, int64_t now_ms)
{
    return llabs(now_ms - then_ms) < span_ms;
}

/* Fetching */

static void end_fetch(struct issuer_keys *issuer, bool has_failed, int64_t now_ms)
{
    file_close(&issuer->pipe);
    buffer_release(&issuer->answer);
    issuer->has_failed = has_failed;
    /* If nobody has asked for a while, it ended long before now. */
    issuer->ended_ms = is_within(OIDC_FETCH_MAX_MS, issuer->began_ms, now_ms)
                           ? now_ms
                           : issuer->began_ms + OIDC_FETCH_MAX_MS;
}

static void begin_fetch(const struct key_cache *cache, const struct identity_record *identity,
                        struct issuer_keys *issuer, int64_t now_ms)
{
    issuer->began_ms = now_ms;
    issuer->sought_count = 0;
    issuer->pipe = cache->start(cache->context, identity, &issuer->failure);
    if (issuer->pipe >= 0 && fcntl(issuer->pipe, F_SETFL, O_NONBLOCK) == 0)
        return;
    if (issuer->pipe >= 0)
        error_set_errno(&issuer->failure, "cannot wait for them");
    end_fetch(issuer, true, now_ms);
}

/*
 * The process has read what a stranger may have sent, so its answer is checked again: a key set, or
 * else the cause of a failure.
 */
static bool take_answer(struct issuer_keys *issuer)
{
    struct slice answer = buffer_view(&issuer->answer);
    if (!answer.length)
        return error_set(&issuer->failure, "the process that fetches them gave no answer");
    if (!slice_starts_with(answer, SLICE("{"))) {
        if (slice_starts_with(answer, SLICE(OIDC_WITHDRAWN_MARK))) {
            buffer_release(&issuer->keys);
            answer = slice_drop(answer, strlen(OIDC_WITHDRAWN_MARK));
        }
        SCOPED(buffer_release) struct buffer cause = BUFFER_UP_TO(4 * ERROR_TEXT_MAX + 1);
        text_append_printable(&cause, slice_take(answer, ERROR_TEXT_MAX));
        return error_set(&issuer->failure, "%s", buffer_string(&cause));
    }
    struct buffer keys = BUFFER_UP_TO(JWKS_REDUCED_MAX);
    if (!jwks_reduce(answer, &keys, &issuer->failure)) {
        buffer_release(&keys);
        return false;
    }
    buffer_release(&issuer->keys);
    issuer->keys = keys;
    issuer->keys_ms = issuer->began_ms;
    return true;
}

static void advance_fetch(struct issuer_keys *issuer, int64_t now_ms)
{
    char piece[READ_SIZE];
    ssize_t size = -1;
    while (!issuer->answer.failed && (size = read(issuer->pipe, piece, sizeof piece)) > 0)
        buffer_append(&issuer->answer, (struct slice){piece, (size_t)size});
    if (size == 0) {
        end_fetch(issuer, !take_answer(issuer), now_ms);
        return;
    }
    if (issuer->answer.failed)
        error_set(&issuer->failure, "the answer is too long");
    else if (errno != EAGAIN && errno != EINTR)
        error_set_errno(&issuer->failure, "cannot read the answer");
    else if (!is_within(OIDC_FETCH_MAX_MS, issuer->began_ms, now_ms))
        error_set(&issuer->failure, "no answer came in %d s", OIDC_FETCH_MAX_MS / 1000);
    else
        return;
    end_fetch(issuer, true, now_ms);
}

/* Deciding */

/* After a flood of ids, every one counts as sought, so that forged tokens do not queue up. */
static bool was_sought(const struct issuer_keys *issuer, uint32_t id)
{
    for (size_t i = 0; i < issuer->sought_count; i++) {
        if (i == SOUGHT_MAX || issuer->sought[i] == id)
            return true;
    }
    return false;
}

static void note_sought(struct issuer_keys *issuer, uint32_t id)
{
    if (was_sought(issuer, id))
        return;
    if (issuer->sought_count < SOUGHT_MAX)
        issuer->sought[issuer->sought_count] = id;
    issuer->sought_count++;
}

static bool has_usable_keys(const struct issuer_keys *issuer, int64_t now_ms)
{
    bool is_down = issuer->has_failed && is_within(OIDC_RETRY_MS, issuer->ended_ms, now_ms);
    return buffer_length(&issuer->keys) &&
           is_within(is_down ? OIDC_KEYS_STALE_MS : OIDC_KEYS_FRESH_MS, issuer->keys_ms, now_ms);
}

/*
 * For a token whose key is not at hand. Unless the last fetch was made for its key too, it waits
 * out the pause, so the first token with a new key is not refused for coming early.
 */
static enum oidc_outcome seek_key(const struct key_cache *cache,
                                  const struct identity_record *identity,
                                  struct issuer_keys *issuer, uint32_t id, int64_t now_ms,
                                  struct error *error)
{
    bool is_pausing = issuer->began_ms && is_within(OIDC_FETCH_PAUSE_MS, issuer->ended_ms, now_ms);
    if (issuer->pipe < 0 && !is_pausing)
        begin_fetch(cache, identity, issuer, now_ms);
    if (issuer->pipe >= 0) {
        note_sought(issuer, id);
    } else if (issuer->has_failed) {
        error_set(error, "cannot fetch the issuer's keys: %s", issuer->failure.text);
        return OIDC_UNAVAILABLE;
    } else if (was_sought(issuer, id)) {
        return OIDC_REFUSED;
    }
    error_set(error, "the issuer's keys have not come yet");
    return OIDC_PENDING;
}

static enum oidc_outcome verify(const struct key_cache *cache,
                                const struct identity_record *identity, struct issuer_keys *issuer,
                                const struct oidc_token *token, int64_t now_ms, struct error *error)
{
    if (issuer->pipe >= 0)
        advance_fetch(issuer, now_ms);
    error_set(error, "the issuer's keys are too old");
    enum jwks_result result = has_usable_keys(issuer, now_ms)
                                  ? jwks_verify(buffer_view(&issuer->keys), token, error)
                                  : JWKS_NO_KEY;
    if (result == JWKS_NO_KEY)
        return seek_key(cache, identity, issuer, slice_hash(slice_of(token->key_id)), now_ms,
                        error);
    return result == JWKS_SIGNED ? OIDC_TRUSTED : OIDC_REFUSED;
}

enum oidc_outcome key_cache_verify(struct key_cache *cache, const struct identity_record *identity,
                                   const struct oidc_token *token, int64_t now_ms,
                                   struct error *error)
{
    pthread_mutex_lock(&cache->lock);
    struct issuer_keys *issuer = find_issuer(cache, identity);
    enum oidc_outcome outcome = OIDC_UNAVAILABLE;
    if (issuer)
        outcome = verify(cache, identity, issuer, token, now_ms, error);
    else
        error_no_memory(error);
    pthread_mutex_unlock(&cache->lock);
    return outcome;
}
