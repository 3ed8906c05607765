#include "ca/signer.h"

#include <openssl/crypto.h>
#include <pthread.h>
#include <stdlib.h>

#include "ca/leaves.h"

struct tenure {
    struct ca_root *root;
    struct ca_leaves *leaves;
    struct ca_leaves *successor_leaves;
};

struct ca_signer {
    pthread_rwlock_t lock;
    struct tenure tenure;
};

static void tenure_release(struct tenure *tenure)
{
    ca_leaves_free(&tenure->successor_leaves);
    ca_leaves_free(&tenure->leaves);
    ca_root_free(&tenure->root);
}

struct ca_signer *ca_signer_new(void)
{
    struct ca_signer *signer = malloc(sizeof *signer);
    if (signer) /* Else a flood of handshakes could keep an old CA in use. */
        *signer = (struct ca_signer){.lock = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP};
    return signer;
}

void ca_signer_free(struct ca_signer **signer)
{
    if (!*signer)
        return;
    tenure_release(&(*signer)->tenure);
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

static bool tenure_prepare(struct tenure *tenure)
{
    const struct ca_root *successor = ca_root_successor(tenure->root);
    tenure->leaves = ca_leaves_new(tenure->root);
    tenure->successor_leaves = successor ? ca_leaves_new(successor) : NULL;
    return tenure->leaves && (!successor || tenure->successor_leaves);
}

bool ca_signer_replace(struct ca_signer *signer, struct ca_root **root)
{
    struct tenure fresh = {.root = *root};
    *root = NULL;
    bool same = signer->tenure.root && are_equal(signer->tenure.root, fresh.root);
    if (same || !tenure_prepare(&fresh)) {
        tenure_release(&fresh);
        return same;
    }

    pthread_rwlock_wrlock(&signer->lock);
    struct tenure old = signer->tenure;
    signer->tenure = fresh;
    pthread_rwlock_unlock(&signer->lock);
    tenure_release(&old);
    return true;
}

bool ca_signer_use(struct ca_signer *signer, const char *host, time_t now, SSL *ssl)
{
    pthread_rwlock_rdlock(&signer->lock);
    const struct tenure *tenure = &signer->tenure;
    bool done = tenure->root &&
                ca_leaves_use(ca_root_is_retired(tenure->root, now) ? tenure->successor_leaves
                                                                    : tenure->leaves,
                              host, now, ssl);
    pthread_rwlock_unlock(&signer->lock);
    return done;
}

bool ca_signer_pem(struct ca_signer *signer, time_t now, struct ca_bytes *pem)
{
    pthread_rwlock_rdlock(&signer->lock);
    const struct ca_root *root = signer->tenure.root;
    bool done =
        root && ca_root_pem(ca_root_is_retired(root, now) ? ca_root_successor(root) : root, pem);
    pthread_rwlock_unlock(&signer->lock);
    return done;
}
