#include "proxy/sandbox/trust.h"

#include <fcntl.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <string.h>
#include <sys/stat.h>

#include "proxy/base/file.h"
#include "proxy/sandbox/java_store.h"
#include "tokenizer/base/ascii.h"
#include "tokenizer/base/encode.h"

enum {
    TRUST_FILE_MAX = 16 * 1024 * 1024,
    PEM_LINE_BYTES = 48, /* 64 characters, RFC 7468 section 2 */
    PUBLIC_MODE = S_IRUSR | S_IWUSR | S_IRGRP | S_IROTH,
};

const char *trust_file_name(enum trust_file file)
{
    static const char *const names[TRUST_FILE_COUNT] = {
        [TRUST_CA] = "ca.pem",   [TRUST_BUNDLE] = "bundle.pem", [TRUST_JAVA] = "bundle.jks",
        [TRUST_WGET] = "wgetrc", [TRUST_APT] = "apt.conf",
    };
    return names[file];
}

static void append_pem(struct buffer *out, struct slice der)
{
    buffer_append_text(out, "-----BEGIN CERTIFICATE-----\n");
    for (; der.length; der = slice_drop(der, PEM_LINE_BYTES)) {
        base64_encode(out, slice_take(der, PEM_LINE_BYTES));
        buffer_append_byte(out, '\n');
    }
    buffer_append_text(out, "-----END CERTIFICATE-----\n");
}

static void add_certificate(struct trust *trust, struct java_store *java, struct slice der)
{
    append_pem(&trust->files[TRUST_BUNDLE], der);
    java_store_add(java, der);
}

/* Not SSL_CERT_FILE: in a shell that has run `env` before, that names an earlier bundle of ours. */
static BIO *open_system_roots(void)
{
    const char *const places[] = {
        X509_get_default_cert_file(),
        "/etc/ssl/certs/ca-certificates.crt",
        "/etc/pki/tls/certs/ca-bundle.crt",
        "/etc/ssl/ca-bundle.pem",
    };
    BIO *file = NULL;
    for (size_t i = 0; !file && i < COUNT_OF(places); i++)
        file = BIO_new_file(places[i], "re");
    return file;
}

/* Only certificates are taken, whatever else the system's file holds. */
static void add_system_roots(struct trust *trust, struct java_store *java)
{
    BIO *file = open_system_roots();
    char *label = NULL;
    char *header = NULL;
    unsigned char *der = NULL;
    long length = 0;
    while (file && PEM_read_bio(file, &label, &header, &der, &length)) {
        if (strcmp(label, PEM_STRING_X509) == 0) {
            add_certificate(trust, java, (struct slice){(const char *)der, (size_t)length});
            trust->system_roots++;
        }
        OPENSSL_free(label);
        OPENSSL_free(header);
        OPENSSL_free(der);
    }
    BIO_free(file);
    ERR_clear_error(); /* The end of the file is reported as an error. */
}

static bool add_certificates(struct trust *trust, const struct ca_root *root)
{
    SCOPED(java_store_release) struct java_store java = {.entries = BUFFER_UP_TO(TRUST_FILE_MAX)};
    for (size_t i = 0; ca_root_anchor(root, i); i++) {
        unsigned char *bytes = NULL;
        int length = i2d_X509(ca_root_anchor(root, i), &bytes);
        if (length <= 0)
            return false;
        struct slice der = {(const char *)bytes, (size_t)length};
        append_pem(&trust->files[TRUST_CA], der);
        add_certificate(trust, &java, der);
        OPENSSL_free(bytes);
    }
    add_system_roots(trust, &java);
    return java_store_write(&java, &trust->files[TRUST_JAVA]);
}

/* wget, apt and Java have no way to escape these. */
static bool can_be_configured(const char *folder)
{
    for (; *folder; folder++) {
        if (*folder == '"' || ascii_is_control(*folder))
            return false;
    }
    return true;
}

bool trust_make(struct trust *trust, const struct ca_root *root, const char *folder,
                struct error *error)
{
    *trust = (struct trust){0};
    if (!can_be_configured(folder))
        return error_set(error, "clients cannot use a path with a \" or a control character: %s",
                         folder);
    for (size_t i = 0; i < TRUST_FILE_COUNT; i++)
        trust->files[i] = BUFFER_UP_TO(TRUST_FILE_MAX);

    const char *bundle = trust_file_name(TRUST_BUNDLE);
    buffer_printf(&trust->files[TRUST_WGET], "ca_certificate=%s/%s\n", folder, bundle);
    buffer_printf(&trust->files[TRUST_APT], "Acquire::https::CaInfo \"%s/%s\";\n", folder, bundle);
    bool made = add_certificates(trust, root);
    for (size_t i = 0; i < TRUST_FILE_COUNT; i++)
        made = made && !trust->files[i].failed;
    return made || error_set(error, "cannot make the bundle of certificates");
}

void trust_release(struct trust *trust)
{
    for (size_t i = 0; i < TRUST_FILE_COUNT; i++)
        buffer_release(&trust->files[i]);
}

static bool file_holds(const char *path, struct slice content)
{
    SCOPED(file_close) int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    SCOPED(buffer_release) struct buffer found = BUFFER_UP_TO(content.length);
    struct error ignored;
    return fd >= 0 && file_read(fd, path, &found, &ignored) && !found.failed &&
           slice_equal(buffer_view(&found), content);
}

bool trust_write(const struct trust *trust, const char *folder, struct error *error)
{
    for (enum trust_file file = 0; file < TRUST_FILE_COUNT; file++) {
        char path[PATH_MAX];
        struct slice content = buffer_view(&trust->files[file]);
        if (!path_join(path, folder, trust_file_name(file), error))
            return false;
        if (!file_holds(path, content) &&
            !file_publish(path, content, PUBLIC_MODE, FILE_REPLACE, error))
            return false;
    }
    return true;
}
