/*
 * OpenSSL decodes every object, but the blocks are found here. Its own readers of PEM and
 * OSSL_STORE pass over a block that is indented or on one line, so a bundle would lose a member in
 * silence.
 */
#include "tokenizer/crypto/pem.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/pkcs12.h>

#include "tokenizer/base/ascii.h"
#include "tokenizer/base/encode.h"

#define BEGIN SLICE("-----BEGIN")
#define END SLICE("-----END")
#define DASHES SLICE("-----")

static const char encrypted[] =
    "the private key is encrypted; 'openssl pkey -in FILE' prints it without its passphrase";

/* What coatcheck does not read, by a mark that each has. */
static const char *const foreign[][2] = {
    {"PuTTY-User-Key-File",
     "it is a PuTTY key; 'puttygen FILE -O private-openssh -o NEW' converts it"},
    {" AAAA", "it is an SSH public key"},
    {"\xfe\xed\xfe\xed", "it is a Java keystore; 'keytool -list -rfc -keystore FILE' prints its "
                         "certificates as PEM"},
    {"-----END", "its -----BEGIN line is missing"},
};

static bool is_a(const ASN1_ITEM *type, struct slice der)
{
    const unsigned char *at = (const unsigned char *)der.data;
    ASN1_VALUE *value = ASN1_item_d2i(NULL, &at, (long)der.length, type);
    bool is_read = value != NULL;
    ASN1_item_free(value, type);
    return is_read;
}

static bool take_certificate(struct pem *pem, struct slice der)
{
    const unsigned char *at = (const unsigned char *)der.data;
    X509 *certificate = d2i_X509_AUX(NULL, &at, (long)der.length);
    bool is_taken = certificate && at == (const unsigned char *)der.data + der.length &&
                    X509_add_cert(pem->certificates, certificate, X509_ADD_FLAG_UP_REF);
    X509_free(certificate);
    return is_taken;
}

static bool take_pkcs7(struct pem *pem, struct slice der)
{
    const unsigned char *at = (const unsigned char *)der.data;
    PKCS7 *bundle = d2i_PKCS7(NULL, &at, (long)der.length);
    bool is_taken = bundle && PKCS7_type_is_signed(bundle) && bundle->d.sign &&
                    X509_add_certs(pem->certificates, bundle->d.sign->cert, X509_ADD_FLAG_UP_REF);
    PKCS7_free(bundle);
    return is_taken;
}

static bool take_key(struct pem *pem, struct slice der)
{
    if (is_a(ASN1_ITEM_rptr(X509_SIG), der)) {
        pem->key_problem = encrypted;
        return true;
    }
    const unsigned char *at = (const unsigned char *)der.data;
    EVP_PKEY *key = d2i_AutoPrivateKey(NULL, &at, (long)der.length);
    if (!key)
        return false;
    if (pem->key && EVP_PKEY_eq(pem->key, key) != 1)
        pem->key_problem = "there is more than one private key";
    EVP_PKEY_free(pem->key);
    pem->key = key;
    pem->key_is_pkcs8 = is_a(ASN1_ITEM_rptr(PKCS8_PRIV_KEY_INFO), der);
    return true;
}

/* DER with no label around it. */
static bool take_der(struct pem *pem, struct slice der, struct error *error)
{
    if (is_a(ASN1_ITEM_rptr(PKCS12), der))
        return error_set(error, "it is PKCS #12 (.p12, .pfx); 'openssl pkcs12 -in FILE -noenc' "
                                "prints it as PEM");
    if (is_a(ASN1_ITEM_rptr(X509_PUBKEY), der))
        pem->other = "a public key";
    else if (!take_certificate(pem, der) && !take_pkcs7(pem, der) && !take_key(pem, der))
        return error_set(error, "it begins like DER, but is not one whole key or certificate; "
                                "give it in PEM");
    return true;
}

