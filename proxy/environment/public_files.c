#include "proxy/environment/public_files.h"

#include "tokenizer/base/ascii.h"
#include "tokenizer/base/encode.h"

enum {
    CA_PEM_MAX = 1024 * 1024
};

const char *trust_file_name(enum trust_file file)
{
    static const char *const names[TRUST_FILE_COUNT] = {
        [TRUST_CA] = "ca.pem",   [TRUST_BUNDLE] = "bundle.pem", [TRUST_JAVA] = "bundle.jks",
        [TRUST_WGET] = "wgetrc", [TRUST_APT] = "apt.conf",      [TRUST_CURL] = ".curlrc",
    };
    return names[file];
}

/* wget, apt and Java have no way to escape these. */
bool trust_check_folder(const char *folder, struct error *error)
{
    for (const char *c = folder; *c; c++) {
        if (*c == '"' || ascii_is_control(*c))
            return error_set(
                error, "clients cannot use a path with a \" or a control character: %s", folder);
    }
    return true;
}

bool public_ca_of(struct public_ca *ca, const struct ca_root *root, struct error *error)
{
    SCOPED(ca_bytes_release) struct ca_bytes pem = {0};
    unsigned char digest[CA_FINGERPRINT_SIZE];
    if (!ca_root_pem(root, &pem) || !ca_root_fingerprint(root, digest))
        return error_set(error, "cannot write the CA's certificate");
    SCOPED(buffer_release) struct buffer hex = BUFFER_UP_TO(sizeof ca->fingerprint);
    hex_encode(&hex, (struct slice){(const char *)digest, sizeof digest});
    return public_ca_set(ca, (struct slice){(const char *)pem.data, pem.length}, buffer_view(&hex),
                         error);
}

bool public_ca_set(struct public_ca *ca, struct slice pem, struct slice fingerprint,
                   struct error *error)
{
    bool is_hex = fingerprint.length == sizeof ca->fingerprint - 1;
    for (size_t i = 0; is_hex && i < fingerprint.length; i++)
        is_hex = ascii_hex_value(fingerprint.data[i]) >= 0;
    if (!is_hex || !slice_to_string(fingerprint, ca->fingerprint, sizeof ca->fingerprint))
        return error_set(error, "the CA's fingerprint is not SHA-256 in hex");
    ca->pem = BUFFER_UP_TO(CA_PEM_MAX);
    buffer_append(&ca->pem, pem);
    return !ca->pem.failed || error_set(error, "the CA's certificates are over 1 MiB");
}

void public_ca_release(struct public_ca *ca)
{
    buffer_release(&ca->pem);
}
