/* Files of keys and certificates, in any form that proxy/base/pem.h reads. */
#pragma once

#include "proxy/base/pem.h"

/* Adds the file, or stdin for "-", to `pem`. Errors name the file. */
MUST_CHECK bool pem_file_read(struct pem *pem, const char *path, size_t limit_mib,
                              struct error *error);
