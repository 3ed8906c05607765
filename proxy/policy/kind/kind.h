#include "proxy/policy/model/kind.h" // FORWARD
