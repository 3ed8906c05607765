#include "proxy/policy/model/pattern.h" // FORWARD
