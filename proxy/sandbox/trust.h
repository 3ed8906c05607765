/* The public files that make an agent's clients trust coatcheck's CA beside the system's roots. */
#pragma once

#include <limits.h>

#include "proxy/environment/public_files.h"

struct trust_files {
    struct buffer files[TRUST_FILE_COUNT];
    size_t system_roots;
};

/* `folder` is the absolute path at which the agent will see the files. Release it either way. */
MUST_CHECK bool trust_make(struct trust_files *trust, const struct public_ca *ca,
                           const char *folder, struct error *error);
void trust_release(struct trust_files *trust);

/* Makes a folder that is to be `given` below, and fails early if that would. */
MUST_CHECK bool trust_prepare_folder(const char *given, struct error *error);
/*
 * Writes the files into the folder `given`, or with NULL into one in the user's cache, and gives
 * its real path. `*is_misuse` is set if that folder would lie within `home`, a real path, or
 * NULL for a CA that a server has sent.
 */
MUST_CHECK bool trust_install(const struct public_ca *ca, const char *home, const char *given,
                              char folder[static PATH_MAX], bool *is_misuse, struct error *error);
