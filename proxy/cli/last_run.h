#include "proxy/cli/log_filter.h" // FORWARD
