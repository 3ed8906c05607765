#include "ca/signer.h"

#include <openssl/crypto.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

enum {
    DAY_SECONDS = 24 * 60 * 60,
    /* These leave days of room on both sides for a client's wrong clock. */
    LEAF_BACKDATE_SECONDS = 2 * DAY_SECONDS,
    LEAF_LIFE_SECONDS = 30 * DAY_SECONDS,
    LEAF_RENEW_SECONDS = 7 * DAY_SECONDS,
};

struct ca_signer {
    EVP_PKEY *leaf_key;
    pthread_rwlock_t lock;
    struct ca_root *root;
};

struct ca_signer *ca_signer_new(void)
{
    struct ca_signer *signer = malloc(sizeof *signer);
    if (!signer)
        return NULL;
    /* The lock prefers writers, so that a flood of handshakes cannot keep an old CA in use. */
    *signer = (struct ca_signer){.leaf_key = EVP_EC_gen("P-256"),
                                 .lock = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP};
    if (!signer->leaf_key)
        ca_signer_free(&signer);
    return signer;
}

void ca_signer_free(struct ca_signer **signer)
{
    if (!*signer)
        return;
    ca_root_free(&(*signer)->root);
    EVP_PKEY_free((*signer)->leaf_key);
    pthread_rwlock_destroy(&(*signer)->lock);
    free(*signer);
    *signer = NULL;
}

void ca_signer_replace(struct ca_signer *signer, struct ca_root **root)
{
    pthread_rwlock_wrlock(&signer->lock);
    struct ca_root *old = signer->root;
    signer->root = *root;
    pthread_rwlock_unlock(&signer->lock);
    *root = NULL;
    ca_root_free(&old);
}

bool ca_signer_leaf_key(const struct ca_signer *signer, struct ca_bytes *key)
{
    int length = i2d_PrivateKey(signer->leaf_key, &key->data);
    key->length = length > 0 ? (size_t)length : 0;
    return length > 0;
}

/* NULL before there is a CA. */
static const struct ca_root *root_in_turn(const struct ca_root *root, time_t now)
{
    return root && ca_root_is_retired(root, now) ? ca_root_successor(root) : root;
}

bool ca_signer_has_expired(struct ca_signer *signer, time_t now)
{
    pthread_rwlock_rdlock(&signer->lock);
    const struct ca_root *root = root_in_turn(signer->root, now);
    bool has_expired = !root || now >= ca_root_expiry(root);
    pthread_rwlock_unlock(&signer->lock);
    return has_expired;
}

static bool append_certificate(struct ca_bytes *chain, const X509 *certificate)
{
    int length = certificate ? i2d_X509(certificate, NULL) : 0;
    unsigned char *data =
        length > 0 ? OPENSSL_realloc(chain->data, chain->length + (size_t)length) : NULL;
    if (!data)
        return false;
    unsigned char *end = data + chain->length;
    *chain = (struct ca_bytes){data, chain->length + (size_t)length};
    return i2d_X509(certificate, &end) == length;
}

static time_t earlier(time_t a, time_t b)
{
    return a < b ? a : b;
}

static bool issue(const struct ca_root *root, EVP_PKEY *key, struct ca_names names, time_t now,
                  struct ca_leaf *leaf)
{
    X509 *certificate =
        ca_root_issue(root, names, key, now - LEAF_BACKDATE_SECONDS, now + LEAF_LIFE_SECONDS);
    bool is_made = append_certificate(&leaf->chain, certificate);
    X509_free(certificate);
    /* Clients already hold a self-signed root: RFC 8446 section 4.4.2. */
    for (int i = 0; is_made && i < sk_X509_num(ca_root_path(root)); i++) {
        X509 *issuer = sk_X509_value(ca_root_path(root), i);
        if (!(X509_get_extension_flags(issuer) & EXFLAG_SS))
            is_made = append_certificate(&leaf->chain, issuer);
    }
    leaf->renew_at = earlier(now + LEAF_RENEW_SECONDS, ca_root_expiry(root));
    if (ca_root_successor(root))
        leaf->renew_at = earlier(leaf->renew_at, ca_root_handover(root));
    return is_made;
}

bool ca_signer_issue(struct ca_signer *signer, struct ca_names names, time_t now,
                     struct ca_leaf *leaf)
{
    pthread_rwlock_rdlock(&signer->lock);
    const struct ca_root *root = root_in_turn(signer->root, now);
    bool done =
        root && now < ca_root_expiry(root) && issue(root, signer->leaf_key, names, now, leaf);
    pthread_rwlock_unlock(&signer->lock);
    ERR_clear_error();
    return done;
}

bool ca_signer_pem(struct ca_signer *signer, time_t now, struct ca_bytes *pem)
{
    pthread_rwlock_rdlock(&signer->lock);
    const struct ca_root *root = root_in_turn(signer->root, now);
    bool done = root && ca_root_pem(root, pem);
    pthread_rwlock_unlock(&signer->lock);
    return done;
}

bool ca_edition_of(const struct ca_root *root, struct ca_edition *edition)
{
    edition->handover = ca_root_successor(root) ? ca_root_handover(root) : 0;
    return ca_root_fingerprint(root, edition->fingerprint);
}

static bool write_chain(BIO *out, struct ca_bytes der)
{
    bool done = true;
    const unsigned char *end = der.data + der.length;
    for (const unsigned char *next = der.data; done && next < end;) {
        X509 *certificate = d2i_X509(NULL, &next, end - next);
        done = certificate && PEM_write_bio_X509(out, certificate);
        X509_free(certificate);
    }
    return done;
}

bool ca_issue_with_key(const struct ca_root *root, struct ca_names names, time_t now,
                       struct ca_bytes *pem, time_t *renew_at)
{
    root = root_in_turn(root, now);
    EVP_PKEY *key = EVP_EC_gen("P-256");
    BIO *memory = BIO_new(BIO_s_mem());
    struct ca_leaf leaf = {0};
    bool done = key && memory && now < ca_root_expiry(root) &&
                issue(root, key, names, now, &leaf) &&
                PEM_write_bio_PrivateKey(memory, key, NULL, NULL, 0, NULL, NULL) &&
                write_chain(memory, leaf.chain) && ca_bytes_copy_out(memory, pem);
    *renew_at = leaf.renew_at;
    ca_bytes_release(&leaf.chain);
    BIO_free(memory);
    EVP_PKEY_free(key);
    ERR_clear_error();
    return done;
}