/*
 * PEM is ASCII (RFC 7468), so dropping all else undoes byte order marks, UTF-16 and no-break
 * spaces. It has no backslash, so each one is an escape of JSON, YAML or a shell, perhaps escaped
 * again.
 */
static void append_plain(struct buffer *text, struct slice input)
{
    bool is_escaped = false;
    for (size_t i = 0; i < input.length; i++) {
        char byte = input.data[i];
        if (!byte || (unsigned char)byte > '~')
            continue;
        /* An escaped line end does not end a comment. */
        if (is_escaped && ascii_is_one_of(byte, "nr"))
            byte = ' ';
        is_escaped = byte == '\\';
        if (!is_escaped)
            buffer_append_byte(text, byte);
    }
}

static bool decode(struct buffer *bytes, struct slice text)
{
    SCOPED(buffer_release) struct buffer digits = BUFFER_UP_TO(text.length);
    while (text.length)
        buffer_append(&digits, slice_cut_at_any(&text, " \t\r\n\"'"));
    return base64_decode(bytes, buffer_view(&digits)) && buffer_length(bytes);
}

static struct slice take_through(struct slice *text, struct slice mark)
{
    struct slice before = slice_take(*text, slice_find(*text, mark));
    *text = slice_drop(*text, before.length + mark.length);
    return before;
}

/* False if it is a damaged certificate. Blocks of other kinds, such as a CRL, are passed over. */
static bool take_block(struct pem *pem, struct slice label, struct slice body)
{
    SCOPED(buffer_release) struct buffer bytes = BUFFER_UP_TO(body.length);
    bool is_decoded = decode(&bytes, body);
    struct slice der = buffer_view(&bytes);
    if (slice_equal(label, SLICE("CERTIFICATE")) || slice_equal(label, SLICE("X509 CERTIFICATE")) ||
        slice_equal(label, SLICE("TRUSTED CERTIFICATE")) || slice_equal(label, SLICE("PKCS7")))
        return is_decoded && (take_pkcs7(pem, der) || take_certificate(pem, der));

    if (slice_contains(label, SLICE("OPENSSH")))
        pem->key_problem = "the private key is in OpenSSH's own form; 'ssh-keygen -p -m PEM -f "
                           "FILE' rewrites that file as PEM";
    else if (slice_contains(body, SLICE("4,ENCRYPTED")))
        pem->key_problem = encrypted;
    else if (slice_contains(label, SLICE("PRIVATE")) && !(is_decoded && take_key(pem, der)))
        pem->key_problem = "the private key is damaged or cut short";
    else if (slice_contains(label, SLICE("PUBLIC")))
        pem->other = "a public key";
    return true;
}

/*
 * A block begins a line, or a value that is quoted or assigned. After anything else on its line it
 * is a comment or prose, and a certificate there was never meant to be trusted.
 */
static bool begins_a_block(struct slice before)
{
    size_t start = before.length;
    while (start && before.data[start - 1] != '\n')
        start--;
    struct slice lead = slice_trim(slice_drop(before, start));
    /* The dash of an item in YAML. */
    lead = slice_trim(slice_drop(lead, slice_starts_with(lead, SLICE("- "))));
    return !lead.length ||
           ((ascii_is_letter(lead.data[0]) || ascii_is_one_of(lead.data[0], "\"'{[")) &&
            ascii_is_one_of(lead.data[lead.length - 1], "\"'="));
}

static bool take_blocks(struct pem *pem, struct slice text, struct error *error)
{
    bool is_meant = true;
    for (size_t number = 1; text.length; number++) {
        bool has_block = slice_contains(text, BEGIN);
        struct slice before = take_through(&text, BEGIN);
        bool is_whole = !is_meant || !slice_contains(before, END);
        /* Blocks on one line stand or fall together. */
        if (number == 1 || slice_contains(before, SLICE("\n")))
            is_meant = begins_a_block(before);
        if (has_block && !is_meant)
            pem->other = "a block with other text before -----BEGIN on its line";
        if (is_whole && has_block && is_meant) {
            struct slice label = slice_trim(take_through(&text, DASHES));
            is_whole = slice_contains(text, END);
            struct slice body = take_through(&text, END);
            is_whole = is_whole && !slice_contains(body, BEGIN) && take_block(pem, label, body);
        }
        if (!is_whole)
            return error_set(error, "PEM block %zu is damaged or cut short", number);
    }
    return true;
}

