/* What an agent is told of the CA, and the names of the files in which its clients find that. */
#pragma once

#include "ca/root.h"
#include "tokenizer/base/buffer.h"
#include "tokenizer/base/error.h"

/* Where `agent setup` puts the files. Paths lead here unless another folder is chosen. */
#define AGENT_FOLDER "/etc/coatcheck-agent"

enum trust_file {
    TRUST_CA,     /* our certificate alone */
    TRUST_BUNDLE, /* with the system's roots, since many clients replace theirs with this file */
    TRUST_JAVA,   /* the same, as a Java key store */
    TRUST_WGET,
    TRUST_APT,
    TRUST_CURL,
    TRUST_FILE_COUNT,
};

const char *trust_file_name(enum trust_file file);
/* Whether clients can be told of files in a folder with this path. */
MUST_CHECK bool trust_check_folder(const char *folder, struct error *error);

/* Start it as {0}, and release it in any case. */
struct public_ca {
    struct buffer pem;                             /* what clients must trust */
    char fingerprint[2 * CA_FINGERPRINT_SIZE + 1]; /* of the certificate that signs, in hex */
};

MUST_CHECK bool public_ca_of(struct public_ca *ca, const struct ca_root *root, struct error *error);
/* Copies both parts. The fingerprint is checked, since it goes into the name of a folder. */
MUST_CHECK bool public_ca_set(struct public_ca *ca, struct slice pem, struct slice fingerprint,
                              struct error *error);
void public_ca_release(struct public_ca *ca);
