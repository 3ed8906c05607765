#include "proxy/audit/files/verify.h" // FORWARD
