/* Forbids the system calls that reach out of a sandbox whatever its namespaces. */
#pragma once

#include "tokenizer/base/error.h"

/* It holds for this process and all that it starts. */
MUST_CHECK bool syscalls_confine(struct error *error);
