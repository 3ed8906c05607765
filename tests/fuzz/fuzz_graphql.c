/* GraphQL in each of its forms over HTTP, and the forges' mutations of refs. */
#include "tests/fuzz/support/inspect.h"

const struct fuzz_parser fuzz_parsers[] = {{'i', fuzz_inspect}, {0}};
