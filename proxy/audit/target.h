#include "proxy/audit/record.h" // FORWARD
