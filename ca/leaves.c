#include "ca/leaves.h"

#include <openssl/err.h>
#include <openssl/rand.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum {
    HOST_LENGTH_MAX = 253,
    /* A host can be only in the few slots of one set, so a look-up costs the same for any names. */
    SET_COUNT = 128,
    SET_SLOTS = 8,
    /* Threads read the clock at different moments; that is no jump. */
    CLOCK_SLACK_SECONDS = 60,
};

struct ca_slot {
    STACK_OF(X509) * chain; /* NULL if the slot is free */
    time_t issued, renew_at;
    uint64_t epoch; /* in which it was asked for */
    uint64_t last_use;
    char host[HOST_LENGTH_MAX + 1];
};

struct ca_leaves {
    struct ca_leaf_source source;
    EVP_PKEY *key;
    uint64_t seed;
    _Atomic uint64_t epoch; /* Raising it also voids the leaves that are still being issued. */

    pthread_mutex_t lock; /* over what follows */
    uint64_t uses;
    struct ca_slot sets[SET_COUNT][SET_SLOTS];
};

struct ca_leaves *ca_leaves_new(struct ca_bytes key, struct ca_leaf_source source)
{
    struct ca_leaves *leaves = calloc(1, sizeof *leaves);
    if (!leaves)
        return NULL;
    pthread_mutex_init(&leaves->lock, NULL);
    leaves->source = source;
    const unsigned char *der = key.data;
    leaves->key = d2i_PrivateKey(EVP_PKEY_EC, NULL, &der, (long)key.length);
    if (!leaves->key || RAND_bytes((unsigned char *)&leaves->seed, sizeof leaves->seed) != 1)
        ca_leaves_free(&leaves);
    return leaves;
}

void ca_leaves_free(struct ca_leaves **leaves)
{
    if (!*leaves)
        return;
    for (size_t set = 0; set < SET_COUNT; set++) {
        for (size_t slot = 0; slot < SET_SLOTS; slot++)
            sk_X509_pop_free((*leaves)->sets[set][slot].chain, X509_free);
    }
    EVP_PKEY_free((*leaves)->key);
    pthread_mutex_destroy(&(*leaves)->lock);
    free(*leaves);
    *leaves = NULL;
}

void ca_leaves_forget(struct ca_leaves *leaves)
{
    leaves->epoch++;
}

/* The host's slot if it has one, else the least recently used of its set. The hash is FNV-1a. */
static struct ca_slot *find_slot(struct ca_leaves *leaves, const char *host)
{
    uint64_t hash = leaves->seed;
    for (const char *c = host; *c; c++)
        hash = (hash ^ (unsigned char)*c) * UINT64_C(0x100000001b3);
    struct ca_slot *set = leaves->sets[(hash >> 32) % SET_COUNT];

    struct ca_slot *oldest = set;
    for (struct ca_slot *slot = set; slot < set + SET_SLOTS; slot++) {
        if (strcmp(slot->host, host) == 0)
            return slot;
        if (slot->last_use < oldest->last_use)
            oldest = slot;
    }
    return oldest;
}

/* This and `fetch` return a chain of the caller's own, or NULL. */
static STACK_OF(X509) * take_cached(struct ca_leaves *leaves, const char *host, time_t now)
{
    STACK_OF(X509) *chain = NULL;
    pthread_mutex_lock(&leaves->lock);
    struct ca_slot *slot = find_slot(leaves, host);
    if (strcmp(slot->host, host) == 0 && slot->epoch == leaves->epoch &&
        now >= slot->issued - CLOCK_SLACK_SECONDS && now < slot->renew_at) {
        chain = X509_chain_up_ref(slot->chain);
        slot->last_use = ++leaves->uses;
    }
    pthread_mutex_unlock(&leaves->lock);
    return chain;
}

static STACK_OF(X509) * read_chain(struct ca_bytes der)
{
    STACK_OF(X509) *chain = sk_X509_new_null();
    const unsigned char *end = der.data + der.length;
    for (const unsigned char *next = der.data; chain && next < end;) {
        X509 *certificate = d2i_X509(NULL, &next, end - next);
        if (!certificate || sk_X509_push(chain, certificate) <= 0) {
            X509_free(certificate);
            sk_X509_pop_free(chain, X509_free);
            return NULL;
        }
        /* OpenSSL parses extensions on first use: have that done before threads share it. */
        (void)X509_get_extension_flags(certificate);
    }
    return chain;
}

/* The source is asked outside the lock. Two threads may then ask for one host, which is harmless.
 */
static STACK_OF(X509) * fetch(struct ca_leaves *leaves, const char *host, time_t now)
{
    struct ca_slot fresh = {.issued = now, .epoch = leaves->epoch};
    struct ca_leaf leaf = {0};
    if (leaves->source.issue(leaves->source.context, host, now, &leaf))
        fresh.chain = read_chain(leaf.chain);
    ca_bytes_release(&leaf.chain);
    if (!fresh.chain)
        return NULL;
    fresh.renew_at = leaf.renew_at;
    memcpy(fresh.host, host, strlen(host) + 1);
    STACK_OF(X509) *chain = X509_chain_up_ref(fresh.chain);

    pthread_mutex_lock(&leaves->lock);
    struct ca_slot *slot = find_slot(leaves, host);
    STACK_OF(X509) *evicted = slot->chain;
    fresh.last_use = ++leaves->uses;
    *slot = fresh;
    pthread_mutex_unlock(&leaves->lock);
    sk_X509_pop_free(evicted, X509_free);
    return chain;
}

bool ca_leaves_use(struct ca_leaves *leaves, const char *host, time_t now, SSL *ssl)
{
    if (!*host || strlen(host) > HOST_LENGTH_MAX)
        return false;
    STACK_OF(X509) *chain = take_cached(leaves, host, now);
    if (!chain)
        chain = fetch(leaves, host, now);
    X509 *certificate = sk_X509_shift(chain);
    bool done = certificate && SSL_use_cert_and_key(ssl, certificate, leaves->key, chain, 1) == 1;
    X509_free(certificate);
    sk_X509_pop_free(chain, X509_free);
    if (!done)
        ERR_clear_error();
    return done;
}
