/* The forges' routes, with their queries, forms and JSON. */
#include "tests/fuzz/support/inspect.h"

const struct fuzz_parser fuzz_parsers[] = {{'i', fuzz_inspect}, {0}};
