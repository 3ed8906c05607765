/* Calls of MCP's tools, and their refusals. */
#include "tests/fuzz/support/inspect.h"

const struct fuzz_parser fuzz_parsers[] = {{'i', fuzz_inspect}, {0}};
