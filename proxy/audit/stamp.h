#include "proxy/audit/line.h" // FORWARD
