#include "proxy/origin/dial.h" // FORWARD
