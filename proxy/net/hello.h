#include "proxy/net/tls.h" // FORWARD