/* A sequence, whose length has the long form unless it is a small key. */
static bool begins_like_der(struct slice bytes)
{
    return bytes.length > 2 && bytes.data[0] == '\x30' &&
           ((unsigned char)bytes.data[1] > '~' || (size_t)bytes.data[1] + 2 == bytes.length);
}

static bool take_any(struct pem *pem, struct slice input, bool may_be_base64, struct error *error)
{
    /* This comes first: the fields of a certificate, which its subject chose, may hold PEM. */
    if (begins_like_der(input))
        return take_der(pem, input, error);
    SCOPED(buffer_release) struct buffer plain = BUFFER_UP_TO(input.length);
    SCOPED(buffer_release) struct buffer decoded = BUFFER_UP_TO(input.length);
    append_plain(&plain, input);
    struct slice text = buffer_view(&plain);
    if (plain.failed)
        return error_no_memory(error);
    if (slice_contains(text, BEGIN))
        return take_blocks(pem, text, error);
    if (may_be_base64 && decode(&decoded, text))
        return take_any(pem, buffer_view(&decoded), false, error);
    for (size_t i = 0; i < COUNT_OF(foreign); i++) {
        if (slice_contains(input, slice_of(foreign[i][0])))
            return error_set(error, "%s", foreign[i][1]);
    }
    return error_set(error,
                     "it holds no key or certificate in PEM or DER: no line says -----BEGIN");
}

bool pem_read(struct pem *pem, struct slice input, struct error *error)
{
    if (!pem->certificates && !(pem->certificates = sk_X509_new_null()))
        return error_no_memory(error);
    bool is_read = take_any(pem, input, true, error);
    ERR_clear_error();
    return is_read;
}

void pem_release(struct pem *pem)
{
    sk_X509_pop_free(pem->certificates, X509_free);
    EVP_PKEY_free(pem->key);
    *pem = (struct pem){0};
}

static bool report_lack(const char *wanted, const char *found, struct error *error)
{
    return error_set(error, "there is no %s%s%s", wanted, found ? ", but " : "",
                     found ? found : "");
}

bool pem_require_key(const struct pem *pem, struct error *error)
{
    if (pem->key_problem)
        return error_set(error, "%s", pem->key_problem);
    const char *found =
        sk_X509_num(pem->certificates) > 0 && !pem->other ? "a certificate" : pem->other;
    return pem->key || report_lack("private key", found, error);
}

bool pem_require_certificate(const struct pem *pem, struct error *error)
{
    const char *found =
        !pem->other && (pem->key || pem->key_problem) ? "a private key" : pem->other;
    return sk_X509_num(pem->certificates) > 0 || report_lack("certificate", found, error);
}

/*
 * The key keeps its structure so that the leak guard knows the very characters that are in the
 * user's own file.
 */
void pem_append_key(struct buffer *out, const struct pem *pem)
{
    BIO *text = BIO_new(BIO_s_secmem());
    char *bytes = NULL;
    bool is_written = text && (pem->key_is_pkcs8 ? PEM_write_bio_PrivateKey
                                                 : PEM_write_bio_PrivateKey_traditional)(
                                  text, pem->key, NULL, NULL, 0, NULL, NULL);
    long length = is_written ? BIO_get_mem_data(text, &bytes) : 0;
    buffer_append(out, (struct slice){bytes, (size_t)length});
    out->failed |= !is_written;
    BIO_free(text);
    ERR_clear_error();
}
