#include "proxy/cli/server_options.h" // FORWARD
