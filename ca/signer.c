#include "ca/signer.h"

#include <openssl/crypto.h>
#include <openssl/err.h>
#include <openssl/rand.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum {
    HOST_LENGTH_MAX = 253,
    /* A host can be only in the few slots of one set, so a look-up costs the same for any names. */
    SET_COUNT = 128,
    SET_SLOTS = 8,

    HOUR_SECONDS = 60 * 60,
    /* These leave days of room on both sides for a client's wrong clock. */
    LEAF_BACKDATE_SECONDS = 2 * 24 * HOUR_SECONDS,
    LEAF_LIFE_SECONDS = 30 * 24 * HOUR_SECONDS,
    LEAF_RENEW_SECONDS = 7 * 24 * HOUR_SECONDS,
    /* Threads read the clock at different moments; that is no jump. */
    CLOCK_SLACK_SECONDS = 60,
};

struct ca_slot {
    X509 *certificate; /* NULL if the slot is free */
    time_t issued;
    uint64_t last_use;
    char host[HOST_LENGTH_MAX + 1];
};

struct ca_leaves {
    const struct ca_root *root;
    time_t root_expiry;
    STACK_OF(X509) * chain;
    EVP_PKEY *key;
    uint64_t seed;

    pthread_mutex_t lock; /* over what follows */
    uint64_t uses;
    struct ca_slot sets[SET_COUNT][SET_SLOTS];
};

struct ca_leaves *ca_leaves_new(const struct ca_root *root)
{
    struct ca_leaves *leaves = calloc(1, sizeof *leaves);
    if (!leaves)
        return NULL;
    pthread_mutex_init(&leaves->lock, NULL);
    leaves->root = root;
    leaves->root_expiry = ca_root_expiry(root);
    leaves->chain = sk_X509_new_null();
    leaves->key = EVP_EC_gen("P-256");
    bool ready = leaves->chain && leaves->key &&
                 RAND_bytes((unsigned char *)&leaves->seed, sizeof leaves->seed) == 1;
    /* Clients already hold a self-signed root (RFC 8446 section 4.4.2); any other issuer is sent.
     */
    for (int i = 0; ready && i < sk_X509_num(ca_root_path(root)); i++) {
        X509 *issuer = sk_X509_value(ca_root_path(root), i);
        if (!(X509_get_extension_flags(issuer) & EXFLAG_SS))
            ready = sk_X509_push(leaves->chain, issuer) > 0;
    }
    if (!ready)
        ca_leaves_free(&leaves);
    return leaves;
}

