#include "proxy/sandbox/trust.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <openssl/err.h>
#include <openssl/evp.h>
#include <openssl/pem.h>
#include <openssl/sha.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proxy/base/file.h"
#include "proxy/base/text.h"
#include "proxy/sandbox/paths.h"
#include "tokenizer/base/encode.h"
#include "tokenizer/crypto/pem.h"

/*
 * Writes trusted certificates in Java's JKS format, since Java reads no PEM. Its other format,
 * PKCS #12, marks trust with an attribute that OpenSSL 3.0 cannot set.
 */

enum {
    JKS_VERSION = 2,
    TAG_TRUSTED_CERTIFICATE = 2,
    ALIAS_SIZE = 16,
};

static const uint32_t jks_magic = 0xfeedfeed;

/* The format's checksum starts from the password in UTF-16 and this fixed phrase. */
static const char checksum_seed[] = "\0c\0h\0a\0n\0g\0e\0i\0tMighty Aphrodite";

static void append_big_endian(struct buffer *out, uint64_t number, size_t size)
{
    while (size--)
        buffer_append_byte(out, (char)(number >> (size * CHAR_BIT)));
}

/* `number` tells the entry from the others. A string has its length before it. */
static void append_java_entry(struct buffer *entries, uint32_t number, struct slice der)
{
    char alias[ALIAS_SIZE];
    (void)snprintf(alias, sizeof alias, "root%u", number);
    append_big_endian(entries, TAG_TRUSTED_CERTIFICATE, sizeof(uint32_t));
    append_big_endian(entries, strlen(alias), sizeof(uint16_t));
    buffer_append_text(entries, alias);
    append_big_endian(entries, 0, sizeof(uint64_t)); /* when it was added */
    append_big_endian(entries, strlen("X.509"), sizeof(uint16_t));
    buffer_append_text(entries, "X.509");
    append_big_endian(entries, der.length, sizeof(uint32_t));
    buffer_append(entries, der);
}

/* Appends the whole file. Its password is Java's customary "changeit". */
static bool append_java_store(struct buffer *out, const struct buffer *entries, uint32_t count)
{
    SCOPED(buffer_release) struct buffer summed = BUFFER_UP_TO(out->limit);
    struct slice seed = {checksum_seed, sizeof checksum_seed - 1};
    buffer_append(&summed, seed);
    append_big_endian(&summed, jks_magic, sizeof(uint32_t));
    append_big_endian(&summed, JKS_VERSION, sizeof(uint32_t));
    append_big_endian(&summed, count, sizeof(uint32_t));
    buffer_append(&summed, buffer_view(entries));

    unsigned char checksum[SHA_DIGEST_LENGTH];
    struct slice bytes = buffer_view(&summed);
    if (entries->failed || summed.failed ||
        !EVP_Digest(bytes.data, bytes.length, checksum, NULL, EVP_sha1(), NULL))
        return false;
    buffer_append(out, slice_drop(bytes, seed.length));
    buffer_append(out, (struct slice){(const char *)checksum, sizeof checksum});
    return !out->failed;
}

enum {
    TRUST_FILE_MAX = 16 * 1024 * 1024,
    PEM_LINE_BYTES = 48, /* 64 characters, RFC 7468 section 2 */
    FINGERPRINT_DIGITS = 16,
    PUBLIC_FOLDER_MODE = S_IRWXU | S_IRGRP | S_IXGRP | S_IROTH | S_IXOTH,
    PUBLIC_MODE = S_IRUSR | S_IWUSR | S_IRGRP | S_IROTH,
};

static void append_pem(struct buffer *out, struct slice der)
{
    buffer_append_text(out, "-----BEGIN CERTIFICATE-----\n");
    for (; der.length; der = slice_drop(der, PEM_LINE_BYTES)) {
        base64_encode(out, slice_take(der, PEM_LINE_BYTES));
        buffer_append_byte(out, '\n');
    }
    buffer_append_text(out, "-----END CERTIFICATE-----\n");
}

