/* Requests to models, and the messages on their WebSockets. */
#include "tests/fuzz/support/inspect.h"

const struct fuzz_parser fuzz_parsers[] = {{'i', fuzz_inspect}, {0}};
