#include "proxy/base/counter_map.h" // FORWARD