/* Only certificates are taken, whatever else the system's file holds. */
static void add_system_roots(struct trust_files *trust, struct buffer *java, uint32_t *count)
{
    /* Not SSL_CERT_FILE: in a shell that has run `env` before, that names an earlier bundle of
     * ours. */
    const char *const places[] = {X509_get_default_cert_file(),
                                  "/etc/ssl/certs/ca-certificates.crt",
                                  "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem"};
    BIO *file = NULL;
    for (size_t i = 0; !file && i < COUNT_OF(places); i++)
        file = BIO_new_file(places[i], "re");
    char *label = NULL;
    char *header = NULL;
    unsigned char *der = NULL;
    long length = 0;
    while (file && PEM_read_bio(file, &label, &header, &der, &length)) {
        if (strcmp(label, PEM_STRING_X509) == 0) {
            const struct slice root = {(const char *)der, (size_t)length};
            append_pem(&trust->files[TRUST_BUNDLE], root);
            append_java_entry(java, (*count)++, root);
            trust->system_roots++;
        }
        OPENSSL_free(label);
        OPENSSL_free(header);
        OPENSSL_free(der);
    }
    BIO_free(file);
    ERR_clear_error(); /* The end of the file is reported as an error. */
}

static bool read_anchors(struct pem *anchors, const struct public_ca *ca, struct error *error)
{
    return (pem_read(anchors, buffer_view(&ca->pem), error) &&
            pem_require_certificate(anchors, error)) ||
           error_prefix(error, "the CA");
}

static bool append_der(struct buffer *out, const X509 *certificate)
{
    unsigned char *bytes = NULL;
    int length = i2d_X509(certificate, &bytes);
    if (length > 0)
        buffer_append(out, (struct slice){(const char *)bytes, (size_t)length});
    OPENSSL_free(bytes);
    return length > 0 && !out->failed;
}

static bool add_certificates(struct trust_files *trust, const struct pem *anchors)
{
    SCOPED(buffer_release) struct buffer java = BUFFER_UP_TO(TRUST_FILE_MAX);
    uint32_t count = 0;
    for (int i = 0; i < sk_X509_num(anchors->certificates); i++) {
        SCOPED(buffer_release) struct buffer bytes = BUFFER_UP_TO(TRUST_FILE_MAX);
        if (!append_der(&bytes, sk_X509_value(anchors->certificates, i)))
            return false;
        struct slice der = buffer_view(&bytes);
        append_pem(&trust->files[TRUST_CA], der);
        append_pem(&trust->files[TRUST_BUNDLE], der);
        append_java_entry(&java, count++, der);
    }
    add_system_roots(trust, &java, &count);
    return append_java_store(&trust->files[TRUST_JAVA], &java, count);
}

bool trust_make(struct trust_files *trust, const struct public_ca *ca, const char *folder,
                struct error *error)
{
    *trust = (struct trust_files){0};
    SCOPED(pem_release) struct pem anchors = {0};
    if (!trust_check_folder(folder, error) || !read_anchors(&anchors, ca, error))
        return false;
    for (size_t i = 0; i < TRUST_FILE_COUNT; i++)
        trust->files[i] = BUFFER_UP_TO(TRUST_FILE_MAX);

    const char *bundle = trust_file_name(TRUST_BUNDLE);
    buffer_printf(&trust->files[TRUST_WGET], "ca_certificate=%s/%s\n", folder, bundle);
    buffer_printf(&trust->files[TRUST_APT], "Acquire::https::CaInfo \"%s/%s\";\n", folder, bundle);
    buffer_printf(&trust->files[TRUST_CURL], "proxy-cacert = \"%s/%s\"\n", folder, bundle);
    buffer_replace(&trust->files[TRUST_CURL], SLICE("\\"), SLICE("\\\\"));
    bool made = add_certificates(trust, &anchors);
    for (size_t i = 0; i < TRUST_FILE_COUNT; i++)
        made = made && !trust->files[i].failed;
    return made || error_set(error, "cannot make the bundle of certificates");
}

void trust_release(struct trust_files *trust)
{
    for (size_t i = 0; i < TRUST_FILE_COUNT; i++)
        buffer_release(&trust->files[i]);
}

/* Only those that differ. A client never sees half of one. */
static bool write_files(const struct trust_files *trust, const char *folder, struct error *error)
{
    for (enum trust_file file = 0; file < TRUST_FILE_COUNT; file++) {
        char path[PATH_MAX];
        struct slice content = buffer_view(&trust->files[file]);
        if (!path_join(path, folder, trust_file_name(file), error))
            return false;
        SCOPED(file_close) int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
        SCOPED(buffer_release) struct buffer found = BUFFER_UP_TO(content.length);
        bool is_current = fd >= 0 && file_read(fd, path, &found, ERROR_IGNORED) && !found.failed &&
                          slice_equal(buffer_view(&found), content);
        if (!is_current && !file_publish(path, content, PUBLIC_MODE, FILE_REPLACE, error))
            return false;
    }
    return true;
}

