#include "proxy/base/pem.h" // FORWARD
