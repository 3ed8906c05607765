/* The public files that make an agent's clients trust coatcheck's CA beside the system's roots. */
#pragma once

#include <limits.h>

#include "ca/root.h"
#include "proxy/store/home.h"
#include "tokenizer/base/buffer.h"
#include "tokenizer/base/error.h"

enum trust_file {
    TRUST_CA,     /* our certificate alone */
    TRUST_BUNDLE, /* with the system's roots, since many clients replace theirs with this file */
    TRUST_JAVA,   /* the same, as a Java key store */
    TRUST_WGET,
    TRUST_APT,
    TRUST_FILE_COUNT,
};

struct trust_files {
    struct buffer files[TRUST_FILE_COUNT];
    size_t system_roots;
};

const char *trust_file_name(enum trust_file file);

/* `folder` is the absolute path at which the agent will see the files. Release it either way. */
MUST_CHECK bool trust_make(struct trust_files *trust, const struct ca_root *root,
                           const char *folder, struct error *error);
void trust_release(struct trust_files *trust);

/*
 * Writes the files for the home's CA into the folder `given`, or with NULL into one in the user's
 * cache, and gives its real path. `*is_misuse` is set if that folder would lie within the home.
 */
MUST_CHECK bool trust_install(const struct home *home, const char *given,
                              char folder[static PATH_MAX], bool *is_misuse, struct error *error);
