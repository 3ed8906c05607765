#include "proxy/cli/new_home.h"

#include "proxy/audit/writer.h"
#include "proxy/base/text.h"
#include "tokenizer/base/encode.h"

enum {
    DETAIL_MAX = 128
};

static bool record_ca(struct home *home, struct error *error)
{
    SCOPED(ca_root_free) struct ca_root *root = home_load_ca(home, error);
    if (!root)
        return false;
    unsigned char digest[CA_FINGERPRINT_SIZE];
    if (!ca_root_fingerprint(root, digest))
        return error_set(error, "cannot take its fingerprint");
    SCOPED(buffer_release) struct buffer detail = BUFFER_UP_TO(DETAIL_MAX);
    buffer_append_text(&detail, "sha256=");
    hex_encode(&detail, (struct slice){(const char *)digest, sizeof digest});

    const struct audit_change change = {"add", "ca", "root", buffer_string(&detail)};
    SCOPED(audit_close) struct audit_writer *writer = audit_open(home, error);
    return writer && audit_change(writer, &change, error);
}

void new_home_record(struct home *home)
{
    struct error error;
    if (!record_ca(home, &error))
        text_notice("warning: the new CA is not in the audit log: %s", error.text);
}
