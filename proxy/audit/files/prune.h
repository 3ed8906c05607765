#include "proxy/audit/files/retention.h" // FORWARD
