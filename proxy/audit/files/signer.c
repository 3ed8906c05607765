#include "proxy/audit/files/signer.h"

#include <inttypes.h>
#include <openssl/err.h>
#include <openssl/evp.h>
#include <stdio.h>

#include "tokenizer/base/encode.h"

enum {
    STATEMENT_SIZE = 160
};

static bool to_hex(const unsigned char *bytes, size_t size, char *text)
{
    SCOPED(buffer_release) struct buffer hex = BUFFER_UP_TO(2 * size);
    hex_encode(&hex, (struct slice){(const char *)bytes, size});
    return !hex.failed && slice_to_string(buffer_view(&hex), text, 2 * size + 1);
}

static bool prepare(struct audit_signer *signer, struct error *error)
{
    unsigned char key[AUDIT_KEY_DIGITS / 2];
    if (!EVP_PKEY_get_raw_public_key(signer->key, key, &(size_t){sizeof key}) ||
        !to_hex(key, sizeof key, signer->public_key))
        return error_set(error, "cannot read the audit log's public key");
    signer->hasher = audit_hasher_new(error);
    return signer->hasher != NULL;
}

bool audit_signer_load(struct audit_signer *signer, const struct home *home, struct error *error)
{
    signer->key = home_load_audit_key(home, error);
    return signer->key && prepare(signer, error);
}

bool audit_signer_parse(struct audit_signer *signer, struct slice public_key, struct error *error)
{
    unsigned char key[AUDIT_KEY_DIGITS / 2];
    if (hex_decode(key, sizeof key, public_key))
        signer->key = EVP_PKEY_new_raw_public_key(EVP_PKEY_ED25519, NULL, key, sizeof key);
    return signer->key ? prepare(signer, error)
                       : error_set(error, "a public key is %d hex digits", AUDIT_KEY_DIGITS);
}

void audit_signer_release(struct audit_signer *signer)
{
    EVP_PKEY_free(signer->key);
    EVP_MD_CTX_free(signer->hasher);
    *signer = (struct audit_signer){0};
}

bool audit_signer_sign(const struct audit_signer *signer, struct slice statement,
                       char signature[static AUDIT_SIGNATURE_DIGITS + 1])
{
    unsigned char bytes[AUDIT_SIGNATURE_DIGITS / 2];
    EVP_MD_CTX *context = EVP_MD_CTX_new();
    bool is_signed = context && EVP_DigestSignInit(context, NULL, NULL, NULL, signer->key) == 1 &&
                     EVP_DigestSign(context, bytes, &(size_t){sizeof bytes},
                                    (const unsigned char *)statement.data, statement.length) == 1;
    EVP_MD_CTX_free(context);
    return is_signed && to_hex(bytes, sizeof bytes, signature);
}

bool audit_signer_check(const struct audit_signer *signer, struct slice statement,
                        struct slice signature)
{
    unsigned char bytes[AUDIT_SIGNATURE_DIGITS / 2];
    EVP_MD_CTX *context = EVP_MD_CTX_new();
    bool authentic = context && hex_decode(bytes, sizeof bytes, signature) &&
                     EVP_DigestVerifyInit(context, NULL, NULL, NULL, signer->key) == 1 &&
                     EVP_DigestVerify(context, bytes, sizeof bytes,
                                      (const unsigned char *)statement.data, statement.length) == 1;
    EVP_MD_CTX_free(context);
    ERR_clear_error();
    return authentic;
}

/* The statement makes sense without the file, so that a signed head can be kept elsewhere. */
static struct slice state_head(char statement[static STATEMENT_SIZE], const char *chain,
                               const struct audit_head *head)
{
    (void)snprintf(statement, STATEMENT_SIZE, "coatcheck-audit-%d %.*s %" PRIu64 " %.*s",
                   AUDIT_FORMAT_VERSION, AUDIT_CHAIN_DIGITS, chain, head->seq, AUDIT_HASH_DIGITS,
                   head->hash);
    return slice_of(statement);
}

bool audit_signer_sign_head(const struct audit_signer *signer, const char *chain,
                            const struct audit_head *head,
                            char signature[static AUDIT_SIGNATURE_DIGITS + 1])
{
    char statement[STATEMENT_SIZE];
    return audit_signer_sign(signer, state_head(statement, chain, head), signature);
}

bool audit_line_is_authentic(const struct audit_signer *signer, const char *chain,
                             const struct audit_line *line)
{
    char statement[STATEMENT_SIZE];
    return audit_signer_check(signer, state_head(statement, chain, &line->head), line->signature);
}