void ca_leaves_free(struct ca_leaves **leaves)
{
    if (!*leaves)
        return;
    for (size_t set = 0; set < SET_COUNT; set++) {
        for (size_t slot = 0; slot < SET_SLOTS; slot++)
            X509_free((*leaves)->sets[set][slot].certificate);
    }
    sk_X509_free((*leaves)->chain);
    EVP_PKEY_free((*leaves)->key);
    pthread_mutex_destroy(&(*leaves)->lock);
    free(*leaves);
    *leaves = NULL;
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

/* A reference of the caller's own, or NULL. */
static X509 *take_cached(struct ca_leaves *leaves, const char *host, time_t now)
{
    X509 *certificate = NULL;
    pthread_mutex_lock(&leaves->lock);
    struct ca_slot *slot = find_slot(leaves, host);
    if (strcmp(slot->host, host) == 0 && now >= slot->issued - CLOCK_SLACK_SECONDS &&
        now < slot->issued + LEAF_RENEW_SECONDS && X509_up_ref(slot->certificate)) {
        certificate = slot->certificate;
        slot->last_use = ++leaves->uses;
    }
    pthread_mutex_unlock(&leaves->lock);
    return certificate;
}

/* Signing happens outside the lock. Two threads may then issue for one host, which is harmless. */
static X509 *issue(struct ca_leaves *leaves, const char *host, time_t now)
{
    X509 *certificate = ca_root_issue(leaves->root, host, leaves->key, now - LEAF_BACKDATE_SECONDS,
                                      now + LEAF_LIFE_SECONDS);
    if (!certificate)
        return NULL;
    /* OpenSSL parses extensions on first use: have that done before threads share the result. */
    (void)X509_get_extension_flags(certificate);
    if (!X509_up_ref(certificate))
        return certificate;
    pthread_mutex_lock(&leaves->lock);
    struct ca_slot *slot = find_slot(leaves, host);
    X509 *evicted = slot->certificate;
    *slot = (struct ca_slot){.certificate = certificate, .issued = now, .last_use = ++leaves->uses};
    memcpy(slot->host, host, strlen(host) + 1);
    pthread_mutex_unlock(&leaves->lock);
    X509_free(evicted);
    return certificate;
}

bool ca_leaves_use(struct ca_leaves *leaves, const char *host, time_t now, SSL *ssl)
{
    if (!*host || strlen(host) > HOST_LENGTH_MAX || now >= leaves->root_expiry)
        return false;
    X509 *certificate = take_cached(leaves, host, now);
    if (!certificate)
        certificate = issue(leaves, host, now);
    bool done =
        certificate && SSL_use_cert_and_key(ssl, certificate, leaves->key, leaves->chain, 1) == 1;
    X509_free(certificate);
    if (!done)
        ERR_clear_error();
    return done;
}

struct ca_issuers {
    struct ca_root *root;
    struct ca_leaves *leaves;
    struct ca_leaves *successor_leaves;
};

struct ca_signer {
    pthread_rwlock_t lock;
    struct ca_issuers issuers;
};

static void issuers_release(struct ca_issuers *issuers)
{
    ca_leaves_free(&issuers->successor_leaves);
    ca_leaves_free(&issuers->leaves);
    ca_root_free(&issuers->root);
}

struct ca_signer *ca_signer_new(void)
{
    struct ca_signer *signer = malloc(sizeof *signer);
    /* The lock prefers writers, so that a flood of handshakes cannot keep an old CA in use. */
    if (signer)
        *signer = (struct ca_signer){.lock = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP};
    return signer;
}

void ca_signer_free(struct ca_signer **signer)
{
    if (!*signer)
        return;
    issuers_release(&(*signer)->issuers);
    pthread_rwlock_destroy(&(*signer)->lock);
    free(*signer);
    *signer = NULL;
}

static bool are_equal(const struct ca_root *a, const struct ca_root *b)
{
    struct ca_bytes first = {0};
    struct ca_bytes second = {0};
    bool equal = ca_root_export(a, &first) && ca_root_export(b, &second) &&
                 first.length == second.length &&
                 CRYPTO_memcmp(first.data, second.data, first.length) == 0;
    ca_bytes_release(&first);
    ca_bytes_release(&second);
    return equal;
}

bool ca_signer_replace(struct ca_signer *signer, struct ca_root **root)
{
    struct ca_issuers fresh = {.root = *root};
    *root = NULL;
    bool same = signer->issuers.root && are_equal(signer->issuers.root, fresh.root);
    const struct ca_root *successor = ca_root_successor(fresh.root);
    fresh.leaves = same ? NULL : ca_leaves_new(fresh.root);
    fresh.successor_leaves = fresh.leaves && successor ? ca_leaves_new(successor) : NULL;
    if (!fresh.leaves || (successor && !fresh.successor_leaves)) {
        issuers_release(&fresh);
        return same;
    }

    pthread_rwlock_wrlock(&signer->lock);
    struct ca_issuers old = signer->issuers;
    signer->issuers = fresh;
    pthread_rwlock_unlock(&signer->lock);
    issuers_release(&old);
    return true;
}

bool ca_signer_use(struct ca_signer *signer, const char *host, time_t now, SSL *ssl)
{
    pthread_rwlock_rdlock(&signer->lock);
    const struct ca_issuers *issuers = &signer->issuers;
    bool is_retired = issuers->root && ca_root_is_retired(issuers->root, now);
    struct ca_leaves *leaves = is_retired ? issuers->successor_leaves : issuers->leaves;
    bool done = leaves && ca_leaves_use(leaves, host, now, ssl);
    pthread_rwlock_unlock(&signer->lock);
    return done;
}

bool ca_signer_pem(struct ca_signer *signer, time_t now, struct ca_bytes *pem)
{
    pthread_rwlock_rdlock(&signer->lock);
    const struct ca_root *root = signer->issuers.root;
    bool done =
        root && ca_root_pem(ca_root_is_retired(root, now) ? ca_root_successor(root) : root, pem);
    pthread_rwlock_unlock(&signer->lock);
    return done;
}