/* For a CA of one certificate, this is its fingerprint. */
static bool append_digest(struct buffer *hex, const struct public_ca *ca, struct error *error)
{
    SCOPED(pem_release) struct pem anchors = {0};
    SCOPED(buffer_release) struct buffer all = BUFFER_UP_TO(TRUST_FILE_MAX);
    if (!read_anchors(&anchors, ca, error))
        return false;
    for (int i = 0; i < sk_X509_num(anchors.certificates); i++)
        all.failed |= !append_der(&all, sk_X509_value(anchors.certificates, i));
    unsigned char digest[SHA256_DIGEST_LENGTH];
    struct slice bytes = buffer_view(&all);
    if (all.failed || !SHA256((const unsigned char *)bytes.data, bytes.length, digest))
        return error_no_memory(error);
    hex_encode(hex, (struct slice){(const char *)digest, sizeof digest});
    return true;
}

/*
 * Named after the CA, so that two homes do not overwrite each other's files. A server could claim
 * another's fingerprint, so what comes from no home is named after all the certificates themselves.
 */
static bool name_cache_folder(char folder[static PATH_MAX], const struct public_ca *ca,
                              const char *home, struct error *error)
{
    SCOPED(buffer_release) struct buffer name = BUFFER_UP_TO(sizeof ca->fingerprint);
    if (home)
        buffer_append_text(&name, ca->fingerprint);
    else if (!append_digest(&name, ca, error))
        return false;
    buffer_truncate(&name, FINGERPRINT_DIGITS);
    const char *text = buffer_string(&name);
    char cache[PATH_MAX];
    return (!name.failed || error_no_memory(error)) &&
           path_of_xdg(cache, "XDG_CACHE_HOME", ".cache", error) &&
           path_join(folder, cache, text, error);
}

/* It is judged by its nearest part that exists. */
static bool is_within_home(const char *path, const char *home)
{
    char existing[PATH_MAX];
    char real[PATH_MAX];
    if (!home || !slice_to_string(slice_of(path), existing, sizeof existing))
        return false;
    for (char *part = existing; !realpath(part, real); part = dirname(part)) {
        if (errno != ENOENT || strcmp(part, ".") == 0)
            return false;
    }
    return path_is_within(real, home);
}

/* The folder is for sharing with the agent, which must never be given the home. */
static bool make_folder(const char *home, const struct public_ca *ca, const char *given,
                        char folder[static PATH_MAX], bool *is_misuse, struct error *error)
{
    char cache[PATH_MAX];
    if (!given && !name_cache_folder(cache, ca, home, error))
        return false;
    const char *path = given ? given : cache;
    if (!is_within_home(path, home)) {
        if (!folder_make(path, given ? PUBLIC_FOLDER_MODE : S_IRWXU, error))
            return false;
        if (!realpath(path, folder))
            return error_set_errno(error, "cannot open %s", path);
        /*
         * `run` shows the cache's folder wherever it lies, and an earlier command could have left a
         * link there.
         */
        if (!is_within_home(folder, home))
            return given || strcmp(path_name(cache), path_name(folder)) == 0 ||
                   error_set(error, "%s is a link, which could uncover %s; remove it", cache,
                             folder);
    }
    *is_misuse = true;
    return error_set(error, "%s is within the home, which agents must not see; give another --dir",
                     path);
}

bool trust_prepare_folder(const char *given, struct error *error)
{
    return trust_check_folder(given, error) && folder_make(given, PUBLIC_FOLDER_MODE, error) &&
           (access(given, W_OK) == 0 || error_set_errno(error, "cannot write in %s", given));
}

bool trust_install(const struct public_ca *ca, const char *home, const char *given,
                   char folder[static PATH_MAX], bool *is_misuse, struct error *error)
{
    SCOPED(trust_release) struct trust_files trust = {0};
    if (!make_folder(home, ca, given, folder, is_misuse, error) ||
        !trust_make(&trust, ca, folder, error))
        return false;
    if (!trust.system_roots)
        text_notice("warning: this system has no root certificates; the bundle holds only ours");
    return write_files(&trust, folder, error);
}
