#include "proxy/cli/output.h" // FORWARD
