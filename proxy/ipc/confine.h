/* What a process that parses peers' bytes gives up, so that a flaw in it is worth less. */
#pragma once

#include "tokenizer/base/error.h"

/*
 * For good, and for every thread that runs or will: no new privileges, no starting a program, no
 * tracing, no namespaces, no change of user, and none of the kernel's riskier interfaces. Such
 * calls fail with EPERM. Children that were started earlier are not affected.
 */
MUST_CHECK bool confine_process(struct error *error);
